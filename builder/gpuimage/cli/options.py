"""The flags that several commands share. Their names are the keywords of `api`."""

from argparse import REMAINDER, ArgumentParser, Namespace
from typing import Any

STORED_IMAGE = "a name, a digest, a SIF file or a recipe file"
ANY_IMAGE = "a name, a digest, a SIF or recipe file, docker-daemon:NAME or podman:NAME"
RESOURCES = ("time", "cpus", "mem", "partition", "account", "qos", "clusters", "option")


def keywords(args: Namespace, *without: str) -> dict[str, Any]:
    """Return the parsed arguments for `api`, less `--json` and those that the command handles."""
    return {key: value for key, value in vars(args).items() if key not in ("json", *without)}


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_recipe(parser: ArgumentParser) -> None:
    text = "a shipped recipe's name, or a file (default: the nearest gpuimage.toml)"
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help=text)
    add_layers(parser, "These change the recipe for this command only.")
    add_target(parser)


def add_layers(parser: ArgumentParser, description: str) -> None:
    add = parser.add_argument_group("layers", description).add_argument
    frameworks = "tensorflow, torch, jax, cupy or flux"
    add("--framework", action="append", metavar="NAME[==VERSION]", help=frameworks)
    add("--cuda", metavar="VERSION", help="such as 12.8, or 12")
    add("--cudnn", metavar="VERSION", help="such as 9.10, or 9")
    add("--python", metavar="VERSION", help="such as 3.12")
    add("--pip", action="append", metavar="SPEC", help="add a package from PyPI")
    add("--conda", action="append", metavar="SPEC", help="add a package from conda-forge")
    add(
        "--as-of",
        metavar="DATE",
        help="take unpinned packages as they were on this day, or at the time of the `pins`",
    )
    add("--name", help="the image's name")


def add_target(parser: ArgumentParser) -> None:
    description = "The GPUs that the image must run on (default: those of the default site)."
    add = parser.add_argument_group("target", description).add_argument
    add("--site", metavar="NAME|FILE", help="see `gpuimage site`")
    add("--gpu", action="append", metavar="MODEL", help="such as a40, or a compute capability: 8.6")
    add("--driver", metavar="VERSION", help="such as 535.104, or its CUDA level: 12.2")


def add_launch(parser: ArgumentParser, images: str) -> None:
    add = parser.add_argument
    add("--image", action="append", help=f"{images}; of several, the first that fits the GPU")
    add("--bind", action="append", metavar="SOURCE[:DEST[:ro]]", help="bind-mount a directory")
    add("--env", action="append", metavar="NAME[=VALUE]", help="set a variable, or keep the host's")
    add("--cpu", action="store_true", help="use no GPU")
    add("--gpu-share", type=float, metavar="FRACTION", help="cap the use of each GPU's memory")
    add("--site", metavar="NAME|FILE", help="use this site's settings")


def add_program(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (PROGRAM | -m MODULE) [ARGS]"
    parser.add_argument(
        "-m", dest="module", nargs=REMAINDER, help="run a module, as `python -m` does"
    )
    text = "a .py file runs with the image's Python; all that follows goes to the program"
    parser.add_argument("argv", nargs=REMAINDER, metavar="PROGRAM [ARGS]", help=text)


def program(args: Namespace) -> list[str]:
    if args.module is not None:
        return ["-m", *args.module, *args.argv]
    return list(args.argv[1:] if args.argv[:1] == ["--"] else args.argv)


def add_resources(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-t", "--time", help="the time limit, such as 2:00:00")
    add("-c", "--cpus", metavar="N", help="CPUs for each task")
    add("--mem", help="memory on each node, such as 32G")
    add_queue(parser)
    add_cluster(parser)
    add("--option", action="append", help="pass to the scheduler: --option=--mail-type=END")


def add_cluster(parser: ArgumentParser) -> None:
    parser.add_argument("-M", "--clusters", metavar="NAME", help="another of Slurm's clusters")


def add_queue(parser: ArgumentParser) -> None:
    parser.add_argument("-p", "--partition", help="default: one that has the GPU type")
    parser.add_argument("-A", "--account", help="the account to charge")
    parser.add_argument("-q", "--qos", help="the quality of service")


def add_queue_timeout(parser: ArgumentParser) -> None:
    text = "how long to wait for the jobs before cancelling them (default: 1800)"
    parser.add_argument("--queue-timeout", type=float, default=1800, metavar="SECONDS", help=text)
