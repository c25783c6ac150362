"""What this user really has of a shared machine: processors, memory and tasks."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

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
