"""Print a definition file that the stock `apptainer build` or `docker build` takes."""

from argparse import ArgumentParser, Namespace

from gpuimage.cli import options
from gpuimage.render import definitions
from gpuimage.render.contents import Contents
from gpuimage.sources import Sources
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    options.add_target(parser)
    parser.add_argument(
        "--format", choices=definitions.FORMATS, default="apptainer", help="default: apptainer"
    )
    parser.add_argument(
        "--base", metavar="REF", help="the base image; it needs glibc and micromamba"
    )


def run(args: Namespace) -> None:
    project, site = options.project(args), sites.current(args.site)
    lock = project.lock(options.target(args, site), Sources.of(site))
    print(
        definitions.render(Contents(project.recipe, lock, project.folder), args.format, args.base),
        end="",
    )
