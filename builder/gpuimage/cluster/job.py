"""A batch job, as plain data, and what a scheduler does with one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gpuimage.compat.verdict import Needs
from gpuimage.errors import UsageError
from gpuimage.spec.site import GpuType


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    folder: Path
    gpus: int = 1
    """On each node."""
    allowed: Sequence[GpuType] = ()
    """The types that it may land on, as far as they are known."""
    typed: bool = False
    """Whether those were asked for, or are merely the ones that fit."""
    avoided: Sequence[GpuType] = ()
    """The types within its reach that it must not land on."""
    shards: int | None = None
    """Shares of one GPU, in place of a whole one."""
    whole_nodes: bool = False
    """The GPUs come with the node, and are not asked for."""
    needs: Sequence[Needs] = ()
    """Those of each image. A card has to meet one."""
    nodes: int = 1
    tasks_per_node: int = 1
    array: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """`partition`, `account`, `qos`, `time`, `cpus` and `mem`."""
    options: Sequence[str] = ()
    """The scheduler's own."""
    env: Mapping[str, str] = field(default_factory=dict)
    inherited: Sequence[str] = ()
    """Variables whose present values it needs. They may be secrets, so no script holds them."""
    transfer: Sequence[Path] = ()
    """What must be sent along, where the nodes do not share `folder`."""


@dataclass(frozen=True)
class Submitted:
    id: str
    log: Path
    """For an array, a pattern with `*`."""


class Scheduler(Protocol):
    name: str

    def detect(self) -> tuple[str | None, list[GpuType]]:
        """The cluster's name and its GPU types."""

    def script(self, job: Job) -> str:
        """What `submit` would hand over."""

    def submit(self, job: Job) -> Submitted: ...

    def queue(self) -> dict[str, bool]:
        """The user's jobs that have not ended, and whether each is worth waiting for."""

    def status(self, job: Submitted) -> int:
        """The highest exit status among those of a job's tasks that have ended."""

    def cancel(self, job_id: str) -> None: ...


def one_line(text: str, what: str) -> str:
    """A scheduler's directive ends at a line break, and what follows would be taken for code."""
    if not text.isprintable():
        raise UsageError(f"{what} has a line break or a control character: {text!r}", "remove it")
    return text
