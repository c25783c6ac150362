"""Taking a SIF file into the store. One without a manifest has its binaries read on the way."""

import hashlib
import re
from pathlib import Path

from gpuimage import console, files, progress, room
from gpuimage.errors import Failure
from gpuimage.image import sif, store
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image
from gpuimage.spec.site import Site

_CHUNK = 1 << 20


def copy(source: Path, name: str, site: Site) -> Image:
    """Store a copy of a file."""
    sif.root(source)
    own, size = store.own(), source.stat().st_size
    with files.workspace(own.root) as work:
        room.require({own.root: size})
        file, digest = work / "image.sif", hashlib.sha256()
        with (
            progress.step(f"copying {source.name}", size) as advance,
            source.open("rb") as original,
            files.blaming(file),
            file.open("wb") as out,
        ):
            while chunk := original.read(_CHUNK):
                out.write(chunk)
                digest.update(chunk)
                advance(len(chunk))
        sha256, other = digest.hexdigest(), Image(source.resolve(), name)
        if other.is_stored and other.sha256 != sha256:  # another store names it by its digest
            raise sif.damaged(source)
        return already_stored(sha256, name) or move(file, sha256, name, site, str(source))


def move(file: Path, sha256: str, name: str, site: Site, where: str) -> Image:
    """Store a verified file of the store's filesystem. Errors call it `where`."""
    try:
        sif.root(file)
        carried = Image(file, name).manifest
    except Failure as error:
        file.unlink()
        raise Failure(error.message.replace(str(file), where), error.hint) from None
    sidecar = None if carried else _read(file, name, site, where)
    return _remember_lock(store.own().add(file, sha256, name, sidecar))


def already_stored(sha256: str, name: str) -> Image | None:
    """Give the name to the store's copy, if it has one and that is undamaged."""
    own = store.own()
    image = Image(own.path(sha256), name)
    if not image.path.exists():
        return None
    try:
        intact = files.sha256(image.path) == sha256 and image.manifest is not None
    except Failure:
        intact = False
    if not intact:
        console.warn(f"{image.path} is damaged, so it is replaced")
        return None
    with files.locked(own.root / ".lock"):
        if not image.path.exists():  # `prune` was faster
            return None
        own.name(sha256, name)
    console.say(f"{name} is already in the store")
    return _remember_lock(image)


def _read(file: Path, name: str, site: Site, where: str) -> Manifest:
    from gpuimage.build import foreign

    try:
        return foreign.read(file, name, site)
    except Failure as error:
        raise Failure(error.message.replace(str(file), where), error.hint) from None


def _remember_lock(image: Image) -> Image:
    """So that a project with the same lock runs this image, and need not build it."""
    lock = image.manifest and image.manifest.lock
    if isinstance(lock, str) and re.fullmatch(r"[0-9a-f]{64}", lock):
        store.own().point("locks", lock, image.sha256)
    return image
