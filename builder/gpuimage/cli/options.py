"""The options that several commands share: a recipe with its layers, and a target."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from gpuimage.compat import models, versions
from gpuimage.compat.verdict import Gpu
from gpuimage.errors import Failure, UsageError, choices
from gpuimage.project import Project
from gpuimage.spec import recipe as recipes
from gpuimage.spec.recipe import Recipe
from gpuimage.spec.site import Site


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        nargs="?",
        metavar="RECIPE",
        help="a shipped recipe's name, or a file (default: the nearest gpuimage.toml)",
    )
    add_layers(parser, "These change the recipe for this command alone.")


def add_layers(parser: ArgumentParser, description: str) -> None:
    add = parser.add_argument_group("layers", description).add_argument
    add(
        "--framework",
        metavar="NAME[==VERSION]",
        help="tensorflow, torch, jax, cupy or flux",
        action="append",
        default=[],
    )
    add("--cuda", metavar="VERSION", help="12.8, or 12")
    add("--cudnn", metavar="VERSION", help="9.10, or 9")
    add("--python", metavar="VERSION", help="3.12")
    add("--pip", action="append", default=[], metavar="SPEC", help="a package from PyPI")
    add("--conda", action="append", default=[], metavar="SPEC", help="a package from conda-forge")
    add("--as-of", metavar="DATE", help="take unpinned packages as they were on this day")
    add("--name", help="the image's name")


def add_target(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("target", "The GPUs to aim at (default: the default site's).")
    group.add_argument("--site", metavar="NAME|FILE", help="see `gpuimage site`")
    group.add_argument("--gpu", action="append", default=[], metavar="MODEL", help="a40, or 8.6")
    group.add_argument("--driver", metavar="VERSION", help="535.104, or the CUDA level: 12.2")


def project(args: Namespace) -> Project:
    path = recipes.locate(args.recipe) if args.recipe else recipes.nearest()
    if path:
        written = recipes.load(path)
        return Project(with_layers(written, args), path, written)
    if not (args.framework or args.cuda or args.python or args.pip or args.conda):
        raise Failure(
            f"there is no {recipes.FILE_NAME} in {Path.cwd()} or above it",
            f"name a recipe ({', '.join(recipes.shipped())}), or give --framework",
        )
    name = "-".join(map(_framework_name, args.framework)) or ("cuda" if args.cuda else "python")
    return Project(with_layers(Recipe(name), args))


def with_layers(recipe: Recipe, args: Namespace) -> Recipe:
    """A flag replaces the recipe's entry for the same framework or package, and adds others."""
    if args.framework or args.pip or args.conda:
        from gpuimage.resolve.request import conda_name, pip_name

        recipe = replace(
            recipe,
            frameworks=merged(recipe.frameworks, args.framework, _framework_name),
            pip=merged(recipe.pip, args.pip, pip_name),
            conda=merged(recipe.conda, args.conda, conda_name),
        )
    given = {key: getattr(args, key) for key in ("name", "python", "cuda", "cudnn", "as_of")}
    return replace(recipe, **{key: value for key, value in given.items() if value})


def merged(old: Iterable[str], new: Iterable[str], name: Callable[[str], str]) -> tuple[str, ...]:
    added = [spec.strip() for spec in new]
    replaced = set(map(name, added))
    return (*(spec for spec in old if name(spec) not in replaced), *dict.fromkeys(added))


def target(args: Namespace, site: Site, *, allow_unknown: bool = False) -> list[Gpu]:
    driver = versions.checked(args.driver, "driver")
    if not args.gpu:
        if driver and not site.gpus:
            raise UsageError("--driver needs a GPU", "add --gpu MODEL")
        return [replace(gpu, driver=driver or gpu.driver) for gpu in map(models.of_site, site.gpus)]
    known = {each.gres: models.of_site(each) for each in site.gpus if args.site or not driver}
    gpus = [known.get(name) or models.gpu(name) for name in args.gpu]
    for gpu in gpus:
        if gpu.capability is None and not allow_unknown:
            raise Failure(
                f"'{gpu.name}' does not settle a GPU model",
                f"give its compute capability (--gpu 8.6). {choices(gpu.name, _short_names())}",
            )
    return [replace(gpu, driver=driver or gpu.driver) for gpu in gpus]


def _short_names() -> list[str]:
    return [model.name.lower() for model in models.known() if " " not in model.name]


def _framework_name(text: str) -> str:
    from gpuimage.resolve.request import framework

    return framework(text)[0]
