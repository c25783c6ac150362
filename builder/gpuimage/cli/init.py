"""Write a commented gpuimage.toml in this folder, from flags or from a project's dependency file.
It needs no network."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuimage import console, files
from gpuimage.cli import options, report
from gpuimage.errors import Failure
from gpuimage.importers import advice, formats, text, translate, writing
from gpuimage.importers.draft import Draft
from gpuimage.spec.recipe import FILE_NAME


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="source",
        type=Path,
        metavar="FILE",
        help="environment.yml, a conda listing, requirements.txt, pyproject.toml, a Dockerfile or "
        "an Apptainer definition",
    )
    parser.add_argument("--force", action="store_true", help=f"replace an existing {FILE_NAME}")
    options.add_layers(parser, "These go into the recipe, and outrank the file.")
    options.add_json(parser)


def run(args: Namespace) -> None:
    path = Path.cwd() / FILE_NAME
    if os.path.lexists(path) and not args.force:
        raise Failure(f"{path} exists already", "--force replaces it; `gpuimage add` adds to it")
    draft = formats.read(args.source, path.parent) if args.source else Draft(path.parent)
    recipe = options.with_layers(translate.to_recipe(draft, args.python), args)
    advice.judge(draft, recipe)
    if args.source:
        recipe = advice.dated(draft, recipe)
    notes = list(dict.fromkeys(draft.notes))
    files.write_text(path, writing.commented(recipe, notes))
    if args.json:
        request = advice.request_of(recipe)
        frameworks = {name: text.pinned(each) for name, each in request.frameworks.items()}
        layers = report.layers(recipe.name, frameworks, recipe.python, request.cuda, recipe.cudnn)
        console.print_json(layers | {"notes": list(map(str, notes))})
    else:
        console.say("\n".join([*writing.grouped(notes), "look it over, then: gpuimage build"]))
        print(path)
