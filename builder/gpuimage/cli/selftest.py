"""Run a few operations on each allocated GPU, and compare the numbers with the CPU's."""

from argparse import ArgumentParser, Namespace

from gpuimage import console
from gpuimage.cli import launching
from gpuimage.errors import Refusal
from gpuimage.launch.plan import SELFTEST


def arguments(parser: ArgumentParser) -> None:
    launching.add_options(parser)
    parser.add_argument(
        "--timeout",
        type=float,
        default=300,
        metavar="SECONDS",
        help="the time limit (default: 300)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: Namespace) -> None:
    flags = ["--timeout", str(args.timeout)] + ["--cpu"] * args.cpu + ["--json"] * args.json
    try:
        launching.launch(args, [SELFTEST, *flags])
    except Refusal as refusal:
        if args.json:
            device = "cpu" if args.cpu else "gpu"
            check = {"name": "launch", "device": device, "ok": False, "detail": refusal.message}
            console.print_json({"ok": False, "device": device, "checks": [check]})
        raise
