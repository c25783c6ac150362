"""Which scheduler a site has, and waiting for its jobs."""

import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from functools import cache

from gpuimage.cluster.condor import Condor
from gpuimage.cluster.job import Scheduler, Submitted
from gpuimage.cluster.slurm import Slurm
from gpuimage.errors import Failure
from gpuimage.image import store

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "htcondor": Condor()}
_PROGRAMS = {"slurm": ("sinfo", "sbatch"), "htcondor": ("condor_status", "condor_submit")}
_CONFIGURED_BY = {"slurm": "SLURM_CONF", "htcondor": "CONDOR_CONFIG"}
_MOST_FAILURES = 10


def find(name: str | None, *, dry_run: bool = False) -> Scheduler:
    """The named scheduler, else the one that this machine has."""
    present = [each for each, programs in _PROGRAMS.items() if any(map(shutil.which, programs))]
    present.sort(key=lambda each: _CONFIGURED_BY[each] not in os.environ)
    if dry_run or (name in present if name else present):
        return SCHEDULERS[name or next(iter(present), "slurm")]
    raise Failure(
        f"this machine has no {name or 'Slurm or HTCondor'} commands",
        "do this on the cluster's login node, or describe its GPUs by hand: gpuimage site add",
    )


def hold_name(scheduler: Scheduler, job: Submitted, index: int) -> str:
    """What the store calls a job's claim on one of its images."""
    return f"{scheduler.name}-{job.id}" + f"+{index}" * bool(index)


def is_queued(hold: str) -> bool:
    """Whether the job of a store's hold is still there. If nobody can tell, it may be."""
    name, _, job_id = hold.partition("+")[0].partition("-")
    queue = _queue(name) if name in SCHEDULERS else {}
    return queue is None or job_id in queue


@cache
def waiting_scripts() -> dict[str, str]:
    """By job, the queued Slurm scripts that the user wrote. They put no hold on their images."""
    try:
        scripts = Slurm().waiting_scripts()
    except Failure:
        return {}
    held = store.own().pointers("holds")
    return {job: text for job, text in scripts.items() if f"slurm-{job}" not in held}


@cache
def _queue(name: str) -> dict[str, bool] | None:
    try:
        return SCHEDULERS[name].queue()
    except Failure:
        return None


def watch(
    scheduler: Scheduler, jobs: Iterable[Submitted], timeout: float = math.inf
) -> Iterator[list[Submitted]]:
    """The jobs that have not ended, again and again, until there is none or the time is up."""
    pending, started, failures = list(jobs), time.monotonic(), 0
    while True:
        try:
            queue, failures = scheduler.queue(), 0
        except Failure:  # a busy controller drops a request now and then
            if (failures := failures + 1) == _MOST_FAILURES:
                raise
        else:
            pending = [job for job in pending if queue.get(job.id)]
            yield pending
        waited = time.monotonic() - started
        if not pending or waited > timeout:
            return
        time.sleep(min(0.3 + waited / 20, 30))  # the longer the queue, the less often


def finish(scheduler: Scheduler, job: Submitted, *, is_array: bool) -> int:
    """Wait for a job's exit status. Slurm forgets an array's early tasks, so ask on the way."""
    rounds = watch(scheduler, [job])
    return max(scheduler.status(job) for pending in rounds if is_array or not pending)
