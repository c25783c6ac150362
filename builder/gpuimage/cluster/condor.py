"""HTCondor, through its commands."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpuimage import files, process
from gpuimage.cluster import submitfile
from gpuimage.cluster.job import Job, Submitted
from gpuimage.compat import models
from gpuimage.errors import Failure
from gpuimage.spec.recipe import name_from
from gpuimage.spec.site import UNTYPED, GpuType

Ad = dict[str, Any]

_TIMEOUT = 120
_REMOVED, _COMPLETED, _HELD = "3", "4", "5"


class Condor:
    name = "htcondor"

    def detect(self) -> tuple[str | None, list[GpuType]]:
        # A dynamic slot is carved from a partitionable one, which lists the same GPUs.
        constraint = 'TotalGPUs > 0 && SlotType =!= "Dynamic"'
        slots = _ask("condor_status", "-json", "-constraint", constraint).strip()
        return None, gpu_types(json.loads(slots or "[]"))

    def script(self, job: Job) -> str:
        wrapper = "".join(f"#   {line}".rstrip() + "\n" for line in _lines(submitfile.wrapper(job)))
        return f"{submitfile.render(job)}\n# {submitfile.stem(job)}.sh:\n{wrapper}"

    def submit(self, job: Job) -> Submitted:
        stem = submitfile.stem(job)
        files.write_text(job.folder / f"{stem}.sub", submitfile.render(job))
        files.write_text(job.folder / f"{stem}.sh", submitfile.wrapper(job), executable=True)
        command = ["condor_submit", "-terse", f"{stem}.sub"]
        answer = process.run(command, "condor_submit", cwd=job.folder, timeout=_TIMEOUT)
        if not (number := re.search(r"^([0-9]+)\.[0-9]+ - ", answer, re.MULTILINE)):
            raise Failure(f"condor_submit gave no job id: {answer.strip()}", "see condor_q")
        task = "*" if job.array else "0"
        return Submitted(number[1], job.folder / f"condor-{number[1]}.{task}.out")

    def queue(self) -> dict[str, bool]:
        """A held job is in the queue, but waits for a person."""
        rows = map(str.split, _lines(_ask("condor_q", "-autoformat", "ClusterId", "JobStatus")))
        found: dict[str, bool] = {}
        for number, state in rows:
            if state not in (_REMOVED, _COMPLETED):
                found[number] = found.get(number, False) or state != _HELD
        return found

    def status(self, job: Submitted) -> int:
        held = ("-constraint", f"ClusterId == {job.id} && JobStatus == {_HELD}")
        if reasons := _lines(_ask("condor_q", *held, "-autoformat", "HoldReason")):
            raise Failure(f"job {job.id} is held: {reasons[0]}", f"remove it: condor_rm {job.id}")
        events = job.log.with_name(f"condor-{job.id}.log").read_text(errors="replace")
        endings = re.findall(r"ormal termination \((return value|signal) (\d+)\)", events)
        aborted = int("Job was aborted" in events)
        return max([aborted, *(int(n) + 128 * (how == "signal") for how, n in endings)])

    def cancel(self, job_id: str) -> None:
        _ask("condor_rm", job_id)


def gpu_types(slots: Sequence[Ad]) -> list[GpuType]:
    """A pool shares a card by listing it several times, in one slot or in several."""
    listed = Counter((slot.get("Machine"), name) for slot in slots for name in _assigned(slot))
    shares: dict[GpuType, int] = {}
    for slot in slots:
        most = max((listed[slot.get("Machine"), name] for name in _assigned(slot)), default=1)
        for kind in map(_gpu_type, _cards(slot)):
            shares[kind] = max(shares.get(kind, 1), most)
    return [replace(kind, shards=count if count > 1 else None) for kind, count in shares.items()]


def _assigned(slot: Ad) -> list[str]:
    return re.findall(r"[^,\s]+", str(slot.get("AssignedGPUs") or ""))


def _cards(slot: Ad) -> Iterator[Ad]:
    """Versions from 9.8 nest an ad for each card. Older ones have names like `CUDA0Capability`."""
    nested = [ad for ad in slot.values() if isinstance(ad, dict) and "Capability" in ad]
    prefixes = [key.removesuffix("Capability") for key in slot if key.endswith("Capability")]
    flat = (_named(slot, "CUDA") | _named(slot, prefix) for prefix in prefixes)
    return (ad for ad in nested or flat if isinstance(ad["Capability"], int | float))


def _named(slot: Ad, prefix: str) -> Ad:
    return {key.removeprefix(prefix): slot[key] for key in slot if key.startswith(prefix)}


def _gpu_type(card: Ad) -> GpuType:
    name, level = card.get("DeviceName"), card.get("MaxSupportedVersion")
    model = models.identify(name or "")
    return GpuType(
        gres=name_from(model.name if model else name or UNTYPED).lower(),
        model=name,
        capability=f"{card['Capability']:.1f}",
        driver=f"{level // 1000}.{level % 1000 // 10}" if isinstance(level, int) else None,
    )


def _lines(text: str) -> list[str]:
    return text.strip().split("\n") if text.strip() else []


def _ask(*command: str) -> str:
    return process.run(command, f"asking HTCondor ({command[0]})", timeout=_TIMEOUT)
