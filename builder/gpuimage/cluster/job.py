"""A batch job, as plain data, and what a scheduler does with one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gpuimage.compat.verdict import Needs
from gpuimage.errors import UsageError
from gpuimage.spec.site import GpuType

UNTYPED = "gpu"


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    folder: Path
    gpus: int = 1
    """On each node."""
    gpu_type: GpuType | None = None
    avoid: Sequence[GpuType] = ()
    """Types that an untyped request must not land on."""
    shards: int | None = None
    """Shares of one GPU, in place of whole ones."""
    needs: Needs = field(default_factory=Needs)
    nodes: int = 1
    tasks_per_node: int = 1
    array: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """`partition`, `account`, `qos`, `time`, `cpus` and `mem`."""
    options: Sequence[str] = ()
    """The scheduler's own, passed on as they are."""
    env: Mapping[str, str] = field(default_factory=dict)
    transfer: Sequence[Path] = ()
    """What must be sent along, where the nodes do not share `folder`."""
    log_folder: Path | None = None


@dataclass(frozen=True)
class Submitted:
    id: str
    log: Path


class Scheduler(Protocol):
    name: str

    def detect(self) -> tuple[str | None, list[GpuType]]:
        """The cluster's name and its GPU types."""

    def script(self, job: Job) -> str:
        """What `submit` would hand over."""

    def submit(self, job: Job) -> Submitted: ...

    def is_queued(self, job_id: str) -> bool:
        """Whether the job is waiting or running."""

    def status(self, job: Submitted) -> int:
        """The exit status of a job that has ended; for an array, the highest."""

    def cancel(self, job_id: str) -> None: ...


def one_line(text: str, what: str) -> str:
    """A scheduler's directive ends at a line break, and what follows would be taken for code."""
    if re.search(r"[\x00-\x1f]", text):
        raise UsageError(f"{what} has a line break or a control character: {text!r}", "remove it")
    return text
