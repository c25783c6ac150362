"""Where a request can land, and whether the image runs there."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gpuimage import console
from gpuimage.cluster.job import UNTYPED, Job
from gpuimage.compat import models
from gpuimage.compat.verdict import Verdict, judge
from gpuimage.errors import Failure, UsageError, choices
from gpuimage.image.store import Image
from gpuimage.spec.site import GpuType, Site


def parse_gpus(text: str) -> tuple[str | None, int]:
    """`a40:2`, `2` or `a40`."""
    match = re.fullmatch(r"(?:gpu:)?(?:([1-9][0-9]*)|([\w.+-]+?)(?::([1-9][0-9]*))?)", text)
    if not match or text == "0":
        raise UsageError(f"--gpus {text} is not a request", "write [TYPE:]COUNT, such as a40:2")
    return match[2], int(match[1] or match[3] or 1)


def place(job: Job, wanted: str | None, images: Sequence[Image], site: Site) -> Job:
    """The job, kept to the GPU types that one of the images runs on."""
    reachable = _reachable(wanted, job.settings.get("partition"), site)
    if not reachable:
        console.warn("the GPU's type is unknown, so nothing was checked", "gpuimage site detect")
        return job
    verdicts = {kind: _best(images, kind) for kind in reachable}
    fitting = [kind for kind, verdict in verdicts.items() if not verdict.fails]
    name = images[0].name
    if not fitting:
        others = [kind.gres for kind in site.gpus if not _best(images, kind).fails]
        raise Failure(
            "\n".join(verdict.sentence(name) for verdict in verdicts.values()),
            f"it runs on: --gpus {', '.join(others)}" if others else "build an image for this GPU",
        )
    for kind, verdict in verdicts.items():
        if verdict.outcome != "runs":
            kept_off = f"keeping the job off {kind.gres}: " * verdict.fails
            console.warn(kept_off + verdict.sentence(name))
    avoid = [kind for kind in reachable if kind not in fitting]
    if len(fitting) == 1 and (wanted or avoid):
        one = fitting[0]
        selects_itself = one.gres != UNTYPED or one.constraint or not avoid
        return replace(job, gpu_type=one, avoid=() if selects_itself else avoid)
    same_name = GpuType(fitting[0].gres) if wanted else None
    partitions = [name for kind in fitting for name in kind.partitions]
    # The default partition may have no GPU, or only those that were ruled out.
    settings = {"partition": partitions[0]} if partitions else {}
    return replace(job, gpu_type=same_name, avoid=avoid, settings=settings | dict(job.settings))


def share(job: Job, fraction: float, site: Site, scheduler: str) -> Job:
    """Ask for a part of a GPU where the scheduler hands out parts."""
    if scheduler == "htcondor":
        console.say(
            "HTCondor shares a card only if the pool lists it several times; if yours does not, "
            f"ask the admin for: GPU_DISCOVERY_EXTRA = -divide {round(1 / fraction)}"
        )
        return job
    usable = [job.gpu_type] if job.gpu_type else [k for k in site.gpus if k not in job.avoid]
    if sharded := next((kind for kind in usable if kind.shards), None):
        shards = math.ceil(fraction * (sharded.shards or 1) - 1e-9) * job.gpus
        return replace(job, gpu_type=sharded, avoid=(), shards=shards)
    console.warn(
        "the cluster offers no shares of this GPU, so the job takes a whole one, with its memory capped",
        f"ask the admin for shards: GresTypes=gpu,shard in slurm.conf, and Name=shard "
        f"Count=<{round(1 / fraction)} for each GPU> in gres.conf; then run `gpuimage site detect`",
    )
    return job


def _reachable(wanted: str | None, partition: str | None, site: Site) -> list[GpuType]:
    if not site.gpus:
        return [GpuType(wanted)] if wanted else []
    kinds = list(site.gpus)
    if wanted:
        model = models.identify(wanted)
        same_model = [k for k in kinds if model and models.identify(k.model or k.gres) == model]
        kinds = [kind for kind in kinds if kind.gres.lower() == wanted.lower()] or same_model
        if not kinds:
            names = (kind.constraint or kind.gres for kind in site.gpus)
            raise Failure(f"the site has no GPU type '{wanted}'", choices(wanted, names))
    if partition:
        there = [
            k for k in kinds if not k.partitions or set(partition.split(",")) & set(k.partitions)
        ]
        if not there:
            names = (name for kind in kinds for name in kind.partitions)
            raise Failure(
                f"partition {partition} has no {wanted or 'GPU'}", choices(partition, names)
            )
        return there
    return kinds


def _best(images: Sequence[Image], kind: GpuType) -> Verdict:
    gpu = models.of_site(kind)
    unknown = Verdict(gpu, "unknown", ("it has no manifest",))
    verdicts = (judge(each.manifest.needs, gpu) if each.manifest else unknown for each in images)
    return min(verdicts, key=lambda verdict: verdict.rank)
