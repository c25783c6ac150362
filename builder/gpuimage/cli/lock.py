"""Resolve a recipe to exact files with their hashes, and save the lock beside it."""

from argparse import ArgumentParser, Namespace

from gpuimage import console
from gpuimage.cli import options, report
from gpuimage.sources import Sources
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    options.add_target(parser)
    parser.add_argument(
        "--update", action="store_true", help="drop the old pins, and take the newest"
    )
    options.add_json(parser)


def run(args: Namespace) -> None:
    project, site = options.project(args), sites.current(args.site)
    lock = project.lock(options.target(args, site), Sources.of(site), update=args.update)
    if args.json:
        console.print_json(report.of_lock(project.recipe.name, lock) | {"packages": lock.listing()})
        return
    total = console.size(sum(package.size for package in lock.conda + lock.pip))
    counts = f"{len(lock.conda)} conda and {len(lock.pip)} pip packages, {total} to download"
    print(f"{project.recipe.name}: {lock.stack.describe()}; {counts}")
    if not project.keeps_lock:
        console.say("no lock was saved: that takes a recipe file of your own, with no layer flags")
