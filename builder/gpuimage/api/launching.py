"""`run`, `shell` and `command`: start a program in an image, now or from another tool."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from gpuimage.api import lookup
from gpuimage.api.boundary import public, refusing
from gpuimage.api.flags import LaunchFlags, Texts, require_known, text, texts
from gpuimage.host import secrets, shell
from gpuimage.host.errors import UsageError
from gpuimage.image.reference import kind_of
from gpuimage.launch import environment, image_binds, with_apptainer
from gpuimage.launch.invocation import Invocation
from gpuimage.launch.plan import LaunchOptions, plan
from gpuimage.spec import site as sites

BASH = ("/bin/bash", "--norc")  # ~/.bashrc may activate the host's conda
PROMPT = r"PS1=(gpuimage) \w\$ "


@refusing()
def run(argv: Sequence[str], **flags: Unpack[LaunchFlags]) -> Invocation:
    """Check the GPUs, mount the image, and return what this process has to become."""
    record_exit()
    argv, options = program(argv), launch_options(flags)
    site = sites.current(text(flags.get("site")))
    choice = lookup.choose(texts(flags.get("image")), site, engines=True)
    choice.warn_if_stale()
    planned = plan(choice.images, argv, options, site)
    if kind_of(planned.image.name) == "engine":
        from gpuimage.launch import with_engine
        from gpuimage.runtime.engines import EngineImage

        if isinstance(planned.image, EngineImage):
            return with_engine.prepare(planned, planned.image)
    return with_apptainer.prepare(planned, site)


def record_exit() -> None:
    """In a job that gpuimage submitted, go on in a child whose exit status is recorded."""
    if record := os.environ.pop("GPUIMAGE_JOB_RECORD", None):
        from gpuimage.launch import exit_record

        exit_record.fork(Path(record))


def bash(**flags: Unpack[LaunchFlags]) -> Invocation:
    flags["env"] = [PROMPT, *texts(flags.get("env"))]
    return run(BASH, **flags)


@public
def command(argv: Texts, **flags: Unpack[LaunchFlags]) -> list[str]:
    """Return the argv that runs a program in an image, for submitit, Snakemake and the like.

    It names the image by its digest, and checks the GPU on whichever node runs it.
    """
    from gpuimage.cluster import submission

    require_known(flags, LaunchFlags)
    arguments = [*repeated(flags), *after_flags(program(argv))]
    site = sites.current(text(flags.get("site")))
    images = lookup.choose(texts(flags.get("image")), site).current()
    launch = [*shell.own_command(), "run", *submission.pinned(images, site), *site_flag(flags)]
    launch += image_binds.source_flags(images[0], texts(flags.get("bind")))
    return ["/usr/bin/env", *shell.for_env(submission.own_variables(), launch + arguments)]


def program(argv: Texts) -> list[str]:
    if not (found := texts(argv)) or not found[0] or found == ["-m"]:
        raise UsageError("there is no program to run", "name one, such as job.py")
    return found


def after_flags(argv: list[str]) -> list[str]:
    """Keep `run` from taking a program whose name starts with a dash for a flag."""
    return ["--"] * argv[0].startswith("-") + argv


def launch_options(flags: LaunchFlags) -> LaunchOptions:
    share = flags.get("gpu_share")
    if share is not None and not (isinstance(share, int | float) and 0 < share <= 1):
        raise UsageError(f"--gpu-share {share} is not a fraction above 0 and up to 1", "try 0.2")
    binds, env = texts(flags.get("bind")), texts(flags.get("env"))
    environment.requested(env, {})  # a mistake is reported now, not after hours in the queue
    return LaunchOptions(bool(flags.get("cpu")), binds, env, share)


def repeated(flags: LaunchFlags) -> list[str]:
    """Return the flags with which a job repeats this launch, less its image and site."""
    options = launch_options(flags)
    refuse_secrets(options.env)
    return [
        *["--cpu"] * options.cpu,
        *[f"--gpu-share={options.gpu_share}"] * bool(options.gpu_share),
        *(f"--bind={each}" for each in options.binds),
        *(f"--env={each}" for each in options.env),
    ]


def refuse_secrets(env: Sequence[str]) -> None:
    """Refuse a secret's value in flags that end up in a script or on a command line."""
    for name in secret_values(env):
        raise UsageError(
            f"other users could read the value of {name} there",
            f"export it, and pass --env {name} with no value",
        )


def secret_values(env: Sequence[str]) -> dict[str, str]:
    pairs = (option.split("=", 1) for option in env if "=" in option)
    return {name: value for name, value in pairs if secrets.is_secret(name, value)}


def site_flag(flags: LaunchFlags) -> list[str]:
    from gpuimage.cluster import submission

    return ["--site", submission.portable(site)] if (site := text(flags.get("site"))) else []
