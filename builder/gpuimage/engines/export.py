"""From an engine's image to a tree of files, with what Apptainer needs to run it."""

from pathlib import Path

from gpuimage import files, process, progress, room
from gpuimage.build import furnishing, repack
from gpuimage.engines.client import EngineImage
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
            if room.is_lacking(error.output):
                raise room.used_up(tree) from None
            raise
        finally:
            archive.unlink(missing_ok=True)
            engine.tidy("rm", "--volumes", container)
    repack.settle(tree)


def add_environment(overlay: Path, image: EngineImage) -> None:
    """What Apptainer needs in place of the engine's configuration."""
    for name in _MOUNT_POINTS:
        (overlay / name).mkdir(parents=True, exist_ok=True)
    variables = {name: value for name, value in image.env.items() if _is_kept(name)}
    furnishing.write(overlay, furnishing.environment(variables))


def _is_kept(variable: str) -> bool:
    return VARIABLE.fullmatch(variable) is not None and variable not in ("HOME", "HOSTNAME")
