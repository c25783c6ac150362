"""The root filesystem of a launch: a mount, the SIF itself, or a folder on the node."""

import fcntl
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuimage import console, files, paths
from gpuimage.errors import Failure
from gpuimage.image import sif
from gpuimage.image.store import Image
from gpuimage.runtime import mount
from gpuimage.runtime.apptainer import Runtime

_IDLE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Root:
    path: Path
    in_user_namespace: bool


def supply(image: Image, runtime: Runtime, way: str | None) -> Root:
    """Make the image's files available to this process, which is about to become the runtime."""
    offset = sif.root(image.path).offset
    held = _hold(image.path)
    # Root enters a namespace too, where it has every capability that the runtime asks for.
    server = runtime.fuse_server if mount.has_fuse() else None
    needs_namespace = (way in (None, "auto") and server) or os.getuid() == 0
    rootless = not runtime.is_setuid
    if way != "runtime" and needs_namespace:
        with suppress(OSError):
            mount.enter_user_namespace()
            rootless = True
            if server and way != "unpack":
                point = files.private_tmp() / "mount"
                point.mkdir(exist_ok=True)
                mount.mount(held, offset, point, server)
                return Root(point, True)
    if way == "runtime" or (not rootless and way != "unpack"):
        return Root(image.path, rootless)
    return Root(_unpacked(image, runtime, chosen=way == "unpack"), rootless)


def unpack(image: Path, folder: Path, runtime: Runtime) -> None:
    """Write an image's files into a folder, over what it already holds."""
    from gpuimage import limits, process, room

    program = runtime.helper("unsquashfs")
    if program is None:
        raise Failure(
            "the image cannot be mounted, and unsquashfs is missing", "install squashfs-tools"
        )
    options = ["-no-progress", "-no-xattrs", "-force", "-processors", str(limits.workers())]
    options += ["-data-queue", "64", "-frag-queue", "64", "-offset", str(sif.root(image).offset)]
    try:
        process.run([program, *options, "-dest", folder, image], f"unpacking {image}")
    except process.ProgramFailed as error:
        if error.returncode == 2 and "superuser" in error.output:  # device files were left out
            return
        if room.is_lacking(error.output):
            raise room.used_up(folder) from None
        raise Failure(error.message, sif.damaged(image).hint) from None


def remove_idle(older_than: float) -> int:
    """Remove the unpacked images that no job is using, and return the bytes freed."""
    freed = 0
    for marker in (paths.tmp() / "roots").glob("*/complete"):
        with suppress(OSError), marker.open("a") as file:
            if time.time() - marker.stat().st_mtime >= older_than:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                freed += files.tree_size(marker.parent)
                marker.unlink()
                files.remove_tree(marker.parent)
    return freed


def _unpacked(image: Image, runtime: Runtime, *, chosen: bool) -> Path:
    folder = files.private_tmp() / "roots" / image.identity[:32]
    marker = folder / "complete"
    why = "" if chosen else f"{image.name} cannot be mounted here (no FUSE), so it is "
    with files.locked(folder.parent / ".lock"):
        if marker.exists() and (folder / "root" / "usr").exists():
            if not chosen:
                console.say(f"{why}run from its unpacked copy in {folder}")
        else:
            console.say(f"{why}unpacked to {folder}, once for this node")
            remove_idle(_IDLE_SECONDS)
            files.remove_tree(folder)
            folder.mkdir()
            try:
                unpack(image.path, folder / "root", runtime)
            except BaseException:
                files.remove_tree(folder)
                raise
        marker.touch()
        _hold(marker)
    return folder / "root"


def _hold(path: Path) -> int:
    """Mark a file as in use for as long as the job lives, without writing to it."""
    descriptor = os.open(path, os.O_RDONLY)
    files.try_lock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    os.set_inheritable(descriptor, True)
    return descriptor
