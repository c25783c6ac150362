"""Jobs that run gpuimage itself on a GPU node."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuimage import console, files, paths
from gpuimage.cluster import schedulers
from gpuimage.cluster.job import Job, Scheduler, Submitted
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.spec.site import GpuType, Site


def own_variables() -> dict[str, str]:
    """How the job finds this store and site, even if the scheduler passes no variable on."""
    site = os.environ.get("GPUIMAGE_SITE")
    named = (
        {"GPUIMAGE_SITE": os.path.abspath(site) if os.path.exists(site) else site} if site else {}
    )
    return {"GPUIMAGE_HOME": str(paths.home())} | named


def pinned(images: Sequence[Image]) -> list[str]:
    """`--image` flags that a rebuild does not change."""
    references = (f"sha256:{each.sha256}" if each.is_stored else str(each.path) for each in images)
    return [word for reference in references for word in ("--image", reference)]


def submit(scheduler: Scheduler, job: Job, images: Sequence[Image] = ()) -> Submitted:
    """Submit a job, and keep `rm` and `prune` away from its images until it ends."""
    submitted = scheduler.submit(job)
    own = store.own()
    for number, image in enumerate(images):
        if image.is_stored and own.path(image.sha256).exists():
            own.point(
                "holds",
                f"{scheduler.name}-{submitted.id}" + f"+{number}" * bool(number),
                image.sha256,
            )
    return submitted


def on_each_type(
    scheduler: Scheduler,
    site: Site,
    kinds: Sequence[GpuType],
    command: Sequence[str],
    settings: Mapping[str, str],
    timeout: float,
) -> dict[GpuType, dict[str, Any] | str]:
    """Run a short command on every GPU type. Each gives the JSON that it printed, or what went wrong."""
    results: dict[GpuType, dict[str, Any] | str] = {}
    jobs: dict[GpuType, Submitted] = {}
    with files.workspace(paths.home()) as folder:
        try:
            for kind in kinds:
                own = {"time": "10", **site.submit, **settings}
                if kind.partitions and own.get("partition") not in kind.partitions:
                    own.pop("partition", None)
                job = Job(
                    f"gpuimage-{kind.gres}",
                    command,
                    folder,
                    gpu_type=kind,
                    settings=own,
                    options=site.scheduler_options,
                    env=own_variables(),
                )
                try:
                    jobs[kind] = scheduler.submit(job)
                    console.say(f"submitted job {jobs[kind].id} to {kind.gres}")
                except Failure as refusal:
                    results[kind] = " ".join(refusal.message.split())
            late = schedulers.wait(scheduler, (job.id for job in jobs.values()), timeout)
        finally:
            for submitted in jobs.values():
                with suppress(Failure):
                    scheduler.cancel(submitted.id)
        for kind, submitted in jobs.items():
            waiting = f"its job was still queued after {timeout:.0f} s"
            results[kind] = waiting if submitted.id in late else _answer(submitted.log)
    return {kind: results[kind] for kind in kinds}


def _answer(log: Path) -> dict[str, Any] | str:
    text = log.read_text(errors="replace") if log.exists() else ""
    with suppress(ValueError):
        return dict(json.JSONDecoder().raw_decode(text, ("\n" + text).rindex("\n{"))[0])
    return " ".join(text.split())[-300:] or "its job wrote nothing"
