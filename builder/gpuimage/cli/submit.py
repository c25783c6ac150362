"""Check the image against the GPUs that a job can land on, write its script, and submit it."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuimage import __version__, bundle, console, paths, shell
from gpuimage.cli import batch, launching, options
from gpuimage.cluster import placement, sbatch, schedulers, submission
from gpuimage.cluster.job import Job, Scheduler
from gpuimage.compat.verdict import Needs
from gpuimage.errors import Failure, UsageError
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.launch import binds
from gpuimage.launch.choice import choose
from gpuimage.spec import recipe as recipes
from gpuimage.spec import site as sites
from gpuimage.spec.site import SCHEDULERS, Site


def arguments(parser: ArgumentParser) -> None:
    launching.add_options(parser)
    add = parser.add_argument
    add("--gpus", default="1", metavar="[TYPE:]N", help="GPUs on each node (default: 1)")
    add("--nodes", type=_count, default=1, metavar="N", help="default: 1")
    add(
        "--tasks-per-node",
        type=_count,
        metavar="N",
        help="default: 1, or with --nodes one for each GPU unless the program is torchrun",
    )
    add("-t", "--time", help="the time limit, such as 2:00:00")
    add("-c", "--cpus", type=_count, metavar="N", help="for each task")
    add("--mem", help="memory on each node, such as 32G")
    batch.add_queue(parser)
    add("--array", metavar="INDICES", help="such as 0-9")
    add("-J", "--job-name", metavar="NAME", help="default: the program's")
    add(
        "--option",
        action="append",
        default=[],
        help="the scheduler's own: --option=--mail-type=END",
    )
    add("--scheduler", choices=SCHEDULERS, help="default: the site's, else this machine's")
    add(
        "--transfer",
        action="append",
        metavar="PATH",
        help="HTCondor with no shared filesystem: send this along with the script and the image",
    )
    add("--dry-run", action="store_true", help="print the script, and submit nothing")
    add("--wait", action="store_true", help="wait for the job, and exit with its status")
    options.add_json(parser)
    launching.add_program(parser)


def run(args: Namespace) -> int:
    site = sites.current(args.site)
    scheduler = schedulers.find(args.scheduler or site.scheduler, dry_run=args.dry_run)
    images = _current_images(args, site)
    job = _job(args, images, site, scheduler)
    if scheduler.name == "htcondor" and (args.transfer or site.shared_filesystem is False):
        job = _self_contained(job, args, images, site)
    elif args.transfer:
        raise UsageError("--transfer needs HTCondor", "Slurm's nodes share the working folder")
    script = scheduler.script(job)
    if args.dry_run:
        if args.json:
            console.print_json({"script": script})
        else:
            print(script, end="")
        return 0
    if not os.access(job.folder, os.W_OK):
        raise Failure(f"the job cannot write its log in {job.folder}", "submit it from elsewhere")
    if job.transfer and not job.transfer[0].exists():
        bundle.write(images[0], job.transfer[0], site)
    submitted = submission.submit(scheduler, job, images)
    if args.json:
        console.print_json({"job": submitted.id, "log": str(submitted.log)})
    else:
        print(console.printable(f"job {submitted.id}\nlog {submitted.log}"))
    sys.stdout.flush()
    if args.wait and (status := schedulers.finish(scheduler, submitted, is_array=bool(job.array))):
        console.say(f"job {submitted.id} ended with status {status}; try `gpuimage explain LOG`")
        return status
    return 0


def _current_images(args: Namespace, site: Site) -> Sequence[Image]:
    """An image that is older than its recipe has to be asked for by its digest or its file."""
    choice, own = choose(args.image, site), store.own()
    if choice.stale:
        raise choice.stale
    for name in args.image:
        sha256 = own.follow("names", name) if recipes.NAME.fullmatch(name) else None
        sources = [p for p, built in own.projects().items() if built == sha256 and _is_recipe(p)]
        if sources and all(_has_changed(path) for path in sources):
            raise Failure(
                f"{sources[0]} has changed since {name} was built",
                f"rebuild it, or ask for the old image with --image {sha256}",
            )
    return choice.images


def _is_recipe(path: Path) -> bool:
    return path.suffix == ".toml"  # the store records module files among its projects too


def _has_changed(recipe: Path) -> bool:
    last = store.own().project_build(recipe)
    return last is not None and last.recipe != recipes.load(recipe).digest


def _job(args: Namespace, images: Sequence[Image], site: Site, scheduler: Scheduler) -> Job:
    program = launching.program(args)
    if program[0].endswith((".py", ".jl")) and not os.path.isfile(program[0]):
        raise Failure(f"there is no script {program[0]} in {Path.cwd()}", "check its path")
    wanted, gpus = (None, 0) if args.cpu else placement.parse_gpus(args.gpus)
    spawns_its_own = Path(program[0]).name == "torchrun" or "torch.distributed.run" in program
    one_each = max(gpus, 1) if args.nodes > 1 and not spawns_its_own else 1
    command = [*shell.own_command(), "run", *submission.pinned(images, site)]
    command += batch.site_flag(args) + _run_words(args)
    name = args.job_name or recipes.name_from(Path(program[0]).stem)
    standing = submission.defaults(scheduler, site, placement.of_type(wanted, site) if gpus else [])
    job = replace(
        submission.new_job(name, command, binds.working_folder(os.environ), site),
        gpus=gpus,
        needs=[image.manifest.needs if image.manifest else Needs() for image in images],
        nodes=args.nodes,
        tasks_per_node=args.tasks_per_node or one_each,
        array=args.array,
        settings=standing | sbatch.settings_in_options(args.option) | batch.settings(args),
        options=[*site.scheduler_options, *args.option],
        inherited=[each for each in args.env if "=" not in each],
    )
    if not gpus:
        return job
    job = placement.place(job, wanted, images, site)
    if args.gpu_share:
        job = placement.share(job, args.gpu_share, scheduler.name)
    return placement.confine(job, site)


def _run_words(args: Namespace) -> list[str]:
    program = launching.program(args)
    return batch.launch_flags(args) + ["--"] * program[0].startswith("-") + program


def _self_contained(job: Job, args: Namespace, images: Sequence[Image], site: Site) -> Job:
    """The job gets a bundle and its own files, all at the top of its scratch folder."""
    if len(images) > 1:
        raise UsageError("a job that takes its image along has one --image", "choose one")
    folder = paths.home() / "bundles" / f"{images[0].identity[:16]}-{__version__}"
    words, program = _run_words(args), launching.program(args)
    sent = [Path(path).absolute() for path in args.transfer or ()]
    if missing := [path for path in sent if not path.exists()]:
        raise Failure(f"cannot send {missing[0]} along: it does not exist", "check its path")
    if os.path.isfile(program[0]):
        sent.append(Path(program[0]).absolute())
        words[-len(program)] = f"./{sent[-1].name}"
    command = [f"./{folder.name}/gpuimage", "run", *words]
    return replace(job, command=command, env={}, transfer=list(dict.fromkeys([folder, *sent])))


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)
