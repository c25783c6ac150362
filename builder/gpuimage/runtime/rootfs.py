"""Provide a launch's root filesystem: a mount, the SIF itself, or a directory on the node."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuimage.host import files, paths
from gpuimage.image import sif
from gpuimage.image.store import Image
from gpuimage.runtime import mount
from gpuimage.runtime.apptainer import Root, Runtime


class RootFs(NamedTuple):
    root: Root
    in_user_namespace: bool


def supply(image: Image, runtime: Runtime, mode: str | None) -> RootFs:
    """Make the image's files available to this process, which is about to exec the runtime.

    This may move the process into new user and mount namespaces, and it locks the image until the
    process ends. `mode` is `auto` (or None), `runtime` or `unpack`.
    """
    opened = [(files.hold(each.path), sif.root(each.path).offset) for each in image.files]
    if image.base and not runtime.takes_overlay(image.path if mode == "runtime" else paths.tmp()):
        mode = "unpack"
    # Root enters a namespace too, where it has every capability that the runtime asks for.
    server = runtime.fuse_server if mount.has_fuse() else None
    needs_namespace = (mode in (None, "auto") and server) or os.getuid() == 0
    rootless = not runtime.is_setuid
    if mount.is_restricted():  # the site's own runtime may have a profile, so leave it all to that
        if runtime.is_fetched:
            raise mount.IdMapDenied
        mode, needs_namespace = "runtime" if server and mode != "unpack" else mode, False
    if mode != "runtime" and needs_namespace:
        with suppress(OSError):
            mount.enter_user_namespace()
            rootless = True
            if server and mode != "unpack":
                pairs = zip(opened, ("mount", "overlay"), strict=False)
                root = Root(*(_mounted(*each, server, name) for each, name in pairs))
                mount.keep_namespace()
                return RootFs(root, True)
    if mode == "runtime" or (not rootless and mode != "unpack"):
        return RootFs(Root(*(each.path for each in image.files)), rootless)
    from gpuimage.runtime import unpacking

    return RootFs(Root(unpacking.for_job(image, runtime, requested=mode == "unpack")), rootless)


def _mounted(descriptor: int, offset: int, server: Path, name: str) -> Path:
    (point := files.private_tmp() / name).mkdir(exist_ok=True)
    mount.mount(descriptor, offset, point, server)
    return point
