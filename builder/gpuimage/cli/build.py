"""Build an image, verify it without a GPU, and put it in the store."""

import shutil
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from gpuimage import console, files
from gpuimage.build import pipeline
from gpuimage.cli import options, report
from gpuimage.compat.verdict import Gpu, judge
from gpuimage.engines import choice
from gpuimage.engines.client import PREFIXES, Engine
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image, ProjectBuild
from gpuimage.project import Project, shipped_alternative
from gpuimage.render.contents import Contents
from gpuimage.sources import Sources
from gpuimage.spec import lock as locks
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    options.add_target(parser)
    add = parser.add_argument
    add(
        "--builder",
        choices=choice.BUILDERS,
        help="default: direct, unless the recipe has `base`, `apt` or `steps`",
    )
    add("--base", metavar="REF", help="the image that an engine starts from")
    add("-o", "--output", type=Path, metavar="FILE", help="also copy the image to this file")
    add(
        "--compression",
        choices=("gzip", "zstd"),
        default="gzip",
        help="SingularityCE, Apptainer before 1.4 and EL8 kernels refuse zstd (default: gzip)",
    )
    add("--offline", action="store_true", help="use only what is in the cache")
    add("--force", action="store_true", help="build it even if the store has it")
    options.add_json(parser)


def run(args: Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    project, site = options.project(args), sites.current(args.site)
    gpus, origin = options.target(args, site), Sources.of(site, offline=args.offline)
    if args.output and (args.output.is_dir() or not args.output.absolute().parent.is_dir()):
        raise Failure(
            f"cannot write the image to {args.output}", "name a file in a folder that exists"
        )
    builder = choice.choose(args.builder, args.base, project.recipe, project.folder, site)
    lock = project.lock(gpus, origin)
    contents = Contents(project.recipe, lock, project.folder)
    image = pipeline.build(
        contents, builder, site, origin, compression=args.compression, force=args.force
    )
    _remember(project, image)
    if args.output:
        with files.replacing(args.output) as draft:
            shutil.copyfile(image.path, draft)
    _judge(image, lock, gpus)
    console.say(f"{image.name}: {lock.stack.describe()}; {console.size(image.path.stat().st_size)}")
    reference = builder.engine and _in_engine(builder.engine, image.name)
    if args.json:
        place = {"path": str(image.path), "sha256": image.sha256}
        place |= {"builder": builder.name} | ({"reference": reference} if reference else {})
        console.print_json(report.of_lock(image.name, lock) | place)
    else:
        print(args.output or image.path)


def _in_engine(engine: Engine, name: str) -> str:
    from gpuimage.render.definitions import tag_for

    reference = PREFIXES[engine.name] + tag_for(name)
    console.say(f"{engine} has it too: gpuimage run --image {reference} PROGRAM")
    return reference


def _remember(project: Project, image: Image) -> None:
    """So that `run` in the project's folder finds this image, and knows when it is out of date."""
    if project.path and project.written and project.is_own and project.written.name == image.name:
        build = ProjectBuild(image.sha256, project.written.digest, locks.file_hash(project.path))
        store.own().record_project(project.path, build)


def _judge(image: Image, lock: locks.Lock, gpus: Sequence[Gpu]) -> None:
    """By the real binaries this time, and not by the tables."""
    verdicts = [judge(image.manifest.needs, gpu) for gpu in gpus if image.manifest]
    if verdicts:
        console.say(report.verdict_table(verdicts))
    failing = [verdict for verdict in verdicts if verdict.fails]
    if failing and len(failing) == len(verdicts):
        raise Failure(
            f"{failing[0].sentence(image.name)}", "it is stored, but serves none of these GPUs"
        )
    for verdict in failing:
        last = verdict is failing[-1]
        console.warn(
            verdict.sentence(image.name), shipped_alternative(lock, gpus) if last else None
        )
