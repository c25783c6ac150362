"""Where a request can land, and whether the image runs there."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gpuimage import console
from gpuimage.cluster import gres
from gpuimage.cluster.job import Job
from gpuimage.compat import models
from gpuimage.compat.verdict import Verdict, judge
from gpuimage.errors import Failure, UsageError, choices
from gpuimage.image.store import Image
from gpuimage.spec.site import UNTYPED, GpuType, Site


def parse_gpus(text: str) -> tuple[str | None, int]:
    """`a40:2`, `2` or `a40`."""
    count = "([1-9][0-9]*)"
    if not (match := re.fullmatch(rf"(?:gpu:)?(?:{count}|([^\W0][\w.+-]*)(?::{count})?)", text)):
        raise UsageError(
            f"--gpus {text} is not a request", "write [TYPE:]COUNT, such as a40:2; or pass --cpu"
        )
    return None if match[2] == UNTYPED else match[2], int(match[1] or match[3] or 1)


def of_type(wanted: str | None, site: Site) -> list[GpuType]:
    """The site's types with this GRES name, or else this model. Without a site, the name tells."""
    if not (wanted and site.gpus):
        return [GpuType(wanted)] if wanted else list(site.gpus)
    if named := [kind for kind in site.gpus if kind.gres.lower() == wanted.lower()]:
        return named
    model = models.identify(wanted)
    alike = [k for k in site.gpus if model and models.identify(k.model or k.gres) == model]
    if not alike:
        raise Failure(
            f"the site has no GPU type '{wanted}'", choices(wanted, map(_label, site.gpus))
        )
    return [kind for kind in alike if not gres.is_mig(kind.gres)] or alike


def place(job: Job, wanted: str | None, images: Sequence[Image], site: Site) -> Job:
    """The job, allowed the GPU types that one of the images runs on."""
    kinds, partition = of_type(wanted, site), job.settings.get("partition")
    if not kinds:
        console.warn("the GPU's type is unknown, so nothing was checked", "gpuimage site detect")
        return job
    verdicts = {kind: _best(images, kind) for kind in kinds if kind.is_in(partition)}
    if not verdicts:
        names = (name for kind in kinds for name in kind.partitions)
        raise Failure(
            f"partition {partition} has no {wanted or 'GPU'}", choices(partition or "", names)
        )
    name = " or ".join(image.name for image in images)
    allowed = [kind for kind, verdict in verdicts.items() if not verdict.fails]
    if not allowed:
        others = dict.fromkeys(_label(k) for k in site.gpus if not _best(images, k).fails)
        raise Failure(
            "\n".join(verdict.sentence(name) for verdict in verdicts.values()),
            f"it can run on: {', '.join(f'--gpus {other}' for other in others)}"
            if others
            else f"build for this card: gpuimage build --framework NAME --gpu {_label(kinds[0])}",
        )
    for kind, verdict in verdicts.items():
        if verdict.outcome != "runs":
            console.warn(
                f"keeping the job off {_label(kind)}: " * verdict.fails + verdict.sentence(name)
            )
    return replace(job, allowed=allowed, typed=bool(wanted))


def confine(job: Job, site: Site) -> Job:
    """Keep a job to its allowed types. The cluster's default partition may have none of them."""
    firsts = dict.fromkeys(kind.partitions[0] for kind in job.allowed if kind.partitions)
    settings = ({"partition": ",".join(firsts)} if firsts else {}) | dict(job.settings)
    within_reach = [kind for kind in site.gpus if kind.is_in(settings.get("partition"))]
    avoided = [kind for kind in within_reach if kind not in job.allowed]
    return replace(job, avoided=avoided, settings=settings)


def share(job: Job, fraction: float, scheduler: str) -> Job:
    """Ask for a part of a GPU where the scheduler hands out parts."""
    sharded = next((kind for kind in job.allowed if kind.shards), None)
    if sharded is None:
        count = max(2, math.floor(1 / fraction))
        setting = (
            f"GPU_DISCOVERY_EXTRA = -divide {count}"
            if scheduler == "htcondor"
            else f"GresTypes=gpu,shard in slurm.conf, and Name=shard Count=N in gres.conf, "
            f"where N is {count} for each GPU of the node"
        )
        console.warn(
            "the site offers no shares of this GPU, so the job takes a whole one, capped in memory",
            f"ask the admin for {setting}; then run `gpuimage site detect`",
        )
        return job
    if job.gpus > 1:
        raise UsageError("a share is a part of one GPU", "leave out the count in --gpus")
    shards = math.ceil(round(fraction * (sharded.shards or 1), 6)) or 1
    return replace(job, allowed=[sharded], typed=True, shards=shards)


def _label(kind: GpuType) -> str:
    """What `--gpus` takes for it."""
    model = models.identify(kind.model or "")
    by_model = model.name.lower().replace(" ", "_") if model else kind.gres
    return kind.constraint or (kind.gres if kind.is_typed else by_model)


def _best(images: Sequence[Image], kind: GpuType) -> Verdict:
    gpu = models.of_site(kind)
    unknown = Verdict(gpu, "unknown", ("it has no manifest",))
    verdicts = (judge(each.manifest.needs, gpu) if each.manifest else unknown for each in images)
    return min(verdicts, key=lambda verdict: verdict.rank)
