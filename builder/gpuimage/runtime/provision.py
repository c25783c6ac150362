"""Fetch conda-forge's Apptainer for a machine that has no runtime of its own."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuimage.fetch.sources import Sources
from gpuimage.host import console, files, paths, progress
from gpuimage.host.errors import Error
from gpuimage.runtime import apptainer, mount, tools
from gpuimage.runtime.apptainer import Runtime
from gpuimage.spec.site import Site

# `Runtime.fuse_server` explains why libfuse is pinned.
SPECS = ("apptainer >=1.4,<2", "squashfs-tools", "squashfuse", "libfuse 3.10.*")


def require_containers(site: Site) -> Runtime | None:
    """Fail before any download if this user cannot start containers. Return the runtime, if any."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise Error(
            f"images are for x86-64 Linux, and this is {platform.machine()} {sys.platform}",
            "do this on the cluster's login node; `init`, `lock`, `render` and `check` work here",
        )
    runtime = apptainer.find(site)
    if (runtime and runtime.is_setuid) or mount.has_user_namespaces():
        return runtime
    if not mount.denies_id_map():
        raise Error(
            "this machine allows no user namespaces, and has no setuid Apptainer",
            "load the site's apptainer module, or ask the admin about user.max_user_namespaces",
        )
    if runtime and not runtime.is_fetched and mount.is_restricted():  # it may have a profile
        return runtime
    denied = mount.IdMapDenied()
    raise Error(denied.message, denied.hint)


def ensure_runtime(site: Site, sources: Sources) -> Runtime:
    """Check that containers can start, and return `fetch_runtime`'s."""
    require_containers(site)
    return fetch_runtime(site, sources)


def fetch_runtime(site: Site, sources: Sources) -> Runtime:
    """Return a runtime with the helper programs that a build needs, downloading it if necessary."""
    if tools.directory().exists():
        mend(sources)
    runtime = apptainer.find(site)
    if runtime and runtime.helper("unsquashfs") and (runtime.fuse_server or not mount.has_fuse()):
        return runtime
    if runtime is None:
        tools.require_runnable()
    mend(sources)
    if runtime := apptainer.find(site):
        return runtime
    raise Error(f"{tools.directory()} contains no Apptainer", "delete it, and try again")


def mend(sources: Sources) -> None:
    """Fetch Apptainer into the user's store, unless it is there and has lost no file."""
    if tools.is_whole():
        tools.take_stock()
        return
    directory = tools.directory()
    with files.locked(paths.home() / ".tools.lock"), files.work_dir(paths.home()) as work:
        if tools.is_whole():  # another process was faster
            return
        if directory.exists():
            console.say(f"{directory} has lost files, perhaps to a purge")
        with progress.step("fetching Apptainer"):
            glibc = platform.libc_ver()[1] or "2.17"
            install(SPECS, work / "new", sources, glibc=glibc, prefix=str(directory))
        if os.path.lexists(directory):
            directory.rename(work / "old")
        (work / "new").rename(directory)
        tools.take_stock()


def install(
    specs: tuple[str, ...],
    directory: Path,
    sources: Sources,
    *,
    glibc: str,
    prefix: str | None = None,
) -> None:
    """Install conda packages for use on the host. `directory` appears when it is complete."""
    from gpuimage.fetch import conda

    channel = conda.Channel(sources)
    packages = list(map(conda.as_package, channel.solve(specs, glibc=glibc)))
    with ThreadPoolExecutor(4) as pool:
        archives = dict(zip(packages, pool.map(channel.download, packages), strict=True))
    with files.work_dir(directory.parent) as work:
        conda.install(archives, work / "tools", prefix or str(directory), work / "unpacked")
        if (helper := work / "tools" / apptainer.OVERLAY_HELPER).parent.is_dir():
            helper.symlink_to(f"../../../bin/{helper.name}")
        (work / "tools").rename(directory)
