"""Tell a file's format by its content, and read it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuimage.errors import Failure
from gpuimage.importers import conda_files, containers, pip_files, pyproject
from gpuimage.importers.draft import RIGHT_FILE, Draft


def read(path: Path, folder: Path) -> Draft:
    """What the file says, for a recipe in `folder`."""
    draft = Draft(folder)
    with draft.reading(path) as lines:
        _reader(lines)(draft, path, lines)
    if not (draft.entries or draft.claims or draft.notes):
        raise Failure(f"{path} lists no packages", RIGHT_FILE)
    return draft


def _reader(lines: Sequence[str]) -> Callable[[Draft, Path, Sequence[str]], None]:
    if containers.is_definition(lines):
        return containers.read_definition
    if any(
        re.match(r"\s*\[\s*(project|tool\.|build-system)", line, re.IGNORECASE) for line in lines
    ):
        return pyproject.read
    if containers.is_dockerfile(lines):
        return containers.read_dockerfile
    if conda_files.is_environment(lines) or conda_files.is_listing(lines):
        return conda_files.read
    return pip_files.read
