"""From an engine's image to a tree of files, and from a tree to a SIF."""

import json
import os
import shlex
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuimage import files, limits, process, progress
from gpuimage.engines.client import MANIFEST_LABEL, EngineImage
from gpuimage.image import manifest as manifests
from gpuimage.image import parts
from gpuimage.image.assemble import assemble
from gpuimage.image.parts import Part
from gpuimage.paths import METADATA
from gpuimage.render.contents import ACTIVATED
from gpuimage.render.definitions import RUNSCRIPT
from gpuimage.spec.recipe import VARIABLE

_MOUNT_POINTS = (".singularity.d/libs", "dev", "proc", "sys")


def export(image: EngineImage, tree: Path) -> None:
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
    make_readable(tree)


def make_readable(tree: Path) -> None:
    """Some distributions keep files, such as /etc/shadow, that not even their owner may read."""
    for name in parts.walk(tree):  # it enters a folder only after naming it
        mode = os.lstat(tree / name).st_mode
        needed = 0o700 if stat.S_ISDIR(mode) else 0o400
        if not stat.S_ISLNK(mode) and mode & needed != needed:
            os.chmod(tree / name, stat.S_IMODE(mode) | needed)


def manifest_in(tree: Path) -> str | None:
    path = tree.resolve() / METADATA.lstrip("/") / "manifest.json"
    is_own = path.is_file() and path.resolve() == path  # a link would lead to the host's files
    return path.read_text("utf-8", "replace") if is_own else None


def add_runtime_files(overlay: Path, image: EngineImage) -> None:
    """What Apptainer needs in place of the engine's configuration."""
    for name in _MOUNT_POINTS:
        (overlay / name).mkdir(parents=True, exist_ok=True)
    folder = overlay / ".singularity.d"
    lines = [f"[ ! -f {ACTIVATED} ] || . {ACTIVATED}\n"]
    lines += [f"export {k}={shlex.quote(v)}\n" for k, v in image.env.items() if _is_kept(k)]
    files.write_text(folder / "env/90-environment.sh", "".join(lines))
    # Without a file of this name, the runtime drops the variables that it is asked to set.
    files.write_text(
        folder / "env/99-base.sh",
        'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n',
    )
    files.write_text(folder / "runscript", f"#!/bin/sh\n{RUNSCRIPT}\n", executable=True)
    files.write_text(folder / "labels.json", json.dumps(labels_of(image), indent=1))


def labels_of(image: EngineImage) -> dict[str, str]:
    return {key: value for key, value in image.labels.items() if key != MANIFEST_LABEL}


def documents(
    labels: Mapping[str, str], manifest: str | None, definition: str | None = None
) -> dict[str, str]:
    """What `gpuimage inspect` and `apptainer inspect` read without mounting the image."""
    attributes = {"labels": dict(labels), "deffile": definition or ""}
    inspected = json.dumps({"data": {"attributes": attributes}, "type": "container"})
    texts = {
        manifests.OBJECT_NAME: manifest,
        "inspect-metadata.json": inspected,
        "definition": definition,
    }
    return {name: text for name, text in texts.items() if text}


def write_sif(
    trees: Iterable[Path], path: Path, compression: str, texts: Mapping[str, str]
) -> list[Part]:
    """Later trees lie over earlier ones, so nothing is ever written through an image's links."""
    with progress.step("writing the SIF"):
        pieces = [parts.pack(tree, tree.with_suffix(".part"), compression) for tree in trees]
        assemble(pieces, path, compression, texts)
    return pieces


def _is_kept(variable: str) -> bool:
    return VARIABLE.fullmatch(variable) is not None and variable not in ("HOME", "HOSTNAME")
