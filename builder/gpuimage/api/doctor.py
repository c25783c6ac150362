"""`doctor`: what this machine and site can do, and the fix for what they cannot."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuimage.cluster import schedulers
from gpuimage.compat.verdict import driver_conflict
from gpuimage.fetch import reach
from gpuimage.fetch.sources import NETWORK_HINT, Sources
from gpuimage.host import console, disk_space, files, paths, process
from gpuimage.host.errors import Error
from gpuimage.launch import driver as drivers
from gpuimage.launch import preflight
from gpuimage.runtime import apptainer, mount, provision, tools
from gpuimage.spec import site as sites
from gpuimage.spec.site import Site

_IMAGE_BYTES = 5_000_000_000  # PyTorch with CUDA 12


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    """False only for what stops a build or a job. `detail` also names what merely slows one."""
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    ok: bool
    checks: tuple[Check, ...]


def doctor(*, site: str | None) -> Diagnosis:
    current = sites.current(site)
    local: dict[str, Callable[[], str]] = {
        "runtime": partial(_runtime, current),
        "user namespaces": partial(_namespaces, current),
        "FUSE": partial(_fuse, current),
        "store": partial(_space, paths.home(), "GPUIMAGE_HOME"),
        "cache": partial(_space, paths.cache(), "GPUIMAGE_CACHE"),
        "temporary space": partial(_space, paths.tmp(), "GPUIMAGE_TMPDIR"),
        "scheduler": partial(_scheduler, current),
        "site": partial(_site, current),
        "driver": _driver,
    }
    checks = [_run(name, examine) for name, examine in local.items()]  # these fork, so no threads
    with ThreadPoolExecutor() as pool:
        checks += pool.map(lambda name: _run(name, partial(_index, name, current)), reach.INDEXES)
    return Diagnosis(all(check.ok for check in checks), tuple(checks))


def _run(name: str, examine: Callable[[], str]) -> Check:
    try:
        return Check(name, True, examine())
    except Error as error:
        return Check(
            name, False, " ".join("; ".join(filter(None, [error.message, error.hint])).split())
        )


def _runtime(site: Site) -> str:
    if (runtime := apptainer.find(site)) is None:
        tools.require_runnable()
        return "none yet; the first build fetches Apptainer, or set `setup` to load the site's"
    if runtime.is_fetched and tools.has_lost_files():
        raise Error(f"{tools.directory()} has lost files", "any `gpuimage build` fetches them")
    version = process.run([runtime.program, "--version"], "asking for its version", timeout=60)
    return f"{version.strip()} at {runtime.program}" + " (setuid)" * runtime.is_setuid


def _namespaces(site: Site) -> str:
    provision.require_containers(site)
    return (
        "allowed"
        if mount.has_user_namespaces()
        else "not for gpuimage, but the runtime has its own rights"
    )


def _fuse(site: Site) -> str:
    runtime = apptainer.find(site)
    if mount.has_fuse() or (runtime and runtime.is_setuid):
        return "images are mounted"
    return "none, so an image is unpacked once on each node; the admin can open /dev/fuse to users"


def _space(directory: Path, variable: str) -> str:
    hint = f"set {variable} to a larger directory that you can write to"
    try:
        if directory == paths.tmp():
            files.private_tmp()
        directory.mkdir(parents=True, exist_ok=True)
        fits = disk_space.can_allocate(directory, _IMAGE_BYTES)
    except OSError as error:
        raise Error(f"cannot write to {directory}: {error.strerror}", hint) from None
    free, needed = shutil.disk_usage(directory).free, console.size(_IMAGE_BYTES)
    if fits is False or free < _IMAGE_BYTES:
        limit = f"has {console.size(free)} free" if free < _IMAGE_BYTES else "is near your quota"
        raise Error(f"{directory} {limit}, and a framework's image takes {needed}", hint)
    quota = f"your quota allows {needed} more" if fits else "a quota cannot be tested there"
    return f"{directory} has {console.size(free)} free, and {quota}"


def _scheduler(site: Site) -> str:
    try:
        scheduler = schedulers.find(site.scheduler).on(site.cluster)
    except Error:
        if site.scheduler:
            raise
        return "no scheduler that gpuimage knows is here, so `submit` is not available; `run` is"
    return f"{scheduler.name} answers; you have {len(scheduler.queue())} jobs in its queue"


def _site(site: Site) -> str:
    for kind in site.gpus:
        if conflict := driver_conflict(kind.gpu):
            raise Error(conflict, "correct the site file, or run `gpuimage site detect --probe`")
    if site.gpus and all(kind.gpu.capability and kind.driver for kind in site.gpus):
        return f"{site.name} knows the model and driver of {', '.join(k.gres for k in site.gpus)}"
    return (
        "not every GPU and driver is known, so verdicts are partial: gpuimage site detect --probe"
    )


def _driver() -> str:
    driver = drivers.probe()
    if driver.library is None:
        return "none here, as on most login nodes; `gpuimage selftest --submit` tests the GPU nodes"
    preflight.require_healthy(driver)
    cards = ", ".join(card.name for card in driver.cards) or "no GPU is visible"
    return f"{driver.version or 'a driver'} for CUDA {driver.level}; {cards}"


def _index(name: str, site: Site) -> str:
    if problem := reach.problem(name, Sources.of(site)):
        raise Error(problem, NETWORK_HINT)
    return "answers"
