"""Check the image against the GPUs that the job can land on, write a batch script, and submit it."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuimage import bundle, console, paths, shell
from gpuimage.cli import batch, launching, options
from gpuimage.cluster import placement, schedulers, submission
from gpuimage.cluster.job import Job
from gpuimage.compat.verdict import Needs
from gpuimage.errors import Failure, UsageError
from gpuimage.image.store import Image
from gpuimage.launch import binds, environment
from gpuimage.launch.choice import choose
from gpuimage.spec import site as sites
from gpuimage.spec.site import SCHEDULERS, Site


def arguments(parser: ArgumentParser) -> None:
    launching.add_options(parser)
    add = parser.add_argument
    add("--gpus", default="1", metavar="[TYPE:]N", help="GPUs on each node (default: 1)")
    add("--nodes", type=_count, default=1, metavar="N")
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
    add("-J", "--job-name", metavar="NAME")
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
    choice = choose(args.image, site)
    if choice.stale:
        raise choice.stale
    job = _job(args, choice.images, site)
    if not args.cpu:
        job = placement.place(job, placement.parse_gpus(args.gpus)[0], choice.images, site)
    if args.gpu_share and not args.cpu:
        job = placement.share(job, args.gpu_share, site, scheduler.name)
    if scheduler.name == "htcondor" and (args.transfer or site.shared_filesystem is False):
        job = _self_contained(job, args, choice.images, site)
    if args.dry_run:
        print(scheduler.script(job), end="")
        return 0
    submitted = submission.submit(scheduler, job, choice.images)
    if args.json:
        console.print_json({"job": submitted.id, "log": str(submitted.log)})
    else:
        print(f"job {submitted.id}\nlog {submitted.log}", flush=True)
    if not args.wait:
        return 0
    schedulers.wait(scheduler, [submitted.id])
    if status := scheduler.status(submitted):
        console.say(
            f"the job ended with status {status}: gpuimage explain {shell.quote(str(submitted.log))}"
        )
    return status


def _job(args: Namespace, images: Sequence[Image], site: Site) -> Job:
    program = launching.program(args)
    if program[0].endswith((".py", ".jl")) and not os.path.isfile(program[0]):
        raise Failure(f"there is no script {program[0]} in {Path.cwd()}", "check its path")
    gpus = 0 if args.cpu else placement.parse_gpus(args.gpus)[1]
    spawns_its_own = Path(program[0]).name == "torchrun" or "torch.distributed.run" in program
    one_each = max(gpus, 1) if args.nodes > 1 and not spawns_its_own else 1
    chosen = (
        ["--site", os.path.abspath(args.site) if os.path.isfile(args.site) else args.site]
        if args.site
        else []
    )
    manifest = images[0].manifest if len(images) == 1 else None
    return Job(
        name=args.job_name or " ".join(Path(program[0]).stem.split()) or "job",
        command=[
            *shell.own_command(),
            "run",
            *submission.pinned(images),
            *chosen,
            *_run_words(args),
        ],
        folder=binds.working_folder(os.environ),
        gpus=gpus,
        needs=manifest.needs if manifest else Needs(),
        nodes=args.nodes,
        tasks_per_node=args.tasks_per_node or one_each,
        array=args.array,
        settings=dict(site.submit) | batch.settings(args),
        options=[*site.scheduler_options, *args.option],
        env=submission.own_variables(),
    )


def _run_words(args: Namespace) -> list[str]:
    environment.requested(args.env, {})  # a mistake is reported now, not after hours in the queue
    words = ["--cpu"] * args.cpu + ([f"--gpu-share={args.gpu_share}"] if args.gpu_share else [])
    words += [f"--bind={bind}" for bind in args.bind] + [f"--env={each}" for each in args.env]
    program = launching.program(args)
    return words + ["--"] * program[0].startswith("-") + program


def _self_contained(job: Job, args: Namespace, images: Sequence[Image], site: Site) -> Job:
    """The job gets a bundle and its own files, all at the top of its scratch folder."""
    if len(images) > 1:
        raise UsageError("a job that takes its image along has one --image", "choose one")
    folder = paths.home() / "bundles" / images[0].identity[:16]
    if not args.dry_run and not folder.exists():
        bundle.write(images[0], folder, site)
    words, program = _run_words(args), launching.program(args)
    sent = [Path(path).absolute() for path in args.transfer or ()]
    if os.path.isfile(program[0]):
        sent.append(Path(program[0]).absolute())
        words[-len(program)] = f"./{sent[-1].name}"
    command = [f"./{folder.name}/gpuimage", "run", *words]
    return replace(job, command=command, env={}, transfer=list(dict.fromkeys([folder, *sent])))


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)
