"""What `submit`, `site detect --probe` and `selftest --submit` share."""

from argparse import ArgumentParser, Namespace

from gpuimage.cluster import submission
from gpuimage.launch import environment
from gpuimage.spec.site import SUBMIT_DEFAULTS


def add_queue(parser: ArgumentParser) -> None:
    parser.add_argument("-p", "--partition", help="default: one that has the GPU type")
    parser.add_argument("-A", "--account", help="the account to charge")
    parser.add_argument("-q", "--qos", help="the quality of service")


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


def site_flag(args: Namespace) -> list[str]:
    return ["--site", submission.portable(args.site)] if args.site else []


def launch_flags(args: Namespace) -> list[str]:
    """The options of a launch, for the job to repeat."""
    environment.requested(args.env, {})  # a mistake is reported now, not after hours in the queue
    words = ["--cpu"] * args.cpu + ([f"--gpu-share={args.gpu_share}"] if args.gpu_share else [])
    return words + [f"--bind={each}" for each in args.bind] + [f"--env={each}" for each in args.env]
