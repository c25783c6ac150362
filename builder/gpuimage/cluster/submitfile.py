"""A job as an HTCondor submit file, and the script that it starts."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from gpuimage import files, shell, templating
from gpuimage.cluster.job import Job, one_line
from gpuimage.compat.verdict import Gpu, Needs, judge
from gpuimage.compat.versions import major, numbers
from gpuimage.errors import Failure, UsageError

_COMMANDS = {"account": "accounting_group", "cpus": "request_cpus", "mem": "request_memory"}
_CAPABILITIES = [f"{tenths // 10}.{tenths % 10}" for tenths in range(30, 200)]


def stem(job: Job) -> str:
    """Named after what it runs, so that a queued job's script is never overwritten by another's."""
    return f"condor-{files.fingerprint(wrapper(job))[:8]}"


def wrapper(job: Job) -> str:
    """The job's words stand in a script, where one way of quoting covers every character."""
    return templating.render(
        "job.sh.j2",
        {"quote": shell.quote},
        directives=[],
        folder=None if job.transfer else str(job.folder),
        env=job.env,
        command=shell.join(job.command),
    )


def render(job: Job) -> str:
    if job.nodes * job.tasks_per_node > 1:
        raise UsageError("several tasks need Slurm", "on HTCondor, start them with torchrun")
    for key in job.settings.keys() & {"partition", "qos"}:
        raise UsageError(f"HTCondor has no {key}", "pass the pool's own setting with --option")
    for option in job.options:
        if not re.match(r"\s*\+?[\w.]+\s*=.*[^\\\s]\s*$", one_line(option, "an option")):
            raise UsageError(f"'{option}' is not a submit command", "write it like 'priority = 5'")
    return templating.render(
        "condor.sub.j2",
        {"text": _text},
        name=job.name,
        wrapper=f"{stem(job)}.sh",
        commands={key: value for key, value in _commands(job).items() if value},
        options=job.options,
        tasks=_tasks(job.array) if job.array else None,
    )


def _commands(job: Job) -> dict[str, str | None]:
    time = job.settings.get("time")
    return {command: job.settings.get(key) for key, command in _COMMANDS.items()} | {
        "allowed_execute_duration": time and str(_seconds(time)),
        "request_gpus": str(job.gpus) if job.gpus else None,
        "require_gpus": " && ".join(_gpu_requirements(job)) if job.gpus else None,
        "getenv": ", ".join(job.inherited),
        "should_transfer_files": "YES" if job.transfer else "NO",
        "transfer_input_files": ", ".join(map(_listed, job.transfer)),
    }


def _gpu_requirements(job: Job) -> Iterator[str]:
    if job.typed:
        names = (re.findall(r"[A-Za-z0-9]+", kind.model or kind.gres) for kind in job.allowed)
        pattern = "|".join(dict.fromkeys(map(".*".join, names)))
        yield f'regexp("(?<![a-z0-9])({pattern})(?![a-z0-9])", DeviceName, "i")'
    if job.needs and all(each := [" && ".join(_met_by(needs)) for needs in job.needs]):
        yield each[0] if len(each) == 1 else f"({' || '.join(each)})"


def _met_by(needs: Needs) -> Iterator[str]:
    """The cards and drivers on which an image does not fail. A pool need not tell its drivers."""
    fails = groupby(_CAPABILITIES, lambda each: judge(needs, Gpu(each, each)).fails)
    spans = [list(span) for failing, span in fails if not failing]
    if spans != [_CAPABILITIES]:
        yield f"({' || '.join(map(_within, spans)) or 'false'})"
    if cuda := needs.cuda:  # from 11, any driver of the same major version will do
        level = major(cuda) * 1000 + (numbers(cuda)[1] * 10 if major(cuda) < 11 else 0)
        yield f"(isUndefined(MaxSupportedVersion) || MaxSupportedVersion >= {level})"


def _within(span: list[str]) -> str:
    upper = f" && Capability <= {span[-1]}" if span[-1] != _CAPABILITIES[-1] else ""
    return f"Capability >= {span[0]}{upper}"


def _seconds(time: str) -> int:
    """Slurm's spelling: `MINUTES`, `M:S`, `H:M:S`, or `DAYS-H[:M[:S]]`."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)):
        raise UsageError(f"'{time}' is not a time limit", "write it like 2:00:00 or 1-12")
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    days = int(match[1] or 0)
    return days * 86400 + sum(n * unit for n, unit in zip(fields, units, strict=False))


def _tasks(array: str) -> str:
    spans = [re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", span) for span in array.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else () for span in spans]
    if not all(ranges):
        raise UsageError(f"'{array}' is not an array", "write it like 0-9 or 1,4,7")
    return " ".join(str(n) for each in ranges for n in each)


def _listed(path: Path) -> str:
    if "," in str(path) or str(path).endswith(" "):
        raise Failure(f"HTCondor cannot transfer {str(path)!r}", "give it a plainer name")
    return str(path)


def _text(value: str) -> str:
    """`$` starts a macro. Nothing escapes `$$`, or a last backslash, which continues the line."""
    if "$$" in one_line(value, "a setting") or value.rstrip().endswith("\\"):
        raise UsageError(f"HTCondor would misread {value}", "leave out `$$`, and a last backslash")
    return value.replace("$", "$(DOLLAR)")
