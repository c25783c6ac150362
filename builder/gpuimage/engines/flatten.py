"""From an engine's image to a tree of files, and from a tree to a SIF."""

import json
import shlex
import stat
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuimage import files, limits, process, progress
from gpuimage.build import verification
from gpuimage.engines.client import MANIFEST_LABEL, EngineImage
from gpuimage.image import manifest as manifests
from gpuimage.image import parts, squashfs
from gpuimage.image.assemble import assemble
from gpuimage.image.parts import Part
from gpuimage.paths import METADATA
from gpuimage.render.contents import ACTIVATED
from gpuimage.render.definitions import RUNSCRIPT
from gpuimage.spec.recipe import VARIABLE

_MOUNT_POINTS = (".singularity.d/libs", "dev", "proc", "sys")
_PYTHON_37 = 3392  # from this magic number on, bytecode has flags before its source's time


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
    settle(tree)


def settle(tree: Path) -> None:
    """Make an unpacked image fit for packing."""
    for name in parts.walk(tree):  # it enters a folder only after naming it
        path = tree / name
        mode = path.lstat().st_mode
        needed = 0o700 if stat.S_ISDIR(mode) else 0o600  # /etc/shadow may have no permission at all
        if not stat.S_ISLNK(mode) and mode & needed != needed:
            path.chmod(stat.S_IMODE(mode) | needed)
        if stat.S_ISREG(mode) and name.endswith(".pyc") and path.parent.name == "__pycache__":
            _redate(path)


def manifest_in(tree: Path) -> str | None:
    path = tree.resolve() / METADATA.lstrip("/") / "manifest.json"
    is_own = path.is_file() and path.resolve() == path  # a link would lead to the host's files
    return path.read_text("utf-8", "replace") if is_own else None


def add_environment(overlay: Path, image: EngineImage) -> None:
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


def add_description(overlay: Path, labels: Mapping[str, str], definition: str) -> None:
    """In place of Apptainer's own, which tell the time and the mounts of the build."""
    folder = overlay / ".singularity.d"
    files.write_text(folder / "labels.json", json.dumps(dict(labels), indent=1))
    files.write_text(folder / "Singularity", definition)
    files.write_text(folder / "test", f"#!/bin/sh\n{verification.COMMAND}\n", executable=True)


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


def _redate(bytecode: Path) -> None:
    """Packing gives all files one time. Bytecode that names another is compiled at each import."""
    source = bytecode.parent.with_name(bytecode.name.partition(".")[0] + ".py")
    with suppress(OSError, struct.error), bytecode.open("r+b") as file:
        magic, *fields = struct.unpack("<H2x2I", file.read(12))
        is_old = magic < _PYTHON_37
        if (is_old or fields[0] == 0) and abs(fields[not is_old] - source.lstat().st_mtime) <= 1:
            file.seek(4 if is_old else 8)
            file.write(struct.pack("<I", squashfs.TIME))
