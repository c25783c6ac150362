"""What this user really has of a shared machine: processors, memory and disk."""

import os
import resource
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuimage import console, paths
from gpuimage.errors import Failure

_MOST_WORKERS = 8  # on a login node, more would be rude, and no faster
_MEMORY_PER_WORKER = 500_000_000
_TASKS_PER_WORKER = 48  # the runtime and uv each start threads of their own


def workers(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """How many things to do at once."""
    if (chosen := os.environ.get("GPUIMAGE_JOBS", "")).isdecimal():
        return max(1, int(chosen))
    allowed = [_MOST_WORKERS, len(os.sched_getaffinity(0)), *_cgroup_limits(cgroups)]
    if (tasks := resource.getrlimit(resource.RLIMIT_NPROC)[0]) > 0:
        allowed.append(tasks // _TASKS_PER_WORKER)
    return max(1, min(allowed))


def require_room(needs: dict[Path, int]) -> None:
    """Fail now, not halfway, if these folders cannot take these bytes."""
    by_device: dict[int, list[Path]] = {}
    for folder in needs:
        folder.mkdir(parents=True, exist_ok=True)
        by_device.setdefault(folder.stat().st_dev, []).append(folder)
    for folders in by_device.values():
        need, free = sum(needs[each] for each in folders), shutil.disk_usage(folders[0]).free
        if need > free:
            folder = max(folders, key=lambda each: needs[each])
            raise Failure(
                f"{folder} needs about {console.size(need)}, and has {console.size(free)} free",
                no_room(folder).hint,
            )


def no_room(path: Path) -> Failure:
    settings = {
        paths.tmp(): "GPUIMAGE_TMPDIR",
        paths.cache(): "GPUIMAGE_CACHE",
        paths.home(): "GPUIMAGE_HOME",
    }
    for folder, setting in settings.items():
        if path.is_relative_to(folder):
            return Failure(
                f"no room is left in {folder}: the disk or your quota is full",
                f"free some with `gpuimage prune`, or set {setting} to a larger place",
            )
    return Failure(f"no room is left for {path}", "free some, or choose another place")


def fullest() -> Path:
    """Of gpuimage's folders, the one with the least room."""
    folders = filter(Path.exists, (paths.cache(), paths.home(), paths.tmp()))
    return min(folders, key=lambda folder: shutil.disk_usage(folder).free, default=paths.home())


def _cgroup_limits(cgroups: Path) -> Iterator[int]:
    """The workers that this process's cgroups, and those above them, have room for."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = cgroups / controllers / name.lstrip("/")
            for folder in (each for each in (own, *own.parents) if each.is_relative_to(cgroups)):
                quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
                if len(quota) == 2:
                    yield -(-quota[0] // quota[1])
                for memory in _numbers(folder, "memory.max", "memory.limit_in_bytes"):
                    yield memory // _MEMORY_PER_WORKER
                yield from (tasks // _TASKS_PER_WORKER for tasks in _numbers(folder, "pids.max"))


def _numbers(folder: Path, *names: str) -> list[int]:
    texts = ((folder / name).read_text() for name in names if (folder / name).exists())
    return [int(word) for text in texts for word in text.split() if word.isdecimal()]
