"""Add packages to the nearest gpuimage.toml, or change their versions. Its comments and layout
stay. It needs no network: the next `build` locks the change."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from gpuimage import console, files, layers
from gpuimage.errors import Failure
from gpuimage.resolve import request
from gpuimage.spec import recipe as recipes
from gpuimage.spec.document import read_text
from gpuimage.spec.editing import Editor


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("specs", nargs="+", metavar="SPEC", help="a package, such as scipy or 'scipy>=1.5'")
    add("--conda", action="store_true", help="take them from conda-forge, and not from PyPI")


def run(args: Namespace) -> None:
    path = recipes.nearest()
    if path is None:
        raise Failure(
            f"there is no {recipes.FILE_NAME} in {Path.cwd()} or above it",
            "write one with: gpuimage init",
        )
    recipes.load(path)  # a broken recipe is not edited
    editor = Editor(read_text(path))
    done = [_add(editor, spec.strip(), "conda" if args.conda else "pip") for spec in args.specs]
    text = editor.text()
    files.write_text(path, text.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else text)
    console.say("\n".join([*done, f"wrote {path}; next: gpuimage build"]))


def _add(editor: Editor, spec: str, key: str) -> str:
    """A package is in one list only, and a framework in that of the frameworks."""
    name = _NAMES[key](spec)
    if name == "python":
        raise Failure("Python is a layer, not a package", 'set it in the recipe: python = "3.12"')
    if layers.claiming(name) and "@" not in spec:
        key, name = "frameworks", _NAMES["frameworks"](spec)
    replaced = []
    for each, name_of in _NAMES.items():
        alike = [old for old in editor.items(each) if _identity(name_of(old)) == _identity(name)]
        editor.replace(each, alike, spec if each == key else None)
        replaced += [old for old in alike if (each, old) != (key, spec)]
    return f"{key}: {spec}" + (f", in place of {', '.join(replaced)}" if replaced else "")


def _identity(name: str) -> str:
    layer = layers.claiming(name)
    return layer.name if layer else name.replace("_", "-").replace(".", "-")


_NAMES: dict[str, Callable[[str], str]] = {
    "frameworks": lambda spec: request.framework(spec)[0],
    "pip": request.pip_name,
    "conda": request.conda_name,
}
