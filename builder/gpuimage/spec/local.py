"""The user's own files that a recipe names, and digests of their content."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

from gpuimage import files
from gpuimage.errors import Failure
from gpuimage.spec.recipe import Recipe

_LEFTOVERS = (".git", ".venv", "__pycache__", "*.egg-info", "*.sif", "gpuimage.*", "slurm-*.out")
_BUILT = ("build", "dist")
_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
JULIA_PROJECT = ("Project.toml", "Manifest.toml", "LocalPreferences.toml")


def digests(recipe: Recipe, folder: Path) -> dict[str, str]:
    """By path. An editable project counts only by what states its dependencies and entry points."""
    found = {}
    for name in recipe.local:
        path = _existing(folder, name, "local")
        found[name] = files.sha256(path) if path.is_file() else _digest(path, source_files(path))
    for name in recipe.editable:
        path = _existing(folder, name, "editable", _PYTHON_PROJECT[:2])
        found[name] = _digest(path, iter(_PYTHON_PROJECT))
    if name := recipe.julia_project or "":
        path = _existing(folder, name, "julia_project", JULIA_PROJECT[:1])
        found[f"julia:{name}"] = _digest(path, iter(JULIA_PROJECT))
    return found


def source_files(root: Path) -> Iterator[str]:
    """A package's files, without what building or running it leaves behind."""
    for parent, folders, names in os.walk(root):
        skipped = _LEFTOVERS + (_BUILT if Path(parent) == root else ())
        for listing in (folders, names):
            listing[:] = sorted(
                n for n in listing if not any(fnmatch.fnmatch(n, p) for p in skipped)
            )
        yield from (os.path.relpath(os.path.join(parent, name), root) for name in names)


def _digest(root: Path, names: Iterator[str]) -> str:
    return files.fingerprint(
        {name: files.sha256(root / name) for name in names if (root / name).is_file()}
    )


def _existing(folder: Path, name: str, key: str, marks: tuple[str, ...] = ()) -> Path:
    path = folder / name
    if not path.exists():
        raise Failure(f"{key}: {path} does not exist", "paths count from the recipe's folder")
    if marks and not any((path / mark).exists() for mark in marks):
        raise Failure(f"{key}: {path} has no {' or '.join(marks)}", "name the project's top folder")
    return path
