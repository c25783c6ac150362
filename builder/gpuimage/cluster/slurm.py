"""Slurm, through its commands."""

import os
import re
from contextlib import suppress

from gpuimage import process
from gpuimage.cluster import gres, sbatch
from gpuimage.cluster.job import Job, Submitted
from gpuimage.errors import Failure
from gpuimage.spec.site import GpuType

_TIMEOUT = 120
_MOST_SCRIPTS = 100  # each is a request to the controller
_FAILED = "FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL|DEADLINE|PREEMPTED"


class Slurm:
    name = "slurm"

    def detect(self) -> tuple[str | None, list[GpuType]]:
        config = _ask("scontrol", "show", "config")
        cluster = re.search(r"^ClusterName\s*=\s*(\S+)", config, re.MULTILINE)
        return cluster[1] if cluster else None, gres.types(_ask(*gres.SINFO))

    def script(self, job: Job) -> str:
        return sbatch.script(job, _options(job))

    def submit(self, job: Job) -> Submitted:
        options = _options(job)
        # They are given twice: SBATCH_* variables outrank a script, but not the command line.
        answer = process.run(
            ["sbatch", "--parsable", *sbatch.words(options)],
            "sbatch",
            env=_outside_any_job(),
            stdin=sbatch.script(job, options),
            cwd=job.folder,
            timeout=_TIMEOUT,
        )
        if not (number := re.search(r"^([0-9]+)(;.*)?$", answer, re.MULTILINE)):
            raise Failure(f"sbatch gave no job id: {answer.strip()}", "look for it with squeue")
        return Submitted(number[1], sbatch.log_path(job, options, number[1]))

    def queue(self) -> dict[str, bool]:
        return dict.fromkeys(_listed(), True)

    def waiting_scripts(self) -> dict[str, str]:
        """The batch scripts of the user's newest jobs that have not started."""
        scripts = {}
        for job in sorted(set(_listed("--states=PENDING")), key=int)[-_MOST_SCRIPTS:]:
            with suppress(Failure):  # it has ended meanwhile, or is an `srun`
                scripts[job] = _ask("scontrol", "write", "batch_script", job, "-")
        return scripts

    def status(self, job: Submitted) -> int:
        shown = _ask("scontrol", "--oneliner", "show", "job", job.id)
        endings = re.findall(rf" JobState=(?:{_FAILED}) .*? ExitCode=(\d+):(\d+)", shown)
        return max((128 + int(s) if int(s) else int(code) or 1 for code, s in endings), default=0)

    def cancel(self, job_id: str) -> None:
        _ask("scancel", "--quiet", job_id)


def _options(job: Job) -> sbatch.Options:
    """A request names one type or none. To allow several, it lists the nodes that it avoids."""
    first = next(iter(job.allowed), None)
    only = first if len(job.allowed) == 1 else None
    if not job.avoided:
        return sbatch.options(job, only if job.typed else None, None)
    if only and _selects_itself(only, job):
        return sbatch.options(job, only, None)
    try:
        listing = _ask(*gres.SINFO)
    except Failure:  # a dry run, away from the cluster
        listing = ""
    offers = [
        each for each in gres.offers(listing) if each.kind.is_in(job.settings.get("partition"))
    ]
    good, bad = (
        {node for node, offered in offers if any(map(offered.overlaps, kinds))}
        for kinds in (job.allowed, job.avoided)
    )
    if not (bad and good - bad):
        return sbatch.options(job, first, None)
    excluded = _ask("scontrol", "show", "hostlistsorted", ",".join(bad)).strip()
    return sbatch.options(job, only, excluded)


def _selects_itself(kind: GpuType, job: Job) -> bool:
    named = kind.is_typed and all(kind.gres != other.gres for other in job.avoided)
    return bool(kind.constraint) or (named and not job.whole_nodes)


def _outside_any_job() -> dict[str, str]:
    """A job that is submitted from another would take that one's GPUs and ranks for its own."""
    if "SLURM_JOB_ID" not in os.environ:
        return dict(os.environ)
    return {k: v for k, v in os.environ.items() if not re.match(r"SLURM_(?!CONF|CLUSTERS|JWT)", k)}


def _listed(*filters: str) -> list[str]:
    words = ("--all", "--noheader", "--format=%F", f"--user={os.getuid()}")
    return _ask("squeue", *words, *filters).split()


def _ask(*command: str) -> str:
    # Users keep filters and formats for their own listings in these variables.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_"))}
    return process.run(command, f"asking Slurm ({command[0]})", env=env, timeout=_TIMEOUT)
