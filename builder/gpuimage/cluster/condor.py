"""HTCondor: its GPUs as the machines advertise them, and submit files."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from gpuimage import files, process, shell, templating
from gpuimage.cluster.job import UNTYPED, Job, Submitted, one_line
from gpuimage.compat import models
from gpuimage.compat.verdict import Gpu, Needs, judge
from gpuimage.compat.versions import major, numbers
from gpuimage.errors import Failure, UsageError
from gpuimage.spec.recipe import name_from
from gpuimage.spec.site import GpuType

_TIMEOUT = 120
_COMMANDS = {"account": "accounting_group", "cpus": "request_cpus", "mem": "request_memory"}


class Condor:
    name = "htcondor"

    def detect(self) -> tuple[str | None, list[GpuType]]:
        machines = json.loads(
            _ask("condor_status", "-json", "-constraint", "TotalGPUs > 0") or "[]"
        )
        return None, list(dict.fromkeys(kind for ad in machines for kind in gpu_types(ad)))

    def script(self, job: Job) -> str:
        return (
            self._submit_file(job) + "\n# " + self._wrapper(job).replace("\n", "\n# ").rstrip("# ")
        )

    def submit(self, job: Job) -> Submitted:
        folder = job.log_folder or job.folder
        files.write_text(folder / _stem(job, ".sh"), self._wrapper(job), executable=True)
        files.write_text(folder / _stem(job, ".sub"), self._submit_file(job))
        command = ["condor_submit", "-terse", _stem(job, ".sub")]
        number = process.run(command, "condor_submit", cwd=folder, timeout=_TIMEOUT).split(".")[0]
        return Submitted(number, folder / f"condor-{number}.{'*' if job.array else 0}.out")

    def is_queued(self, job_id: str) -> bool:
        """A held job waits for a person, so it counts as ended."""
        states = _ask("condor_q", job_id, "-autoformat", "JobStatus").split()
        return any(state in ("1", "2", "6", "7") for state in states)

    def status(self, job: Submitted) -> int:
        events = job.log.with_name(f"condor-{job.id}.log").read_text(errors="replace")
        if held := re.search(r"Job was held\.\s+(.*)", events):
            raise Failure(f"job {job.id} is held: {held[1]}", f"remove it: condor_rm {job.id}")
        endings = re.findall(r"ormal termination \((return value|signal) (\d+)\)", events)
        return max((int(n) + 128 * (how == "signal") for how, n in endings), default=1)

    def cancel(self, job_id: str) -> None:
        _ask("condor_rm", job_id)

    def _wrapper(self, job: Job) -> str:
        """The job's words stand in a script, where one way of quoting covers every character."""
        return templating.render(
            "job.sh.j2",
            {"quote": shell.quote},
            directives=[],
            folder=None if job.transfer else str(job.folder),
            env=job.env,
            command=shell.join(job.command),
        )

    def _submit_file(self, job: Job) -> str:
        if job.nodes > 1:
            raise UsageError("--nodes needs Slurm", "on HTCondor, ask for several GPUs of one node")
        for key in job.settings.keys() & {"partition", "qos"}:
            raise UsageError(f"HTCondor has no {key}", "pass the pool's own setting with --option")
        lines = {_COMMANDS[key]: job.settings[key] for key in _COMMANDS if key in job.settings}
        if time := job.settings.get("time"):
            lines["allowed_execute_duration"] = str(seconds(time))
        if job.gpus:
            lines["request_gpus"] = str(job.gpus)
            if wanted := " && ".join(_gpu_requirements(job)):
                lines["require_gpus"] = wanted
        lines["should_transfer_files"] = "YES" if job.transfer else "NO"
        if job.transfer:
            lines["transfer_input_files"] = ", ".join(map(_listed, job.transfer))
        return templating.render(
            "condor.sub.j2",
            {
                "text": lambda text: (
                    one_line(text, "a setting").replace("$", "$(DOLLAR)").rstrip("\\")
                )
            },
            name=job.name,
            wrapper=_stem(job, ".sh"),
            lines=lines,
            options=[one_line(option, "--option") for option in job.options],
            tasks=_tasks(job.array) if job.array else None,
        )


def gpu_types(machine: dict[str, object]) -> Iterator[GpuType]:
    """Newer versions nest one ad for each GPU; older ones have flat `CUDA0Capability` names."""
    nested = [ad for ad in machine.values() if isinstance(ad, dict) and "Capability" in ad]
    flat = [
        {
            key.removeprefix(prefix): value
            for key, value in machine.items()
            if key.startswith(prefix)
        }
        for prefix in (key[: -len("Capability")] for key in machine if key.endswith("Capability"))
    ]
    for ad in nested or flat:
        name = str(ad.get("DeviceName", UNTYPED))
        model, level = models.identify(name), ad.get("MaxSupportedVersion")
        if isinstance(capability := ad["Capability"], int | float):
            yield GpuType(
                gres=name_from(model.name if model else name).lower(),
                model=name,
                capability=f"{capability:.1f}",
                driver=f"{level // 1000}.{level % 1000 // 10}" if isinstance(level, int) else None,
            )


def seconds(time: str) -> int:
    """Slurm's spelling: `MINUTES`, `M:S`, `H:M:S`, or `DAYS-H[:M[:S]]`."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)):
        raise UsageError(f"'{time}' is not a time limit", "write it like 2:00:00 or 1-12")
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(
        n * unit for n, unit in zip(fields, units, strict=False)
    )


def _gpu_requirements(job: Job) -> Iterator[str]:
    if kind := job.gpu_type:
        pattern = re.sub(r"[^A-Za-z0-9]+", ".*", kind.model or kind.gres)
        yield f'regexp("{pattern}([^0-9]|\\\\Z)", DeviceName, "i")'
    if ranges := list(_capabilities(job.needs)):
        yield f"({' || '.join(ranges)})"
    if cuda := job.needs.cuda:  # from 11, any driver of the same major version will do
        minor = numbers(cuda)[1] if major(cuda) < 11 else 0
        yield f"MaxSupportedVersion >= {major(cuda) * 1000 + minor * 10}"


def _capabilities(needs: Needs) -> Iterator[str]:
    """The spans of compute capability that need no JIT."""
    every = [f"{tenths // 10}.{tenths % 10}" for tenths in range(30, 200)]
    for runs, span in groupby(every, lambda each: judge(needs, Gpu(each, each)).outcome == "runs"):
        if runs:
            first, *rest = span
            yield f"Capability >= {first} && Capability <= {(rest or [first])[-1]}"


def _tasks(array: str) -> str:
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", array):
        raise UsageError(f"'{array}' is not an array", "write it like 0-9 or 1,4,7")
    spans = (span.split("-") for span in array.split(","))
    return " ".join(str(n) for span in spans for n in range(int(span[0]), int(span[-1]) + 1))


def _listed(path: Path) -> str:
    if "," in str(path):
        raise Failure(f"HTCondor cannot transfer {path}", "it splits paths at commas: rename it")
    return str(path)


def _stem(job: Job, suffix: str) -> str:
    """Named after what it runs, so that a queued job's script is never overwritten by another's."""
    return f"condor-{files.fingerprint([job.command, job.env])[:8]}{suffix}"


def _ask(*command: str) -> str:
    return process.run(command, f"asking HTCondor ({command[0]})", timeout=_TIMEOUT)
