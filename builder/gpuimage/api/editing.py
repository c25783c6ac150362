"""`add`, and the edits of `install` and `remove`: change a recipe, without the network."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuimage import layers
from gpuimage.api import projects
from gpuimage.compat.needs import normalised
from gpuimage.host import console
from gpuimage.host.errors import Error, choices
from gpuimage.resolve import request
from gpuimage.spec import recipe as recipes
from gpuimage.spec import recipe_files
from gpuimage.spec.editing import Editor

_NAME_IN_LIST: dict[str, Callable[[str], str]] = {
    "frameworks": projects.framework_name,
    "pip": request.pip_name,
    "conda": request.conda_name,
}


def add(specs: Sequence[str], *, conda: bool) -> Path:
    """Add packages to the nearest recipe, and return its path."""
    editor = open_recipe()
    changes = add_to(editor, specs, conda=conda)
    editor.save()
    console.say("\n".join(changes))
    return editor.path


def open_recipe(path: Path | None = None) -> Editor:
    """Open a recipe for editing, by default the nearest."""
    if (path := path or recipe_files.nearest()) is None:
        raise projects.no_recipe("write one with: gpuimage init")
    recipes.load(path)  # a broken recipe is not edited
    return Editor(path)


def add_to(editor: Editor, specs: Sequence[str], *, conda: bool) -> list[str]:
    """Add packages, and describe each change."""
    return [_add(editor, spec.strip(), "conda" if conda else "pip") for spec in specs]


def remove_from(editor: Editor, names: Sequence[str]) -> list[str]:
    """Remove packages from whichever list has them, and describe each change."""
    listed = {
        (key, spec): _identity(name_of(spec))
        for key, name_of in _NAME_IN_LIST.items()
        for spec in editor.items(key)
    }
    changes = []
    for name in names:
        if not (found := [entry for entry, each in listed.items() if each == _identity(name)]):
            hint = choices(name, listed.values()) if listed else "it lists no package"
            raise Error(f"{editor.path} does not list {name}", hint)
        for key, spec in found:
            editor.replace(key, [spec], None)
            changes.append(f"{key}: removed {spec}")
    return changes


def _add(editor: Editor, spec: str, key: str) -> str:
    """Put a package in one list only, and a framework in `frameworks`. Describe the change."""
    name = _NAME_IN_LIST[key](spec)
    if name == "python":
        version = (re.findall(r"\d[\d.]*\d", spec) or ["3.12"])[0]
        raise Error(
            "Python is a layer, not a package", f'set it in the recipe: python = "{version}"'
        )
    if layers.claiming(name) and "@" not in spec:
        key, name = "frameworks", projects.framework_name(spec)
    replaced = []
    for each, name_of in _NAME_IN_LIST.items():
        alike = [old for old in editor.items(each) if _identity(name_of(old)) == _identity(name)]
        editor.replace(each, alike, spec if each == key else None)
        replaced += [old for old in alike if (each, old) != (key, spec)]
    return f"{key}: {spec}" + (f", in place of {', '.join(replaced)}" if replaced else "")


def _identity(name: str) -> str:
    layer = layers.claiming(name)
    return layer.name if layer else normalised(name)
