"""`submit`: check an image against the GPUs that a job can land on, and queue the job."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Unpack, overload

from gpuimage import __version__
from gpuimage.api import launching, lookup, results
from gpuimage.api.boundary import public, refusing
from gpuimage.api.flags import LaunchFlags, QueueFlags, Text, Texts, require_known, text, texts
from gpuimage.api.results import GpuResult
from gpuimage.cluster import placement, schedulers, submission, sweep, tracking
from gpuimage.cluster.job import Job, Scheduler
from gpuimage.cluster.tracking import JobRecord
from gpuimage.fetch.sources import Sources
from gpuimage.host import console, files, paths, shell
from gpuimage.host.errors import Error, UsageError
from gpuimage.image.store import Image
from gpuimage.launch import binds, environment, image_binds, mpi
from gpuimage.launch.invocation import Invocation
from gpuimage.runtime import provision, tools
from gpuimage.spec import site as sites
from gpuimage.spec.names import name_from
from gpuimage.spec.site import SUBMIT_DEFAULTS, Site


class SubmitFlags(LaunchFlags, QueueFlags, total=False):
    gpus: str | int | None
    nodes: int | None
    tasks_per_node: int | None
    time: str | None
    cpus: int | None
    mem: str | None
    array: str | None
    each: Text | None
    job_name: str | None
    option: Texts
    scheduler: str | None
    clusters: str | None
    transfer: Texts
    wait: bool


@dataclass(frozen=True)
class DryRun:
    script: str
    gpus: tuple[GpuResult, ...]


@dataclass(frozen=True)
class SubmitResult:
    job: str
    log: Path
    """For an array, a pattern with `*`."""
    scheduler: str
    gpus: tuple[GpuResult, ...]
    """The verdict for each GPU type that the job can land on, as far as those are known."""
    _record: JobRecord = field(repr=False)
    _is_array: bool = field(repr=False)
    status: int | None = field(default=None, metadata=results.OPTIONAL)
    """The job's exit status, if `submit` waited for it."""

    @public
    def wait(self) -> int:
        """Wait for the job to end, and return its exit status: for an array, the highest."""
        if self.status is not None:
            return self.status
        scheduler, status = self._record.owner, None
        try:
            status = schedulers.finish(scheduler, self._record.submitted, is_array=self._is_array)
        except Error:  # the scheduler may have forgotten it
            if not tracking.states([self._record])[0].has_ended:
                raise
        (state,) = tracking.states([self._record])
        return max(status or 0, state.status or 0) or int(state.name == "cancelled")


@overload
def submit(
    argv: Texts, *, dry_run: Literal[False] = False, **flags: Unpack[SubmitFlags]
) -> SubmitResult: ...
@overload
def submit(argv: Texts, *, dry_run: Literal[True], **flags: Unpack[SubmitFlags]) -> DryRun: ...
@overload
def submit(
    argv: Texts, *, dry_run: bool, **flags: Unpack[SubmitFlags]
) -> SubmitResult | DryRun: ...
@public
def submit(
    argv: Texts, *, dry_run: bool = False, **flags: Unpack[SubmitFlags]
) -> SubmitResult | DryRun:
    """Submit a job that runs a program in an image. With `dry_run`, return only its script."""
    require_known(flags, SubmitFlags)
    program, site = launching.program(argv), sites.current(text(flags.get("site")))
    scheduler, site = destination(flags, site, dry_run=dry_run)
    images = lookup.choose(texts(flags.get("image")), site).current()
    private = {} if dry_run else launching.secret_values(texts(flags.get("env")))
    flags["env"] = [_without_value(option, private) for option in texts(flags.get("env"))]
    job = replace(_job(program, flags, images, site, scheduler), private=private)
    if scheduler.transfers_files and (flags.get("transfer") or site.shared_filesystem is False):
        job = _self_contained(job, program, flags, images)
    elif flags.get("transfer"):
        raise UsageError(
            "--transfer needs HTCondor", f"{scheduler.name}'s nodes share the working directory"
        )
    script = scheduler.script(job)
    gpus = results.gpus(dict.fromkeys(placement.best(images, kind) for kind in job.allowed))
    if dry_run:
        return DryRun(script, gpus)
    if not os.access(job.directory, os.W_OK):
        raise Error(f"the job cannot write its log in {job.directory}", "submit it from elsewhere")
    if job.transfer:
        with files.locked(job.transfer[0].parent / ".lock"):
            from gpuimage.transfer import bundle  # a bundle itself lacks what this imports

            if not bundle.is_complete(job.transfer[0]):
                bundle.write(images[0], job.transfer[0], site)
    elif tools.has_lost_files():  # the job could not fetch them
        provision.mend(Sources.of(site))
    record = submission.submit_tracked(scheduler, job, images)
    result = SubmitResult(
        record.id, Path(record.log), scheduler.name, gpus, record, bool(job.array)
    )
    return replace(result, status=result.wait()) if flags.get("wait") else result


@refusing()
def interactive(**flags: Unpack[SubmitFlags]) -> Invocation:
    """Return the scheduler's command that gets an allocation and starts a shell in the image."""
    scheduler, site = destination(flags, sites.current(text(flags.get("site"))))
    choice = lookup.choose(texts(flags.get("image")), site)
    choice.warn_if_stale()
    flags["env"] = [launching.PROMPT, *texts(flags.get("env"))]
    job = _job(list(launching.BASH), flags, choice.images, site, scheduler)
    submission.warn_of_secrets(job)
    argv = scheduler.interactive(job)
    return Invocation([shutil.which(argv[0]) or argv[0], *argv[1:]], os.environ)


def destination(
    flags: Mapping[str, object], site: Site, *, dry_run: bool = False
) -> tuple[Scheduler, Site]:
    """Return the scheduler that takes the job, and the site that describes its cluster."""
    scheduler = schedulers.find(text(flags.get("scheduler")) or site.scheduler, dry_run=dry_run)
    asked = text(flags.get("clusters")) or site.cluster
    if not asked and scheduler.name == "slurm":
        asked = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
    if asked not in (None, site.cluster, site.name) and not flags.get("site"):
        known = (sites.current(name) for name in sites.saved())
        unknown = site._replace(gpus=())  # this site's cards say nothing of that cluster's
        site = next((each for each in known if asked in (each.cluster, each.name)), unknown)
    return scheduler.on(asked), site


def settings(flags: Mapping[str, object]) -> dict[str, str]:
    """Return the `Job.settings` that these flags give."""
    return {key: value for key in SUBMIT_DEFAULTS if (value := text(flags.get(key)))}


def _job(
    program: list[str],
    flags: SubmitFlags,
    images: Sequence[Image],
    site: Site,
    scheduler: Scheduler,
) -> Job:
    if program[0].endswith((".py", ".jl")) and not os.path.isfile(program[0]):
        raise Error(f"there is no script {program[0]} in {Path.cwd()}", "check its path")
    nodes, tasks, _ = (_count(flags, key) for key in ("nodes", "tasks_per_node", "cpus"))
    launch, options = launching.launch_options(flags), texts(flags.get("option"))
    request = text(flags.get("gpus"))
    wanted, gpus = (
        (None, 0) if launch.cpu else placement.parse_gpus("1" if request is None else request)
    )
    library = mpi.library_of(images[0], os.environ | environment.requested(launch.env, {}))
    uses_mpi = library is not None and not mpi.is_incidental(images[0])
    one_for_each_gpu = (nodes or 1) > 1 and not _drives_a_whole_node(program, images, uses_mpi)
    command = [*shell.own_command(), "run", *submission.pinned(images, site)]
    command += image_binds.source_flags(images[0], launch.binds)
    command += (
        launching.site_flag(flags) + launching.repeated(flags) + launching.after_flags(program)
    )
    name = text(flags.get("job_name")) or name_from(
        program[1] if program[0] == "-m" else Path(program[0]).stem
    )
    defaults = submission.defaults(scheduler, site, placement.of_type(wanted, site) if gpus else [])
    array, file = text(flags.get("array")), text(flags.get("each"))
    each = sweep.read(Path(file)) if file else []
    needs = [image.manifest.needs for image in images if image.manifest]
    job = replace(
        submission.new_job(name, command, binds.working_directory(os.environ), site),
        gpus=gpus,
        needs=needs if len(needs) == len(images) else (),  # one without a manifest may fit any card
        nodes=nodes or 1,
        tasks_per_node=tasks or (max(gpus, 1) if one_for_each_gpu else 1),
        array=sweep.array(len(each), array) if each else array,
        each=each,
        settings=defaults | scheduler.settings_in_options(options) | settings(flags),
        options=[*site.scheduler_options, *options],
        inherited=[option for option in launch.env if "=" not in option],
    )
    if library and job.nodes * job.tasks_per_node > 1:
        job = replace(job, mpi=library.interface)
    if job.nodes > 1 and gpus:
        _warn_without_infiniband(images[0])
    if not gpus:
        return job
    job = placement.place(job, wanted, images, site)
    if launch.gpu_share:
        job = placement.share(job, launch.gpu_share, scheduler)
    return placement.confine(job, site)


def _drives_a_whole_node(program: Sequence[str], images: Sequence[Image], uses_mpi: bool) -> bool:
    """Tell whether one task uses all of a node's GPUs: torchrun, and TensorFlow's workers."""
    frameworks = {name for each in images if each.manifest for name in each.manifest.frameworks}
    is_torchrun = Path(program[0]).name == "torchrun" or "torch.distributed.run" in program
    return is_torchrun or (frameworks == {"tensorflow"} and not uses_mpi)


def _warn_without_infiniband(image: Image) -> None:
    if image.manifest and image.manifest.lock and "rdma-core" not in image.manifest.needs.packages:
        console.warn(
            f"{image.name} has no InfiniBand libraries, so its nodes will talk over TCP",
            "if the cluster has InfiniBand: gpuimage install --conda rdma-core",
        )


def _without_value(option: str, private: Mapping[str, str]) -> str:
    return name if (name := option.partition("=")[0]) in private else option


def _count(flags: Mapping[str, object], key: str) -> int | None:
    if (value := text(flags.get(key))) is not None and not (value.isdecimal() and int(value)):
        raise UsageError(f"--{key.replace('_', '-')} {value} is not a positive whole number")
    return None if value is None else int(value)


def _self_contained(
    job: Job, program: list[str], flags: SubmitFlags, images: Sequence[Image]
) -> Job:
    """Give the job a bundle and its own files, all at the top of its scratch directory."""
    if len(images) > 1:
        raise UsageError("a job that transfers its image has one --image", "choose one")
    directory = paths.home() / "bundles" / f"{images[0].identity[:16]}-{__version__}"
    sent = [Path(path).absolute() for path in texts(flags.get("transfer"))]
    if missing := [path for path in sent if not path.exists()]:
        raise Error(f"cannot transfer {missing[0]}: it does not exist", "check its path")
    if os.path.isfile(program[0]):
        sent.append(Path(program[0]).absolute())
        program = [f"./{sent[-1].name}", *program[1:]]
    arguments = launching.repeated(flags) + launching.after_flags(program)
    command = [f"./{directory.name}/gpuimage", "run", *arguments]
    return replace(job, command=command, env={}, transfer=list(dict.fromkeys([directory, *sent])))
