"""What `run`, `shell`, `selftest` and `submit` share."""

import os
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import NoReturn

from gpuimage import console
from gpuimage.errors import UsageError
from gpuimage.image import store
from gpuimage.launch.choice import choose
from gpuimage.launch.plan import Options, plan
from gpuimage.launch.start import start
from gpuimage.spec import site as sites
from gpuimage.spec.site import Site


def add_options(parser: ArgumentParser) -> None:
    def repeated(flag: str, metavar: str, text: str) -> None:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=text)

    repeated(
        "--image",
        "IMAGE",
        "a name, digest, SIF file, docker-daemon:NAME or podman:NAME; "
        "of several, the first that fits the GPU",
    )
    repeated("--bind", "SOURCE[:DEST[:ro]]", "make a further folder visible")
    repeated("--env", "NAME[=VALUE]", "set a variable, or let the host's in")
    parser.add_argument("--cpu", action="store_true", help="use no GPU")
    parser.add_argument(
        "--gpu-share", type=_fraction, metavar="FRACTION", help="cap the use of each GPU's memory"
    )
    parser.add_argument("--site", metavar="NAME|FILE", help="take this site's settings")


def add_program(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] PROGRAM [ARGS]"
    parser.add_argument(
        "command",
        nargs=REMAINDER,
        metavar="PROGRAM [ARGS]",
        help="a .py file runs with the image's Python; all that follows is the program's",
    )


def program(args: Namespace) -> list[str]:
    command: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise UsageError("there is no program to run", "name one, such as job.py")
    return command


def launch(args: Namespace, command: Sequence[str]) -> NoReturn:
    site = sites.current(args.site)
    options = Options(args.cpu, args.bind, args.env, args.gpu_share)
    references = args.image or [os.environ.get("GPUIMAGE_IMAGE", "")]
    if any(each.startswith(("docker-daemon:", "podman:")) for each in references):
        _launch_with_engines(references, command, options, site)
    choice = choose(args.image, site)
    if choice.stale:
        console.warn(choice.stale.message, choice.stale.hint)
    start(plan(choice.images, command, options, site), site)


def _launch_with_engines(
    references: Sequence[str], command: Sequence[str], options: Options, site: Site
) -> NoReturn:
    from gpuimage.engines import client, running

    images = [
        client.find_image(each) if client.is_engine_reference(each) else store.find(each, site)
        for each in references
    ]
    planned = plan(images, command, options, site)
    if isinstance(planned.image, client.EngineImage):
        running.start(planned, planned.image)
    start(planned, site)


def _fraction(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"'{text}' is not a fraction above 0 and up to 1, such as 0.2")
