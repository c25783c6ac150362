"""A job as sbatch's options, and as a batch script."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpuimage import paths, shell, templating
from gpuimage.cluster.job import Job, one_line
from gpuimage.errors import UsageError
from gpuimage.spec.site import GpuType

Options = dict[str, str | None]
"""Flags, such as `--time`, and their values."""

_SETTINGS = {
    "partition": "--partition",
    "account": "--account",
    "qos": "--qos",
    "time": "--time",
    "cpus": "--cpus-per-task",
    "mem": "--mem",
}
_VARIABLES = {
    "partition": "SBATCH_PARTITION",
    "account": "SBATCH_ACCOUNT",
    "qos": "SBATCH_QOS",
    "time": "SBATCH_TIMELIMIT",
    "mem": "SBATCH_MEM_PER_NODE",
}
_LONG = {
    **{"-p": "--partition", "-A": "--account", "-q": "--qos", "-t": "--time"},
    **{"-c": "--cpus-per-task", "-C": "--constraint", "-x": "--exclude", "-o": "--output"},
    **{"-G": "--gpus", "-N": "--nodes", "-a": "--array"},
}
_JOINED_BY = {"--gres": ",", "--exclude": ",", "--constraint": "&"}
_OWN_FLAG = {  # these would change the job behind the check's back
    **dict.fromkeys(("--gpus", "--gpus-per-node", "--gpus-per-task"), "--gpus"),
    **{"--nodes": "--nodes", "--ntasks-per-node": "--tasks-per-node", "--array": "--array"},
}


def settings_in_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {key: env[name] for key, name in _VARIABLES.items() if env.get(name)}


def settings_in_options(texts: Iterable[str]) -> dict[str, str]:
    given = dict(_parsed(text) for text in texts if text.startswith("-"))
    return {key: value for key, flag in _SETTINGS.items() if (value := given.get(flag))}


def options(job: Job, kind: GpuType | None, excluded: str | None) -> Options:
    """The job's options, asking for one `kind` of GPU or keeping off the `excluded` nodes."""
    log = "slurm-%A_%a.out" if job.array else "slurm-%j.out"
    own = {
        "--job-name": job.name,
        "--output": f"{str(_log_folder(job)).replace('%', '%%')}/{log}",
        "--gres": _gres(job, kind),
        "--constraint": kind and kind.constraint,
        "--exclude": excluded,
        "--nodes": str(job.nodes),
        "--ntasks-per-node": str(job.tasks_per_node),
        "--array": job.array,
    }
    found: Options = {flag: value for flag, value in own.items() if value}
    for flag, value in map(_parsed, job.options):
        asks_for_gpus = flag == "--gres" and re.search(r"(^|,)(gpu|shard)\b", value or "")
        if instead := "--gpus" if asks_for_gpus else _OWN_FLAG.get(flag):
            raise UsageError(f"gpuimage sets {flag} itself", f"use its own {instead}")
        if value and flag in _JOINED_BY and flag in found:
            grouped = f"({value})" if "|" in value and "[" not in value else value
            value = f"{found[flag]}{_JOINED_BY[flag]}{grouped}"
        found[flag] = value
    return found | {_SETTINGS[key]: value for key, value in job.settings.items()}


def words(given: Options) -> Iterator[str]:
    for flag, value in given.items():
        yield flag if value is None else _with_value(flag, value)


def script(job: Job, given: Options) -> str:
    start = []
    if job.nodes * job.tasks_per_node > 1:
        # Slurm 22.05 and 23.02 do not pass the job's CPUs on to srun.
        cpus = [f"--cpus-per-task={job.settings['cpus']}"] if "cpus" in job.settings else []
        start = ["srun", "--kill-on-bad-exit", "--export=ALL", *cpus]
    quoted = {flag: value and _quote(value, flag) for flag, value in given.items()}
    return templating.render(
        "job.sh.j2",
        {"quote": shell.quote},
        directives=[f"#SBATCH {word}" for word in words(quoted)],
        folder=str(job.folder),
        env=job.env,
        command=shell.join([*start, *job.command]),
    )


def log_path(job: Job, given: Options, number: str) -> Path:
    """The file that `--output` names. What differs between tasks becomes `*`."""
    pattern = given["--output"] or ""
    known = {"%": "%", "A": number, "x": given["--job-name"] or ""}
    known |= {} if job.array else {"j": number}
    return job.folder / re.sub(r"%(\d*.)", lambda found: known.get(found[1], "*"), pattern)


def _gres(job: Job, kind: GpuType | None) -> str | None:
    """Per node, not per task: each task then sees its peers, as NCCL needs."""
    if not job.gpus or job.whole_nodes:
        return None
    typed = f":{kind.gres}" if kind and kind.is_typed else ""
    return f"shard{typed}:{job.shards}" if job.shards else f"gpu{typed}:{job.gpus}"


def _parsed(text: str) -> tuple[str, str | None]:
    """`--flag`, `--flag=VALUE`, `--flag VALUE`, `-f VALUE` or `-fVALUE`."""
    form = r"(--\w[\w-]*)(?:(?:=| +)(.+))?|(-[A-Za-z]) *(.+)?"
    if not (match := re.fullmatch(form, one_line(text, "an option").strip())):
        raise UsageError(f"'{text}' is not an sbatch option", "write it like --mail-type=END")
    flag = match[1] or match[3]
    return _LONG.get(flag, flag), match[2] or match[4]


def _with_value(flag: str, value: str) -> str:
    return f"{flag}={value}" if flag.startswith("--") else flag + value


def _quote(value: str, flag: str) -> str:
    """sbatch splits a directive at spaces, ends it at `#`, and takes a backslash as an escape."""
    if re.fullmatch(r"[\w@%+=:,./&|\[\]-]+", one_line(value, flag), re.ASCII):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _log_folder(job: Job) -> Path:
    """A backslash in the path would turn off `%j`, and a line break would end the directive."""
    usable = str(job.folder).isprintable() and "\\" not in str(job.folder)
    return job.folder if usable else paths.home()
