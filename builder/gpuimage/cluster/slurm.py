"""Slurm: its GPUs as `sinfo` lists them, and batch scripts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuimage import paths, process, shell, templating
from gpuimage.cluster.job import UNTYPED, Job, Submitted, one_line
from gpuimage.compat import models
from gpuimage.errors import Failure
from gpuimage.spec.site import GpuType

_FLAGS = {"cpus": "cpus-per-task"}
_TIMEOUT = 120


class Offer(NamedTuple):
    node: str
    kind: GpuType


class Slurm:
    name = "slurm"

    def detect(self) -> tuple[str | None, list[GpuType]]:
        config = _ask("scontrol", "show", "config")
        cluster = re.search(r"^ClusterName\s*=\s*(\S+)", config, re.MULTILINE)
        partitions: dict[GpuType, list[str]] = defaultdict(list)
        for _, kind in offers(_nodes()):
            partitions[replace(kind, partitions=())] += kind.partitions
        kinds = [replace(k, partitions=tuple(dict.fromkeys(p))) for k, p in partitions.items()]
        return cluster[1] if cluster else None, kinds

    def script(self, job: Job) -> str:
        start = []
        if job.nodes * job.tasks_per_node > 1:
            # Slurm 22.05 and 23.02 do not pass the job's CPUs on to srun.
            cpus = [f"--cpus-per-task={job.settings['cpus']}"] if "cpus" in job.settings else []
            start = ["srun", "--kill-on-bad-exit", *cpus]
        return templating.render(
            "job.sh.j2",
            {"quote": shell.quote},
            directives=[f"#SBATCH {directive}" for directive in _directives(job)],
            folder=str(job.folder),
            env=job.env,
            command=shell.join([*start, *job.command]),
        )

    def submit(self, job: Job) -> Submitted:
        _log_folder(job).mkdir(parents=True, exist_ok=True)
        answer = process.run(
            ["sbatch", "--parsable"], "sbatch", stdin=self.script(job), timeout=_TIMEOUT
        )
        if not (number := re.search(r"^[0-9]+", answer, re.MULTILINE)):
            raise Failure(
                f"sbatch gave no job id: {answer.strip()}", "look for the job with squeue"
            )
        return Submitted(number[0], _log_folder(job) / _log_name(job, number[0], "*"))

    def is_queued(self, job_id: str) -> bool:
        try:
            return bool(_ask("squeue", "--noheader", "--format=%i", f"--jobs={job_id}").strip())
        except process.ProgramFailed as error:
            if "Invalid job id" in error.output:
                return False
            raise

    def status(self, job: Submitted) -> int:
        shown = _ask("scontrol", "--oneliner", "show", "job", job.id)
        statuses = [
            128 + int(signal) if int(signal) else int(code) or int(state != "COMPLETED")
            for state, code, signal in re.findall(r" JobState=(\w+).*? ExitCode=(\d+):(\d+)", shown)
        ]
        return max(statuses, default=1)

    def cancel(self, job_id: str) -> None:
        _ask("scancel", "--quiet", job_id)


def offers(listing: str) -> Iterator[Offer]:
    """Each GPU type of each node in each partition, from lines of `node|partition|gres|features`."""
    for line in listing.splitlines():
        node, partition, gres, features = (field.strip() for field in line.split("|", 3))
        cards, shards = _counts(gres, "gpu"), _counts(gres, "shard")
        for name, count in cards.items():
            model, constraint = models.identify(name), None
            if model is None and len({each for each in cards if not _is_mig(each)}) <= 1:
                model, constraint = _model_from_labels(features.split(","), partition.rstrip("*"))
            shared = shards.get(name) or (shards.get(UNTYPED, 0) * count // sum(cards.values()))
            kind = GpuType(
                gres=name,
                model=model and model.name,
                capability=model and model.capability,
                partitions=(partition.rstrip("*"),),
                constraint=constraint,
                shards=shared // count or None,
            )
            yield Offer(node, kind)


def _counts(gres: str, resource: str) -> dict[str, int]:
    """`gpu:a40:2(S:0,1),gpu:8` as {a40: 2, gpu: 8}."""
    counts: dict[str, int] = defaultdict(int)
    for item in re.sub(r"\([^)]*\)", "", gres).split(","):
        name, *rest = (word for word in item.split(":") if word != "no_consume")
        count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
        if name == resource and count:
            counts[rest[0] if rest else UNTYPED] += count
    return counts


def _is_mig(name: str) -> bool:
    return re.search(r"\dg\.\d+gb", name) is not None


def _model_from_labels(
    features: list[str], partition: str
) -> tuple[models.Model | None, str | None]:
    """The model that a node's features name, with that feature; else the one in its partition's name."""
    named = {feature: model for feature in features if (model := models.identify(feature))}
    if len({model.capability for model in named.values()}) == 1:
        feature = min(named, key=len)
        return named[feature], feature
    return (None, None) if named else (models.identify(partition), None)


def _directives(job: Job) -> Iterator[str]:
    kind = job.gpu_type
    values = {"job-name": job.name}
    values["output"] = str(_log_folder(job)).replace("%", "%%") + "/"
    values["output"] += _log_name(job, "%A" if job.array else "%j", "%a")
    if job.gpus:  # per node, not per task: each task then sees its peers, as NCCL needs
        typed = f":{kind.gres}" if kind and kind.gres != UNTYPED else ""
        values["gres"] = f"shard{typed}:{job.shards}" if job.shards else f"gpu{typed}:{job.gpus}"
    if kind and kind.constraint:
        values["constraint"] = kind.constraint
    if kind and kind.partitions and "partition" not in job.settings:
        values["partition"] = kind.partitions[0]
    if job.avoid and (nodes := _nodes_with(job)):
        values["exclude"] = ",".join(nodes)
    values |= {"nodes": str(job.nodes), "ntasks-per-node": str(job.tasks_per_node)}
    values |= {"array": job.array} if job.array else {}
    values |= {_FLAGS.get(key, key): value for key, value in job.settings.items()}
    yield from (f"--{flag}={_quote(value, flag)}" for flag, value in values.items())
    for option in job.options:
        flag, separator, value = re.split(r"([= ]|$)", option.strip(), maxsplit=1)
        if not re.fullmatch(r"--?[\w-]+", flag):
            raise Failure(f"'{option}' is not an sbatch option", "write it like --mail-type=END")
        joint = "=" if flag.startswith("--") else " "
        yield flag + (joint + _quote(value, flag) if separator else "")


def _nodes_with(job: Job) -> list[str]:
    avoided = {(kind.gres, kind.constraint) for kind in job.avoid}
    found = (node for node, kind in offers(_nodes()) if (kind.gres, kind.constraint) in avoided)
    return list(dict.fromkeys(found))


def _quote(value: str, flag: str) -> str:
    """sbatch splits a directive at spaces, ends it at `#`, and takes a backslash as an escape."""
    if re.fullmatch(r"[\w@%+=:,./&|\[\]-]+", one_line(value, flag)):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _log_folder(job: Job) -> Path:
    """A backslash in the path would turn off `%j`, and a line break would end the directive."""
    folder = job.log_folder or job.folder
    return paths.home() / "logs" if re.search(r"[\\\x00-\x1f]", str(folder)) else folder


def _log_name(job: Job, number: str, task: str) -> str:
    return f"slurm-{number}_{task}.out" if job.array else f"slurm-{number}.out"


def _nodes() -> str:
    return _ask("sinfo", "--noheader", "--Node", "--format=%N|%P|%G|%f")


def _ask(*command: str) -> str:
    return process.run(command, f"asking Slurm ({command[0]})", timeout=_TIMEOUT)
