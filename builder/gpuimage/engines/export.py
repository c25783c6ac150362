"""From an engine's image to a tree of files, with what Apptainer needs to run it."""

import shlex
from pathlib import Path

from gpuimage import files, limits, process, progress
from gpuimage.build import repack
from gpuimage.engines.client import EngineImage
from gpuimage.render.definitions import RUNSCRIPT
from gpuimage.spec.recipe import VARIABLE

_MOUNT_POINTS = (".singularity.d/libs", "dev", "proc", "sys")


def write_tree(image: EngineImage, tree: Path) -> None:
    """Write the image's files into a new folder. Nothing in the image is run."""
    engine, archive = image.engine, tree.with_suffix(".tar")
    doing = f"copying the image out of {engine}"
    container = f"gpuimage-{files.unique_name()}"
    tree.mkdir()
    with progress.step(doing):
        try:
            create = ["create", "--name", container, "--network", "none", "--entrypoint", "none"]
            engine.run([*create, image.id], doing)
            engine.run(["export", "--output", archive, container], doing)
            options = ["--no-same-owner", "--anchored", "--exclude=dev/*", "--exclude=.dockerenv"]
            process.run(["tar", "-x", *options, "-f", archive, "-C", tree], doing)
        except process.ProgramFailed as error:
            if "no space left" in error.output.lower():
                raise limits.no_room(tree) from None
            raise
        finally:
            archive.unlink(missing_ok=True)
            engine.tidy("rm", "--volumes", container)
    repack.settle(tree)


def add_environment(overlay: Path, image: EngineImage) -> None:
    """What Apptainer needs in place of the engine's configuration."""
    for name in _MOUNT_POINTS:
        (overlay / name).mkdir(parents=True, exist_ok=True)
    folder = overlay / ".singularity.d"
    lines = [repack.ACTIVATE]
    lines += [f"export {k}={shlex.quote(v)}\n" for k, v in image.env.items() if _is_kept(k)]
    files.write_text(folder / "env/90-environment.sh", "".join(lines))
    # Without a file of this name, the runtime drops the variables that it is asked to set.
    files.write_text(
        folder / "env/99-base.sh",
        'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n',
    )
    files.write_text(folder / "runscript", f"#!/bin/sh\n{RUNSCRIPT}\n", executable=True)


def _is_kept(variable: str) -> bool:
    return VARIABLE.fullmatch(variable) is not None and variable not in ("HOME", "HOSTNAME")
