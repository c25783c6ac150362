"""Become the container runtime. With no process in between, signals and the status pass as is."""

import os
import signal
from typing import NoReturn

from gpuimage import shell
from gpuimage.errors import Refusal
from gpuimage.launch.environment import survives_runtime
from gpuimage.launch.plan import Plan
from gpuimage.runtime import apptainer, root
from gpuimage.spec.recipe import VARIABLE
from gpuimage.spec.site import Site


def start(plan: Plan, site: Site) -> NoReturn:
    runtime = apptainer.find(site)
    if runtime is None:
        raise Refusal(
            "this node has neither apptainer nor singularity",
            "load the site's module, or run `gpuimage build` on the login node, which fetches one",
        )
    supplied = root.supply(plan.image, runtime, site.mount)
    flags = ["--no-home", "--pwd", str(plan.folder)]
    flags += ["--userns"] * supplied.in_user_namespace + ["--nv"] * plan.use_gpu
    command = runtime.command(supplied.path, _words(plan), flags, plan.binds)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(command[0], command, {**plan.inherited, "PATH": runtime.search_path})


def _words(plan: Plan) -> list[str]:
    """The program, behind `env`.

    The runtime's own ways of setting a variable split it at commas, or evaluate it as shell code,
    and the option that stops that is missing from older versions.
    """
    fragile = {
        k: v for k, v in plan.inherited.items() if not survives_runtime(v) and VARIABLE.fullmatch(k)
    }
    settings = [f"{name}={value}" for name, value in (fragile | dict(plan.forced)).items()]
    # `env` would take a program with `=` in its path for one more setting.
    program = (
        ["/bin/sh", "-c", 'exec "$@"', "sh", *plan.words] if "=" in plan.words[0] else plan.words
    )
    words = ["/usr/bin/env", *settings, *program]
    if all(map(survives_runtime, words)):
        return words
    return ["/bin/bash", "-c", f"exec {shell.join(words)}"]
