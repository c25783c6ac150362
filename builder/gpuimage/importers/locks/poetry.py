"""Read `poetry.lock`.

From format 2.1, each package has its groups and markers. Before that, only the dependency graph
has markers, and only `pyproject.toml` says where the graph starts.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage.importers import markers, poetry_syntax, pyproject, selection, text
from gpuimage.importers.draft import Dependency, Draft, LockFile, Pin
from gpuimage.importers.locks import pins
from gpuimage.importers.section import Section
from gpuimage.resolve import platform


def read(draft: Draft, path: Path, lines: Sequence[str]) -> None:
    document = Section.from_toml(path, lines)
    metadata = document.table("metadata")
    metadata.required("content-hash")  # it comes last, so a file that was cut short lacks it
    pins.require_version(document, metadata.get(str, "lock-version") or "1", ["1", "2"])
    packages = [(each, _pin(each, metadata)) for each in document.tables("package")]
    pythons = tuple(poetry_syntax.alternatives(metadata.get(str, "python-versions")))
    if all("groups" in package for package, _ in packages):
        groups = {name: None for each, _ in packages for name in each.texts("groups")}
        groups.pop("main", None)
        chosen = selection.optional(draft, document.get(dict, "extras"), groups)
        select = partial(_by_markers, packages, *chosen)
    else:
        select = partial(_PoetryGraph(_by_name(packages), _roots(draft, path, packages)).pins)
    draft.locks.append(LockFile(document, pythons, select))


def _by_markers(
    packages: list[tuple[Section, Pin]], extras: set[str], groups: set[str], python: str
) -> list[Pin]:
    def is_installed(package: Section, group: str) -> bool:
        is_by_group = isinstance(package.value("markers"), dict)
        marker = package.get(str, "markers", group) if is_by_group else package.get(str, "markers")
        return group in {"main", *groups} and pins.holds(package, marker, python, extras)

    return [
        pin
        for package, pin in packages
        if any(is_installed(package, group) for group in package.texts("groups"))
    ]


@dataclass(frozen=True)
class _Edge:
    name: str
    versions: Sequence[SpecifierSet] = (SpecifierSet(),)
    extras: Sequence[str] = ()
    marker: str = ""


@dataclass(frozen=True)
class _PoetryGraph:
    by_name: dict[str, list[tuple[Section, Pin]]]
    roots: list[_Edge]

    def pins(self, python: str) -> list[Pin]:
        found: dict[str, tuple[Section, Pin]] = {}
        visited = set()
        pending = [e for e in self.roots if platform.holds(markers.parse(e.marker), python)]
        for edge in pending:  # it grows, so that the project's own constraints come first
            if edge.name not in self.by_name:
                continue  # older Poetry leaves out pip, setuptools and wheel
            package, _ = found.setdefault(edge.name, self._target(edge, python))
            for extra in ("", *edge.extras):
                if (edge.name, extra) not in visited:
                    visited.add((edge.name, extra))
                    pending += _edges(package, extra, python)
        return [pin for _, (_, pin) in sorted(found.items(), key=lambda pair: pair[0])]

    def _target(self, edge: _Edge, python: str) -> tuple[Section, Pin]:
        """Return the locked version that an edge allows: for this Python, and a CUDA build."""

        def preference(pair: tuple[Section, Pin]) -> tuple[bool, ...]:
            pin = pair[1]
            version = pin.version.partition("+")[0]
            return (
                any(text.contains(each, version) for each in edge.versions),
                any(markers.allows(each, python) for each in pin.pythons),
                "+cu" in pin.version,
            )

        return max(reversed(self.by_name[edge.name]), key=preference)


def _by_name(packages: list[tuple[Section, Pin]]) -> dict[str, list[tuple[Section, Pin]]]:
    found: dict[str, list[tuple[Section, Pin]]] = {}
    for package, pin in packages:
        found.setdefault(pin.name, []).append((package, pin))
    return found


def _edges(package: Section, extra: str, python: str) -> Iterator[_Edge]:
    """Yield what a package requires on this Python, with an extra if one is given."""
    table, extras = package.table("dependencies"), package.table("extras")
    in_extra = {
        canonicalize_name(text.leading_name(line))
        for name in extras.data
        if canonicalize_name(name) == canonicalize_name(extra)
        for line in extras.texts(name)
    }
    for key in table.data:
        name = canonicalize_name(key)
        for each in table.variants(key, "version"):
            is_wanted = name in in_extra or not each.get(bool, "optional")
            if is_wanted and pins.holds(each, poetry_syntax.marker(each), python, {extra}):
                versions = poetry_syntax.alternatives(each.get(str, "version"))
                yield _Edge(name, versions, each.texts("extras"))


def _roots(draft: Draft, path: Path, packages: list[tuple[Section, Pin]]) -> list[_Edge]:
    """Return the project's own requirements, or else the packages that no other requires."""
    if project := pyproject.read_beside(draft, path):
        local = {os.path.realpath(draft.directory / p) for p in project.editable + project.local}
        return [_edge(entry) for entry in project.entries] + [
            _Edge(pin.name)
            for _, pin in packages
            if os.path.realpath(path.parent / pin.link.removeprefix("file:")) in local and pin.link
        ]
    if not all("category" in package for package, _ in packages):
        draft.note(path.name, "with no pyproject.toml beside it, its dev packages are kept too")
    main = [
        (package, pin)
        for package, pin in packages
        if package.get(str, "category") in ("", "main") and not package.get(bool, "optional")
    ]
    requires = {
        pin.name: set(map(canonicalize_name, package.get(dict, "dependencies")))
        for package, pin in main
    }
    required = set().union(*requires.values())
    roots: list[_Edge] = []
    reached: set[str] = set()
    # After those that nothing requires come the cycles, such as torch and its triton.
    for name in sorted(requires, key=lambda name: (name in required, -len(requires[name]))):
        roots += [] if name in reached else [_Edge(name)]
        pending = [name]
        while pending:
            if (each := pending.pop()) not in reached:
                reached.add(each)
                pending += requires.get(each, ())
    return roots


def _edge(entry: Dependency) -> _Edge:
    return _Edge(entry.name, [entry.versions], entry.extras, str(entry.marker or ""))


def _pin(package: Section, metadata: Section) -> Pin:
    name, source = package.required("name"), package.table("source")
    files = package.tables("files") or metadata.tables("files", name)
    names = [each.get(str, "file") for each in files]
    pin = Pin(
        canonicalize_name(name),
        package.required("version"),
        wheels=tuple(each for each in names if each.endswith(".whl")),
        has_source=not all(each.endswith(".whl") for each in names),
        pythons=tuple(poetry_syntax.alternatives(package.get(str, "python-versions"))),
    )
    kind, url = source.get(str, "type"), source.get(str, "url")
    subdirectory = source.get(str, "subdirectory")
    if kind == "git":
        commit = source.get(str, "resolved_reference") or source.get(str, "reference")
        return replace(pin, link=pins.git_link(url, commit, subdirectory))
    if kind in ("directory", "file"):
        return replace(pin, link=f"file:{url}", editable=package.get(bool, "develop"))
    if kind == "url":
        return replace(pin, link=pins.in_subdirectory(url, subdirectory))
    return replace(pin, index=url)
