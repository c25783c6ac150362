"""Jobs that run gpuimage itself on a GPU node."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuimage import console, files, paths
from gpuimage.cluster import placement, sbatch, schedulers
from gpuimage.cluster.job import Job, Scheduler, Submitted
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.spec.site import GpuType, Site

Answer = dict[str, Any] | str
"""The JSON that a job printed, or what went wrong."""


def new_job(name: str, command: Sequence[str], folder: Path, site: Site) -> Job:
    """A job with the site's ways. It finds this store even if the scheduler passes no variable."""
    env = {"GPUIMAGE_HOME": str(paths.home())}
    if named := os.environ.get("GPUIMAGE_SITE"):
        env["GPUIMAGE_SITE"] = portable(named)
    whole_nodes = bool(site.whole_nodes)
    return Job(
        name, command, folder, whole_nodes=whole_nodes, options=site.scheduler_options, env=env
    )


def defaults(scheduler: Scheduler, site: Site, kinds: Sequence[GpuType]) -> dict[str, str]:
    """The standing settings of the site and the user. A partition without these types gives way."""
    found = sbatch.settings_in_options(site.scheduler_options) | dict(site.submit)
    found |= sbatch.settings_in_variables(os.environ) if scheduler.name == "slurm" else {}
    if kinds and not any(kind.is_in(found.get("partition")) for kind in kinds):
        del found["partition"]
    return found


def portable(site: str) -> str:
    """A site's name or file, as a job in another folder finds it."""
    return os.path.abspath(site) if os.path.isfile(site) else site


def pinned(images: Sequence[Image], site: Site) -> list[str]:
    """`--image` flags that a rebuild does not change."""
    words = []
    for image in images:
        if not image.is_stored:
            console.warn(
                f"{image.path} is not in a store, so the job runs whatever that file then holds",
                "`gpuimage pull FILE` stores it",
            )
        found = image.is_stored and any(s.path(image.sha256).exists() for s in store.searched(site))
        words += ["--image", f"sha256:{image.sha256}" if found else str(image.path)]
    return words


def submit(scheduler: Scheduler, job: Job, images: Sequence[Image] = ()) -> Submitted:
    """Submit a job, and keep `rm` and `prune` away from its images until it ends."""
    own = store.own()
    held = [each.sha256 for each in images if each.is_stored and own.path(each.sha256).exists()]
    if not held:
        return scheduler.submit(job)
    with files.locked(own.root / ".lock", shared=True):
        submitted = scheduler.submit(job)
        for index, sha256 in enumerate(held):
            own.point("holds", schedulers.hold_name(scheduler, submitted, index), sha256)
    return submitted


def on_each_type(
    scheduler: Scheduler,
    site: Site,
    command: Sequence[str],
    settings: Mapping[str, str],
    timeout: float,
    images: Sequence[Image] = (),
) -> dict[GpuType, Answer]:
    """Run a short command on each GPU type of the site, or of the partition in `settings`."""
    partition = settings.get("partition")
    if not (kinds := [kind for kind in site.gpus if kind.is_in(partition)]):
        known = dict.fromkeys(name for kind in site.gpus for name in kind.partitions)
        raise Failure(f"partition {partition} has no GPU", f"these have: {', '.join(known)}")
    answers: dict[GpuType, Answer] = {}
    jobs: dict[GpuType, Submitted] = {}
    with files.workspace(paths.home()) as folder:
        try:
            for kind in kinds:
                job = new_job(f"gpuimage-{kind.gres}", command, folder, site)
                own = {**defaults(scheduler, site, [kind]), "time": "10", **settings}
                job = placement.confine(
                    replace(job, allowed=[kind], typed=True, settings=own), site
                )
                try:
                    jobs[kind] = submit(scheduler, job, images)
                    console.say(f"submitted job {jobs[kind].id} to {kind.gres}")
                except Failure as refusal:
                    answers[kind] = " ".join(refusal.message.split())
            *_, late = schedulers.watch(scheduler, jobs.values(), timeout)
        finally:
            for submitted in jobs.values():
                with suppress(Failure):
                    scheduler.cancel(submitted.id)
        for kind, submitted in jobs.items():
            waiting = f"its job had not ended after {timeout:.0f} s"
            answers[kind] = waiting if submitted in late else _answer(submitted.log)
    return {kind: answers[kind] for kind in kinds}


def _answer(log: Path) -> Answer:
    text = log.read_text(errors="replace") if log.exists() else ""
    with suppress(ValueError):
        return dict(json.JSONDecoder().raw_decode(text, ("\n" + text).rindex("\n{"))[0])
    return " ".join(text.split())[-300:] or "its job wrote nothing"
