"""From RECIPE and the layer flags to a project."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuimage.api.flags import LayerFlags, text, texts
from gpuimage.host.errors import Error
from gpuimage.resolve.project import Project
from gpuimage.spec import recipe as recipes
from gpuimage.spec import recipe_files
from gpuimage.spec.recipe import Recipe


def load(reference: str | None, flags: LayerFlags) -> Project:
    """Load the named recipe, else the nearest one; else make one from the flags alone."""
    if path := recipe_files.locate(reference) if reference else recipe_files.nearest():
        written = recipes.load(path)
        return Project(with_layers(written, flags), path, written)
    if not any(map(flags.get, ("framework", "cuda", "python", "pip", "conda"))):
        raise no_recipe(f"name a recipe ({', '.join(recipe_files.shipped())}), or give --framework")
    name = "-".join(map(framework_name, texts(flags.get("framework"))))
    return Project(with_layers(Recipe(name or ("cuda" if flags.get("cuda") else "python")), flags))


def no_recipe(hint: str) -> Error:
    return Error(f"there is no {recipe_files.FILE_NAME} in {Path.cwd()} or above it", hint)


def with_layers(recipe: Recipe, flags: LayerFlags) -> Recipe:
    """Apply the flags. One replaces the recipe's entry for the same package, and adds others."""
    frameworks, pip, conda = (texts(flags.get(key)) for key in ("framework", "pip", "conda"))
    if frameworks or pip or conda:
        from gpuimage.resolve.request import conda_name, pip_name  # slow to import

        recipe = replace(
            recipe,
            frameworks=_merged(recipe.frameworks, frameworks, framework_name),
            pip=_merged(recipe.pip, pip, pip_name),
            conda=_merged(recipe.conda, conda, conda_name),
        )
    keys = ("name", "python", "cuda", "cudnn", "as_of")
    given: dict[str, Any] = {key: value for key in keys if (value := text(flags.get(key)))}
    return replace(recipe, **given)


def framework_name(spec: str) -> str:
    from gpuimage.resolve import framework_specs

    return framework_specs.parse(spec).layer


def _merged(old: Iterable[str], new: Iterable[str], name: Callable[[str], str]) -> tuple[str, ...]:
    added = [spec.strip() for spec in new]
    replaced = set(map(name, added))
    return (*(spec for spec in old if name(spec) not in replaced), *dict.fromkeys(added))
