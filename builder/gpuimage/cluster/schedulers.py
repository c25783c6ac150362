"""Which scheduler a site has, and waiting for its jobs."""

import shutil
import time
from collections.abc import Iterable

from gpuimage.cluster.condor import Condor
from gpuimage.cluster.job import Scheduler
from gpuimage.cluster.slurm import Slurm
from gpuimage.errors import Failure

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "htcondor": Condor()}
_PROGRAMS = {"slurm": "sinfo", "htcondor": "condor_status"}


def find(name: str | None, *, dry_run: bool = False) -> Scheduler:
    """The named scheduler, else the one that this machine has."""
    present = [each for each, program in _PROGRAMS.items() if shutil.which(program)]
    if dry_run or (name in present if name else present):
        return SCHEDULERS[name or next(iter(present), "slurm")]
    raise Failure(
        f"this machine has no {name or 'Slurm or HTCondor'} commands",
        "do this on the cluster's login node, or describe its GPUs by hand: gpuimage site add",
    )


def is_queued(hold: str) -> bool:
    """Whether the job of a store's hold is still there. If nobody can tell, it may be."""
    name, _, job_id = hold.partition("-")
    try:
        return name in SCHEDULERS and SCHEDULERS[name].is_queued(job_id.partition("+")[0])
    except Failure:
        return True


def wait(scheduler: Scheduler, job_ids: Iterable[str], timeout: float | None = None) -> list[str]:
    """Wait for jobs to end, and return those that have not."""
    pending, started = list(job_ids), time.monotonic()
    while pending := list(filter(scheduler.is_queued, pending)):
        waited = time.monotonic() - started
        if timeout is not None and waited > timeout:
            break
        time.sleep(min(0.3 + waited / 20, 30))  # the longer the queue, the less often
    return pending
