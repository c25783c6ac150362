"""Read `pyproject.toml`: the standard tables, and those of uv, Poetry, PDM and pixi."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuimage.host.errors import Error
from gpuimage.importers import (
    advice,
    indexes,
    markers,
    pip_files,
    pixi_manifest,
    poetry_syntax,
    selection,
    setup_files,
)
from gpuimage.importers.draft import Draft
from gpuimage.importers.section import Section
from gpuimage.resolve import platform


def read(draft: Draft, path: Path, lines: Sequence[str]) -> None:
    document = Section.from_toml(path, lines)
    pixi = document.table("tool", "pixi")
    if document.table("project") or document.table("tool", "poetry") or pixi:
        _Project(draft, document).read()
    elif not setup_files.read_beside(draft, path):
        raise Error(
            f"{path} has neither [project] nor [tool.poetry]",
            "name the file that lists the dependencies, or start with a plain `gpuimage init`",
        )


def read_beside(draft: Draft, lock: Path) -> Draft | None:
    """Return a separate draft of the `pyproject.toml` that a lock file was made from, if any."""
    if not os.path.isfile(manifest := lock.parent / "pyproject.toml"):
        return None
    project = Draft(draft.directory, selected=draft.selected, offered=draft.offered)
    with project.reading(manifest) as lines:
        read(project, manifest, lines)
    draft.name = draft.name or project.name
    draft.notes += [n for n in project.notes if n.subject.startswith(("extra ", "group "))]
    return project


@dataclass
class _Project:
    draft: Draft
    document: Section
    _taken: set[tuple[str, str]] = field(default_factory=set)
    """The extras and groups that are installed, each after its kind."""
    _pending: list[tuple[str, str]] = field(default_factory=list)

    @property
    def _pip(self) -> pip_files.PipReader:
        return pip_files.PipReader(self.draft, pip_files.relative_to(self.document.path))

    @property
    def _poetry(self) -> Section:
        return self.document.table("tool", "poetry")

    @property
    def _name(self) -> str:
        return self.document.get(str, "project", "name") or self._poetry.get(str, "name")

    def read(self) -> None:
        project = self.document.table("project")
        self.draft.name = self.draft.name or self._name
        if python := project.get(str, "requires-python"):
            self._requirement(f"python{python}", python)
        self._choose_optional()
        for line in project.texts("dependencies"):
            self._standard(line)
        self._poetry_dependencies(self._poetry.table("dependencies"))
        self._dynamic()
        while self._pending:
            self._optional(*self._pending.pop(0))
        self._indexes()
        is_installed = any(
            os.path.realpath(self.draft.directory / path)
            == os.path.realpath(self.document.path.parent)
            for path in self.draft.editable + self.draft.local
        )
        if self.document.table("build-system") and not is_installed:
            self.draft.note(
                self._name or "the project", "not installed itself; list it under `editable`"
            )

    def _choose_optional(self) -> None:
        extras = [
            *self.document.get(dict, "project", "optional-dependencies"),
            *self._poetry.get(dict, "extras"),
        ]
        groups = [*self.document.get(dict, "dependency-groups"), *self._poetry.get(dict, "group")]
        groups += ["dev"] * bool(
            self._poetry.table("dev-dependencies")
            or self.document.get(list, "tool", "uv", "dev-dependencies")
        )
        if pixi := self.document.table("tool", "pixi"):  # there, both are features
            features = pixi_manifest.read_tables(self.draft, pixi)
            chosen = (features.intersection(extras), features.intersection(groups))
        else:
            chosen = selection.optional(self.draft, extras, groups)
        for kind, names in zip(("extra", "group"), chosen, strict=True):
            for name in sorted(names):
                self._take(kind, name)

    def _take(self, kind: str, name: str) -> None:
        if (key := (kind, canonicalize_name(name))) not in self._taken:
            self._taken.add(key)
            self._pending.append(key)

    def _optional(self, kind: str, name: str) -> None:
        """Add the packages of an extra or a group."""
        keys = ("project", "optional-dependencies") if kind == "extra" else ("dependency-groups",)
        table = self.document.table(*keys)
        items = table.get(list, _key(table, name))
        if kind == "group":
            groups = self._poetry.table("group")
            self._poetry_dependencies(groups.table(_key(groups, name), "dependencies"))
        if (kind, name) == ("group", "dev"):
            self._poetry_dependencies(self._poetry.table("dev-dependencies"))
            items = items + self.document.get(list, "tool", "uv", "dev-dependencies")
        for item in items:
            if isinstance(item, dict):
                self._take("group", table.child(item, name).required("include-group"))
            else:
                self._standard(table.checked(str, item, name))

    def _standard(self, line: str) -> None:
        line = line.strip()
        name = canonicalize_name(re.split(r"[^\w.-]", line)[0])
        extras = re.match(r"[\w.-]+\s*(\[[^\]]*\])", line)
        if extras and name == canonicalize_name(self._name):  # an extra that includes others
            for extra in re.findall(r"[\w.-]+", extras[1]):
                self._take("extra", extra)
            return
        table = self.document.table("tool", "uv", "sources")
        found = [each for each in table.variants(_key(table, name), "url") if self._applies(each)]
        found += self._poetry.table("dependencies").variants(name, "version")
        if any(each.get(bool, "workspace") for each in found):
            self.draft.note(
                name, "dropped: it is a workspace member; list its directory under `editable`"
            )
        elif found and (link := self._link(name, found[0])):
            marker = f" ; {line.partition(';')[2]}" if ";" in line else ""
            self._add_link(found[0], f"{name}{extras[1] if extras else ''}", link + marker)
        else:
            self._requirement(line, line)

    def _applies(self, source: Section) -> bool:
        """Return whether a uv source is for Linux, and for an extra or group that is taken."""
        with source.at_line_of(written := source.get(str, "marker")):
            marker = markers.parse(written)
        extras = [name for kind, name in self._taken if kind == "extra"]
        return any(platform.holds(marker, python, extras) for python in advice.pythons()) and all(
            (kind, canonicalize_name(source.get(str, kind))) in self._taken
            for kind in ("extra", "group")
            if kind in source
        )

    def _poetry_dependencies(self, table: Section) -> None:
        extras = self._poetry.table("extras")
        wanted = {
            canonicalize_name(package)
            for name in extras.data
            if ("extra", canonicalize_name(name)) in self._taken
            for package in extras.texts(name)
        }
        for name in table.data:
            for each in table.variants(name, "version"):
                if each.get(bool, "optional") and canonicalize_name(name) not in wanted:
                    self.draft.note(name, "dropped: it is optional")
                else:
                    self._poetry_dependency(name, each)

    def _poetry_dependency(self, name: str, table: Section) -> None:
        extras, version = ",".join(table.texts("extras")), table.get(str, "version")
        package = name + f"[{extras}]" * bool(extras)
        marker = f" ; {written}" if (written := poetry_syntax.marker(table)) else ""
        if "|" in version:
            self.draft.note(f"{name} {version}", "of these alternatives, the last is taken")
        if link := self._link(name, table):
            self._add_link(table, package, link + marker)
        else:
            self._requirement(package + poetry_syntax.specifiers(version) + marker, name)

    def _link(self, name: str, source: Section) -> str | None:
        """Return the URL of a uv or Poetry source. If the source is an index, add that."""
        wanted = source.get(str, "index") or source.get(str, "source")
        for index in self._all_indexes():
            if wanted and index.get(str, "name").lower() == wanted.lower():
                self._add_index(index, canonicalize_name(name))
        return pip_files.link_of(source)

    def _add_link(self, source: Section, package: str, link: str) -> None:
        editable = source.get(bool, "editable") or source.get(bool, "develop")
        with source.at_line_of(package.partition("[")[0]):
            self._pip.link(link, package, editable=editable and "path" in source)

    def _all_indexes(self) -> list[Section]:
        listed = (("uv", "index"), ("poetry", "source"), ("pdm", "source"))
        return [index for keys in listed for index in self.document.tables("tool", *keys)]

    def _indexes(self) -> None:
        """Add the indexes that are searched for every package."""
        for index in self._all_indexes():
            if not index.get(bool, "explicit") and index.get(str, "priority") != "explicit":
                self._add_index(index)
        uv = self.document.table("tool", "uv")
        for url in (*uv.texts("extra-index-url"), uv.get(str, "index-url")):
            indexes.add(self.draft, url)
        for location in uv.texts("find-links"):
            indexes.add_links(self.draft, location, self.document.path.parent)

    def _add_index(self, index: Section, package: str = "") -> None:
        if index.get(str, "format") == "flat" or index.get(str, "type") == "find_links":
            indexes.add_links(self.draft, index.required("url"), self.document.path.parent)
        else:
            indexes.add(self.draft, index.get(str, "url"), package=package)

    def _dynamic(self) -> None:
        if "dependencies" not in self.document.get(list, "project", "dynamic"):
            return
        table = self.document.table("tool", "setuptools", "dynamic", "dependencies")
        names = [each.required("file") for each in table.variants("file", "file")]
        for name in names:
            with table.at_line_of(name):
                self._pip.arguments(["-r", name])
        if not (
            names
            or self._poetry.table("dependencies")
            or setup_files.read_beside(self.draft, self.document.path)
        ):
            self.draft.note("dependencies", "NOT READ: they are dynamic; `editable` installs them")

    def _requirement(self, line: str, written: str) -> None:
        with self.document.at_line_of(written):
            self._pip.requirement(line)


def _key(table: Section, name: str) -> str:
    """Return the table's spelling of a normalized name."""
    return next((key for key in table.data if canonicalize_name(key) == name), name)
