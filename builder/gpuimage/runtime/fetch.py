"""Fetch conda-forge's Apptainer for a machine that has no runtime of its own."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuimage import files, paths, progress
from gpuimage.errors import Failure
from gpuimage.runtime import apptainer, mount
from gpuimage.runtime.apptainer import Runtime
from gpuimage.sources import Sources
from gpuimage.spec.site import Site

# `Runtime.fuse_server` tells why libfuse is held back.
SPECS = ("apptainer >=1.4,<2", "squashfs-tools", "squashfuse", "libfuse 3.10.*")


def require_containers(site: Site) -> Runtime | None:
    """Fail before any download if this user cannot start containers. Return the runtime, if any."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise Failure(
            f"images are for x86-64 Linux, and this is {platform.machine()} {sys.platform}",
            "do this on the cluster's login node; `init`, `lock`, `render` and `check` work here",
        )
    runtime = apptainer.find(site)
    if not (runtime and runtime.is_setuid) and not mount.has_user_namespaces():
        raise Failure(
            "this machine allows no user namespaces, and has no setuid Apptainer",
            "load the site's apptainer module, or ask the admin about user.max_user_namespaces",
        )
    return runtime


def ensure_runtime(site: Site, origin: Sources) -> Runtime:
    runtime = require_containers(site)
    if runtime and runtime.helper("unsquashfs") and (runtime.fuse_server or not mount.has_fuse()):
        return runtime
    folder = paths.home() / apptainer.TOOLS
    with files.locked(paths.home() / ".tools.lock"):
        if not folder.exists():
            with progress.step("fetching Apptainer"):
                install(SPECS, folder, origin, glibc=platform.libc_ver()[1] or "2.17")
    if runtime := apptainer.find(site):
        return runtime
    raise Failure(f"{folder} holds no Apptainer", "delete that folder, and try again")


def install(
    specs: tuple[str, ...], folder: Path, origin: Sources, *, glibc: str, prefix: str | None = None
) -> None:
    """Install conda packages for use on the host. `folder` appears when it is complete."""
    from gpuimage import conda

    channel = conda.Channel(origin)
    packages = list(map(conda.as_package, channel.solve(specs, glibc=glibc)))
    with ThreadPoolExecutor(4) as pool:
        archives = dict(zip(packages, pool.map(channel.download, packages), strict=True))
    with files.workspace(folder.parent) as work:
        conda.install(archives, work / "tools", prefix or str(folder), work / "unpacked")
        (work / "tools").rename(folder)
