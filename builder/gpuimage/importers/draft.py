"""What a dependency file says, before it is translated to a recipe."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from gpuimage.host.errors import Error
from gpuimage.importers import text
from gpuimage.importers.section import Section
from gpuimage.spec.document import MAX_BYTES, to_text

_MAX_PACKAGES, _MAX_MENTIONS = 3_000, 50
_MAX_LINES, _MAX_LINE_LENGTH, _MAX_DEPTH = 30_000, 20_000, 16
_MAX_LOCK_BYTES, _MAX_LOCK_LINES = 16_000_000, 400_000
WRONG_FILE_HINT = "is it the right file?"


@dataclass(frozen=True)
class Dependency:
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
    """From an export of a whole conda environment, which is mostly indirect dependencies."""


def spec_of(entry: Dependency) -> str:
    """Format an entry as a recipe lists it."""
    if entry.source == "conda":
        return entry.name + re.sub(r"^==([\d.]+?)(\.\*)?$", r"=\1", str(entry.versions))
    extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
    version = f" @ {entry.url}" if entry.url else str(entry.versions)
    return f"{entry.name}{extras}{version}" + (f" ; {entry.marker}" if entry.marker else "")


def intersection(entries: Iterable[Dependency]) -> SpecifierSet:
    return SpecifierSet(",".join(str(entry.versions) for entry in entries))


@dataclass(frozen=True)
class Pin:
    """One Python package of a lock file."""

    name: str
    version: str
    link: str = ""
    """Its URL as pip takes it, or `file:` and a path, if it does not come from an index."""
    editable: bool = False
    index: str = ""
    wheels: tuple[str, ...] = ()
    has_source: bool = False
    pythons: tuple[SpecifierSet, ...] = (SpecifierSet(),)
    """The ranges of Python that it supports."""


@dataclass(frozen=True)
class LockFile:
    """A lock file whose packages depend on the image's Python."""

    document: Section
    pythons: tuple[SpecifierSet, ...]
    pins: Callable[[str], list[Pin] | None]
    """Its packages for a Python on Linux, or None if it does not cover that."""

    @property
    def path(self) -> Path:
        return self.document.path


class Rank(IntEnum):
    """The priority of a stated version, by where the file states it."""

    HINT = 0  # another package's name or build string
    BASE = 1  # the base image
    PIN = 2  # the layer's own package
    INDEX = 3  # where the framework comes from
    BUILD = 4  # the framework's own build string, name or extra


class Claim(NamedTuple):
    """A version that the file states or implies for a layer."""

    layer: str
    """`python`, `cuda` or `cudnn`."""
    version: str
    rank: Rank
    where: str
    """Where the file says so, as a note names it."""
    is_explicit: bool = False
    """From the package of the layer's own name, which needs no note."""


class Note(NamedTuple):
    """A decision of the import, for the user to review."""

    subject: str
    decision: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.decision}"


@dataclass
class Draft:
    directory: Path
    """Where the recipe will be."""
    selected: frozenset[str] = frozenset()
    """The extras, groups or environment that the user named."""
    offered: set[str] = field(default_factory=set)
    """Those that the file has."""
    name: str | None = None
    is_from_lock: bool = False
    locks: list[LockFile] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    wheel_directories: list[Path] = field(default_factory=list)
    framework_indexes: set[str] = field(default_factory=set)
    nvcc_sources: list[str] = field(default_factory=list)
    """The packages and base images that gave the project nvcc."""
    entries: list[Dependency] = field(default_factory=list)
    constraints: list[Dependency] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    editable: list[str] = field(default_factory=list)
    local: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    as_of: str | None = None
    imports: Counter[str] = field(default_factory=Counter)
    """How many of the project's files import each module."""
    notes: list[Note] = field(default_factory=list)
    _mentions: Counter[str] = field(default_factory=Counter)
    _open: list[Path] = field(default_factory=list)
    _read: set[Path] = field(default_factory=set)

    def add(self, entry: Dependency, *, constraint: bool = False) -> None:
        (self.constraints if constraint else self.entries).append(entry)
        if len(self.entries) + len(self.constraints) > _MAX_PACKAGES:
            raise Error(f"more than {_MAX_PACKAGES} packages are listed", WRONG_FILE_HINT)
        self._mentions[entry.name] += 1
        if self._mentions[entry.name] > _MAX_MENTIONS:
            raise Error(f"{entry.name} is listed more than {_MAX_MENTIONS} times", WRONG_FILE_HINT)

    def claim(
        self, layer: str, version: str, rank: Rank, where: str, *, is_explicit: bool = False
    ) -> None:
        self.claims.append(Claim(layer, version, rank, where, is_explicit))

    def note(self, subject: object, decision: str) -> None:
        line = " ".join(str(subject).split())
        self.notes.append(Note(line if len(line) <= 200 else f"{line[:200]}...", decision))

    def add_local(self, path: Path, *, editable: bool) -> None:
        """Add a package by its local path, or note that there is none."""
        relative = os.path.relpath(path, self.directory)
        is_project = any(os.path.isfile(path / name) for name in ("pyproject.toml", "setup.py"))
        if is_project and editable:
            self.editable.append(relative)
            self.note(relative, "listed under `editable`: its source is bind-mounted at run time")
        elif is_project or os.path.isfile(path):
            self.local.append(relative)
            self.note(relative, "listed under `local`: it is locked by its content")
        else:
            self.note(relative, "dropped: there is no Python package at this path")

    @contextmanager
    def reading(self, path: Path) -> Iterator[list[str]]:
        """Yield a file's lines, or none if it was read before. Refuse a loop of includes."""
        real = Path(os.path.realpath(path))
        if real in self._open:
            loop = " -> ".join(each.name for each in (*self._open[self._open.index(real) :], real))
            raise Error(f"the includes form a loop: {loop}", "remove one of them")
        if len(self._open) == _MAX_DEPTH:
            raise Error(f"includes are nested more than {_MAX_DEPTH} deep", "merge the files")
        lines = [] if real in self._read else _lines(path)
        self._read.add(real)
        self._open.append(real)
        try:
            yield lines
        finally:
            self._open.pop()


def _lines(path: Path) -> list[str]:
    """Return a file's lines. A lock file may be much larger than one that a person writes."""
    raw = _read(path)
    lines = [line.rstrip() for line in to_text(raw, str(path)).split("\n", _MAX_LOCK_LINES)]
    is_lock = text.lock_format(lines) is not None
    limit = _MAX_LOCK_BYTES if is_lock else MAX_BYTES
    if len(raw) > limit:
        raise Error(f"{path} is larger than {limit // 10**6} MB", WRONG_FILE_HINT)
    if len(lines) > (limit := _MAX_LOCK_LINES if is_lock else _MAX_LINES):
        raise Error(f"{path} has more than {limit} lines", WRONG_FILE_HINT)
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE_LENGTH * (10 if is_lock else 1):
            raise Error(f"{path}, line {number}: the line is too long", WRONG_FILE_HINT)
    return lines


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_LOCK_BYTES + 1)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}", "check the path") from None
