"""`pyproject.toml`: the standard `[project]` table, with uv's sources, and Poetry's own tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gpuimage import sources
from gpuimage.errors import Failure
from gpuimage.importers import pip_files, text
from gpuimage.importers.draft import Draft, at_line
from gpuimage.spec.document import parse_toml

T = TypeVar("T")

_GPU_EXTRA = re.compile(r"gpu|cuda[\d._-]*|cu\d+")


def read(draft: Draft, path: Path, lines: Sequence[str]) -> None:
    _Project(draft, path, lines, parse_toml("\n".join(lines), str(path))).read()


@dataclass(frozen=True)
class _Project:
    draft: Draft
    path: Path
    lines: Sequence[str]
    data: Mapping[str, Any]

    @property
    def _pip(self) -> pip_files.Pip:
        return pip_files.Pip(self.draft, pip_files.beside(self.path))

    def read(self) -> None:
        if not (self._get(dict, "project") or self._get(dict, "tool", "poetry")):
            raise Failure(
                f"{self.path} has neither [project] nor [tool.poetry]",
                "name the file that lists the dependencies, or start with a plain `gpuimage init`",
            )
        name = self._get(str, "project", "name") or self._get(str, "tool", "poetry", "name")
        self.draft.name = self.draft.name or name
        if python := self._get(str, "project", "requires-python"):
            self._requirement(f"python{python}", python)
        for line in self._get(list, "project", "dependencies"):
            self._standard(line)
        for package, value in self._get(dict, "tool", "poetry", "dependencies").items():
            for each in value if isinstance(value, list) else [value]:
                self._poetry(package, each if isinstance(each, dict) else {"version": each})
        self._dynamic()
        self._groups()
        if self._get(dict, "build-system"):
            self.draft.note(name or "the project", "not installed itself; list it under `editable`")

    def _standard(self, line: object) -> None:
        line = self._checked(str, line, "a dependency").strip()
        name = re.split(r"[^\w.-]", line)[0].lower()
        origins = self._get(dict, "tool", "uv", "sources").items()
        listed: Any = next((value for key, value in origins if key.lower() == name), [])
        links = [
            self._link(self._checked(dict, each, f"the source of {name}"))
            for each in (listed if isinstance(listed, list) else [listed])
        ]
        if isinstance(listed, dict) and listed.get("workspace"):
            self.draft.note(
                name, "dropped: it is of the workspace; list its folder under `editable`"
            )
        elif link := next(filter(None, links), None):
            self._requirement(f"{name} @ {link}", name)
        else:
            self._requirement(line, line)

    def _poetry(self, name: str, table: Mapping[str, Any]) -> None:
        table = {key.lower(): value for key, value in table.items()}
        if table.get("optional"):
            self.draft.note(name, "dropped: it is optional")
            return
        extras = ",".join(map(str, self._checked(list, table.get("extras", []), "extras")))
        markers = [f"({table['markers']})"] if "markers" in table else []
        markers += [f"sys_platform == '{table['platform']}'"] if "platform" in table else []
        for part in filter(None, _from_poetry(str(table.get("python", "*"))).split(",")):
            markers.append(re.sub(r"([<>=!~]+)(.*)", r"python_version \1 '\2'", part))
        version, link = str(table.get("version", "*")), self._link(table)
        if "|" in version:
            self.draft.note(f"{name} {version}", "of these alternatives, the last is taken")
        line = (
            name + f"[{extras}]" * bool(extras) + (f" @ {link}" if link else _from_poetry(version))
        )
        self._requirement(" ; ".join(filter(None, [line, " and ".join(markers)])), name)

    def _link(self, source: Mapping[str, Any]) -> str | None:
        """The address in one of uv's or Poetry's sources. An index counts for the CUDA it names."""
        indexes = self._get(list, "tool", "uv", "index") + self._get(
            list, "tool", "poetry", "source"
        )
        wanted = source.get("index") or source.get("source")
        for index in (self._checked(dict, each, "an index") for each in indexes):
            if wanted and index.get("name") == wanted:
                self._pip.index(str(index.get("url", wanted)))
        if "git" in source:
            revision = source.get("rev") or source.get("tag") or source.get("branch")
            link = f"git+{source['git']}" + (f"@{revision}" if revision else "")
            return link + (
                f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
            )
        return f"file:{source['path']}" if "path" in source else source.get("url")

    def _dynamic(self) -> None:
        if "dependencies" not in self._get(list, "project", "dynamic"):
            return
        named = self._get(dict, "tool", "setuptools", "dynamic", "dependencies").get("file", [])
        for name in named if isinstance(named, list) else [named]:
            with self._at(str(name)):
                self._pip.arguments(["-r", str(name)])
        if not named and not self._get(dict, "tool", "poetry", "dependencies"):
            self.draft.note("dependencies", "NOT READ: they are dynamic; `editable` brings them")

    def _groups(self) -> None:
        extras = self._get(dict, "project", "optional-dependencies")
        for_gpus = sorted(
            filter(_GPU_EXTRA.fullmatch, extras),
            key=lambda name: float(text.cuda_in(name) or 0),
        )
        for name, lines in extras.items():
            if [name] == for_gpus[-1:]:
                self.draft.note(f"extra {name}", "taken, as it is the one for GPUs")
                for line in self._checked(list, lines, f"the extra {name}"):
                    self._standard(line)
            else:
                self.draft.note(f"extra {name}", "dropped: it is optional")
        groups = [
            *self._get(dict, "dependency-groups"),
            *self._get(dict, "tool", "poetry", "group"),
        ]
        groups += ["dev"] * bool(self._get(dict, "tool", "poetry", "dev-dependencies"))
        for name in groups:
            self.draft.note(f"group {name}", "dropped: it is optional")
        for index in self._get(list, "tool", "uv", "index"):
            if not self._checked(dict, index, "an index").get("explicit"):
                self._pip.index(sources.redact(index.get("url", "")))
        if self._get(dict, "tool", "pixi"):
            self.draft.note("[tool.pixi]", "dropped: pixi's own tables are not read")

    def _requirement(self, line: str, written: str) -> None:
        with self._at(written):
            self._pip.requirement(line)

    @contextmanager
    def _at(self, written: str) -> Iterator[None]:
        """tomllib keeps no line numbers, so the text is looked for, when something fails."""
        try:
            yield
        except Failure:
            numbers = (n for n, line in enumerate(self.lines, 1) if written in line)
            with at_line(self.path, next(numbers, 1)):
                raise

    def _get(self, kind: type[T], *keys: str) -> T:
        value: Any = self.data
        for key in keys:
            table = self._checked(dict, value, "[" + ".".join(keys[: keys.index(key)]) + "]")
            value = next((item for name, item in table.items() if name.lower() == key), None)
            if value is None:
                return kind()
        return self._checked(kind, value, keys[-1])

    def _checked(self, kind: type[T], value: object, what: str) -> T:
        if isinstance(value, kind):
            return value
        expected = {"dict": "a table", "list": "a list", "str": "text"}[kind.__name__]
        with self._at(what):
            raise Failure(f"{what} must be {expected}", "see Python's packaging guide for the form")


def _from_poetry(constraint: str) -> str:
    """`^1.2` is `>=1.2,<2`, `~1.2` is `>=1.2,<1.3`, and a bare version is exact."""
    found = []
    for operator, version in re.findall(
        r"([\^~<>=!]*)\s*([^\s,\^~<>=!]+)", constraint.split("|")[-1]
    ):
        if operator in ("^", "~") and (release := re.match(r"\d+(\.\d+)*", version)):
            numbers = list(map(int, release[0].split(".")))
            first = next(
                (place for place, number in enumerate(numbers) if number), len(numbers) - 1
            )
            place = first if operator == "^" else min(1, len(numbers) - 1)
            above = ".".join(map(str, (*numbers[:place], numbers[place] + 1)))
            found += [f">={version}", f"<{above}"]
        elif version != "*":
            found.append((operator if operator not in ("", "=") else "==") + version)
    return ",".join(found)
