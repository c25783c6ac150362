"""The command line. Each command is a module with `arguments` and `run`, imported when used."""

import argparse
import errno
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuimage import __version__, console
from gpuimage.errors import Failure, Refusal, UsageError, choices

COMMANDS = {
    "recipes": "list the recipes that come with gpuimage",
    "init": "write a gpuimage.toml, also from a project's dependency file",
    "add": "add a package to the recipe",
    "lock": "resolve a recipe to exact files",
    "render": "print an Apptainer definition or a Dockerfile",
    "build": "build an image, verify it and store it",
    "site": "describe a cluster's GPUs and drivers",
    "check": "tell whether an image will run on the cluster's GPUs",
    "run": "run a program in an image, on this job's GPUs",
    "shell": "start a shell in an image",
    "selftest": "prove that the GPUs compute",
    "submit": "write a batch job and submit it",
    "explain": "name the cause in a failed job's log",
    "module": "write an Lmod or Tcl module file",
    "images": "list the stored images",
    "inspect": "show what an image holds",
    "use": "make an image the default",
    "rm": "remove an image",
    "prune": "free the space of unused images and of the cache",
    "push": "send an image to a registry",
    "pull": "fetch an image from a registry, or store a SIF file",
    "bundle": "write one folder for a cluster with no internet",
}
_LAUNCHING = ("run", "shell")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _dispatch(words)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        console.say("interrupted")
        os._exit(130)  # not waiting for threads that are in the middle of an archive
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # else the last flush fails again
        return 141
    except (Failure, OSError) as error:
        failure = error if isinstance(error, Failure) else _from_system(error)
        console.say(
            f"error: {failure.message}" + (f"\nhint: {failure.hint}" if failure.hint else "")
        )
        # Status 1 from `run` has to mean that the program itself failed.
        return Refusal.status if words[0] in _LAUNCHING and failure.status == 1 else failure.status


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"] and set(words[1:2]) & set(COMMANDS):
        return _dispatch([*words[1:], "--help"])
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else UsageError.status
    name = words[0]
    if name == "--version":
        print(f"gpuimage {__version__}")
        return 0
    if name not in COMMANDS:
        raise UsageError(f"unknown command '{name}'", choices(name, COMMANDS))
    if name in _LAUNCHING:
        gc.disable()  # this process is about to be replaced
    command = importlib.import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(
        f"gpuimage {name}",
        description=command.__doc__,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),  # spares an import
        allow_abbrev=False,
    )
    command.arguments(parser)
    return int(command.run(parser.parse_args(words[1:])) or 0)


def _overview() -> str:
    rows = console.table([(f"  {name}", summary) for name, summary in COMMANDS.items()])
    return f"usage: gpuimage COMMAND [OPTIONS]\n\n{rows}\n\n`gpuimage COMMAND --help` tells more."


def _from_system(error: OSError) -> Failure:
    from gpuimage import room

    place, hint = error.filename2 or error.filename, None
    if room.is_lacking(error):
        return room.used_up(place and Path(place))
    if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
        hint = "GPUIMAGE_HOME, GPUIMAGE_CACHE and GPUIMAGE_TMPDIR move gpuimage's own folders"
    elif error.errno == errno.EFBIG:
        hint = "`ulimit -f`, or that filesystem, limits the size of a file"
    return Failure(f"{place}: {error.strerror}" if place else str(error), hint)
