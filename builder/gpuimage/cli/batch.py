"""The scheduler's settings, which `submit`, `site detect --probe` and `selftest --submit` share."""

from argparse import ArgumentParser, Namespace

from gpuimage.spec.site import SUBMIT_DEFAULTS


def add_queue(parser: ArgumentParser) -> None:
    parser.add_argument("-p", "--partition")
    parser.add_argument("-A", "--account")
    parser.add_argument("-q", "--qos")


def add_patience(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--queue-timeout",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="how long to wait for the jobs before cancelling them (default: 1800)",
    )


def settings(args: Namespace) -> dict[str, str]:
    return {key: str(value) for key in SUBMIT_DEFAULTS if (value := getattr(args, key, None))}
