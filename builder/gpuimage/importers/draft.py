"""What a dependency file says, before any of it is judged."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from gpuimage.errors import Failure
from gpuimage.spec.document import read_text

_MOST_PACKAGES, _MOST_MENTIONS = 3_000, 50
_MOST_LINES, _LONGEST_LINE, _DEEPEST = 30_000, 20_000, 16
RIGHT_FILE = "is it the right file?"


@dataclass(frozen=True)
class Entry:
    """One package that the file lists."""

    source: Literal["pip", "conda", "apt"]
    name: str
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    build: str = ""
    """conda's build string, or the `cu118` of `+cu118`."""
    channel: str = ""
    extras: tuple[str, ...] = ()
    marker: Marker | None = None
    url: str | None = None
    exported: bool = False
    """From a listing of a whole conda environment, most of which nobody asked for."""


class Rank(IntEnum):
    """How much a statement of a version counts against another."""

    HINT = 0  # another package's name or build string
    BASE = 1  # the base image
    PIN = 2  # the layer's own package
    INDEX = 3  # where the framework comes from
    BUILD = 4  # the framework's own build string, name or extra


class Claim(NamedTuple):
    layer: str
    """`python`, `cuda` or `cudnn`."""
    version: str
    rank: Rank
    origin: str


class Note(NamedTuple):
    subject: str
    decision: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.decision}"


@dataclass
class Draft:
    folder: Path
    """Where the recipe will be."""
    name: str | None = None
    entries: list[Entry] = field(default_factory=list)
    constraints: list[Entry] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    editable: list[str] = field(default_factory=list)
    local: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    as_of: str | None = None
    notes: list[Note] = field(default_factory=list)
    _mentions: Counter[str] = field(default_factory=Counter)
    _open: list[Path] = field(default_factory=list)
    _read: set[Path] = field(default_factory=set)

    def add(self, entry: Entry, *, constraint: bool = False) -> None:
        (self.constraints if constraint else self.entries).append(entry)
        if len(self.entries) + len(self.constraints) > _MOST_PACKAGES:
            raise Failure(f"more than {_MOST_PACKAGES} packages are listed", RIGHT_FILE)
        self._mentions[entry.name] += 1
        if self._mentions[entry.name] > _MOST_MENTIONS:
            raise Failure(f"{entry.name} is listed more than {_MOST_MENTIONS} times", RIGHT_FILE)

    def claim(self, layer: str, version: str, rank: Rank, origin: str) -> None:
        self.claims.append(Claim(layer, version, rank, origin))

    def note(self, subject: object, decision: str) -> None:
        text = " ".join(str(subject).split())
        self.notes.append(Note(text if len(text) <= 200 else f"{text[:200]}...", decision))

    def add_own(self, path: Path, *, editable: bool) -> None:
        """A package on this machine."""
        relative = os.path.relpath(path, self.folder)
        is_project = any(os.path.isfile(path / name) for name in ("pyproject.toml", "setup.py"))
        if is_project and editable:
            self.editable.append(relative)
            self.note(relative, "listed under `editable`: its source is bound at run time")
        elif is_project or os.path.isfile(path):
            self.local.append(relative)
            self.note(relative, "listed under `local`: it is locked by its content")
        else:
            self.note(relative, "dropped: there is no Python package at this path")

    @contextmanager
    def reading(self, path: Path) -> Iterator[list[str]]:
        """The file's lines, or none if it has been read before. Loops of includes are refused."""
        real = Path(os.path.realpath(path))
        if real in self._open:
            loop = " -> ".join(each.name for each in (*self._open[self._open.index(real) :], real))
            raise Failure(f"the includes form a loop: {loop}", "remove one of them")
        if len(self._open) == _DEEPEST:
            raise Failure(f"includes are nested more than {_DEEPEST} deep", "merge the files")
        lines = [] if real in self._read else _lines(path)
        self._read.add(real)
        self._open.append(real)
        try:
            yield lines
        finally:
            self._open.pop()


@contextmanager
def at_line(path: Path, number: int) -> Iterator[None]:
    """Give a failure the place where it arose."""
    try:
        yield
    except Failure as error:
        raise Failure(f"{path}, line {number}: {error.message}", error.hint) from None


def _lines(path: Path) -> list[str]:
    lines = [line.rstrip() for line in read_text(path).split("\n")]
    if len(lines) > _MOST_LINES:
        raise Failure(f"{path} has more than {_MOST_LINES} lines", RIGHT_FILE)
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            raise Failure(f"{path}, line {number}: it is absurdly long", RIGHT_FILE)
    return lines
