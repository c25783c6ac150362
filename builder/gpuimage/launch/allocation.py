"""What the scheduler gave this job, as its variables tell it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Allocation:
    env: Mapping[str, str]

    @property
    def scheduler(self) -> str | None:
        if "_CONDOR_SCRATCH_DIR" in self.env:  # HTCondor pilots run inside Slurm jobs
            return "htcondor"
        return "slurm" if "SLURM_JOB_ID" in self.env else None

    @property
    def in_step(self) -> bool:
        """Under srun. The batch script, and salloc's shell, have no step or a reserved one."""
        step = self.number("SLURM_STEP_ID")
        return self.scheduler == "slurm" and step is not None and step < 0xFFFFFFF0

    @property
    def lacks_gpu(self) -> bool:
        """Whether the job was given none. It may still see some, which belong to other jobs."""
        if self.env.get(VISIBLE) in ("10000", "NoDevFiles"):
            return True
        if self.scheduler == "htcondor":
            return (
                self.env.get("_CONDOR_AssignedGPUs", "10000") in ("", "10000")
                and VISIBLE not in self.env
            )
        # A step inherits the job's list even if it was given none of it.
        own = "SLURM_STEP_GPUS" if self.in_step else "SLURM_JOB_GPUS"
        signs = (own, "SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE", "GPU_DEVICE_ORDINAL")
        return self.scheduler == "slurm" and not any(self.env.get(name) for name in signs)

    @property
    def tasks_per_node(self) -> list[int]:
        """A step's `2(x3),1`, as [2, 2, 2, 1]."""
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", self.env.get("SLURM_STEP_TASKS_PER_NODE", "1"))
        return [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]

    @property
    def tasks_here(self) -> int:
        counts = self.tasks_per_node if self.in_step else [1]
        return counts[(self.number("SLURM_NODEID") or 0) % len(counts)]

    @property
    def hides_peers(self) -> bool:
        """Whether tasks of this node are bound to GPUs of their own, as by `--gpus-per-task`."""
        seen = len(self.env[VISIBLE].split(",")) if VISIBLE in self.env else None
        on_node = self.number("SLURM_GPUS_ON_NODE")
        return self.tasks_here > 1 and bool(seen and on_node and seen < on_node)

    @property
    def cpus(self) -> int | None:
        """This task's share of the processors. HTCondor sets OMP_NUM_THREADS itself."""
        on_node = self.number("SLURM_CPUS_ON_NODE")
        return self.number("SLURM_CPUS_PER_TASK") or (
            on_node and max(1, on_node // self.tasks_here)
        )

    def number(self, name: str) -> int | None:
        return int(text) if (text := self.env.get(name, "")).isdecimal() else None
