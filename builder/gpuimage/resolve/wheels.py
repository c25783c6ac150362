"""PyPI packages, resolved by uv for the image's Python and glibc."""

import os
import re
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuimage.compat import facts
from gpuimage.fetch import git, logins, uv_cache
from gpuimage.fetch.index import UV, Denied, Index
from gpuimage.fetch.sources import Sources
from gpuimage.host import files, paths, process
from gpuimage.host.errors import Conflict, Error
from gpuimage.host.secrets import redact
from gpuimage.resolve import old_builds, pylock, uv_errors
from gpuimage.resolve.interpreters import Interpreters
from gpuimage.resolve.pylock import LocalPackage
from gpuimage.resolve.request import is_satisfied, pip_name
from gpuimage.resolve.waiting import announced
from gpuimage.spec.lock import GLIBC, Package
from gpuimage.spec.recipe import has_credentials


@dataclass(frozen=True)
class _Question:
    """All that decides a resolution. uv favours the requirements that come first."""

    requirements: tuple[str, ...]
    constraints: tuple[str, ...]
    python: str
    index: str | None
    prefer: tuple[Package, ...]
    local: tuple[LocalPackage, ...]
    as_of: str | None

    @property
    def context(self) -> tuple[object, ...]:
        return self.python, self.index, self.prefer, self.local, self.as_of

    @property
    def unordered(self) -> tuple[object, ...]:
        return frozenset(self.requirements), frozenset(self.constraints), self.context


class WheelResolver:
    """Runs `uv pip compile` for the image's platform."""

    def __init__(
        self, sources: Sources, as_of: str | None, interpreters: Interpreters | None = None
    ) -> None:
        self._sources = sources
        self._interpreters = interpreters or Interpreters(sources)
        self.as_of = as_of
        self.undated: set[str] = set()
        """The packages of the last resolution for which no release up to `as_of` would do."""
        self.uploaded: dict[str, datetime] = {}
        """When each resolved file was uploaded, by its name, if the index tells."""
        self.pypi = Index(sources)
        self._extra = [Index(sources, url) for url in sources.indexes]
        self._answers: dict[_Question, tuple[tuple[Package, ...], set[str]]] = {}
        self._conflicts: dict[tuple[object, ...], Conflict] = {}
        self._undeclared: dict[str, list[str]] = {}
        """The packages that each build script may import without declaring them."""
        self._refreshed: set[str] = set()

    def close(self) -> None:
        self.pypi.close()
        self._interpreters.close()

    def resolve(
        self,
        requirements: Sequence[str],
        python: str,
        *,
        constraints: Sequence[str] = (),
        index: str | None = None,
        prefer: Sequence[Package] = (),
        local: Sequence[LocalPackage] = (),
    ) -> tuple[Package, ...]:
        """Resolve the requirements, keeping `prefer`'s versions where possible."""
        if not requirements and not local:
            return ()
        context = python, index, tuple(prefer), tuple(local), self.as_of
        question = _Question(tuple(requirements), tuple(constraints), *context)
        if question.unordered in self._conflicts:
            raise self._conflicts[question.unordered]
        for earlier, (packages, undated) in self._answers.items():
            if _still_holds(packages, earlier, question):
                self.undated = undated
                return packages
        named = [*requirements, *(each.listed_as for each in local)]
        listing = redact(", ".join(named[:3])) + (f" and {len(named) - 3} more" * (len(named) > 3))
        try:
            with announced(f"trying {listing} on Python {python}"):
                packages = self._resolve(question)
        except Conflict as conflict:
            self._conflicts[question.unordered] = conflict
            raise
        self._answers[question] = packages, self.undated
        return packages

    def _resolve(self, question: _Question) -> tuple[Package, ...]:
        requirements, local, index = question.requirements, question.local, question.index
        self._require_access(requirements)
        # uv keeps the newest of what comes first, and Numba always trails the newest NumPy.
        numpy = [each for each in requirements if pip_name(each) == "numpy"]
        others = [each for each in requirements if each not in numpy]
        with tempfile.TemporaryDirectory(dir=files.private_tmp()) as name:
            directory = Path(name)
            (directory / "requirements.in").write_text(
                "\n".join([*others, *(each.path.as_uri() for each in local), *numpy])
            )
            (directory / "constraints.txt").write_text("\n".join(question.constraints))
            (directory / "pylock.toml").write_text(pylock.preferences(question.prefer))
            self._compile_dated(directory, question)
            resolved = tomllib.loads((directory / "pylock.toml").read_text()).get("packages", [])
        links = {canonicalize_name(r.name): r.url for r in map(Requirement, requirements) if r.url}
        earlier = {(package.name, package.version): package for package in question.prefer}
        if index or self._extra or self._sources.find_links:
            self.pypi.prefetch((entry["name"] for entry in resolved), parse=False)
        return tuple(
            pylock.local_package(entry, local, directory)
            or pylock.linked_package(entry, links.get(entry["name"]), earlier)
            or self._indexed_package(entry, question.python, index, earlier)
            for entry in resolved
        )

    def _require_access(self, requirements: Sequence[str]) -> None:
        """Raise if an index requires a login, since uv would take PyPI's namesakes instead."""
        for index in self._extra if requirements and not self._sources.offline else ():
            # Not on 403, with which object stores answer for a page that does not exist.
            if index.status(canonicalize_name(Requirement(requirements[-1]).name)) == 401:
                raise Denied(index.name, 401)

    def _indexed_package(
        self,
        entry: dict[str, Any],
        python: str,
        index: str | None,
        earlier: dict[tuple[str, str], Package],
    ) -> Package:
        """Return the best file of an index's release, with the source that serves it."""
        name, version = entry["name"], entry.get("version", "0")
        usable = [wheel for wheel in entry.get("wheels", []) if pylock.ranks(wheel, python)]
        file = min(
            usable, key=lambda wheel: pylock.ranks(wheel, python)[0], default=entry.get("sdist")
        )
        if file is None:
            raise Error(f"{name} cannot be locked: it is a directory", "list it under `local`")
        if "upload-time" in file:
            self.uploaded[pylock.file_name(file)] = file["upload-time"]
        has_extra = bool(self._extra or self._sources.find_links)
        kept = earlier.get((name, version))
        if kept and not kept.url and not has_extra and kept.file in map(pylock.file_name, usable):
            return kept
        package = Package(
            name,
            version,
            "pypi",
            pylock.file_name(file),
            pylock.sha256_of(file),
            file.get("size", 0),
        )
        if not (index or has_extra) or self.pypi.has(name, pylock.sha256_of(file)):
            return package
        mirror = redact(self._sources.mirrors.get("pytorch", "")) or None
        is_pytorchs = version.endswith(f"+{index}") or (mirror and file["url"].startswith(mirror))
        if index and (is_pytorchs or not has_extra):
            return replace(package, source=f"pytorch/{index}")
        url = re.sub(r"(?<=://)[^/]*@", "", file["url"])
        if has_credentials(url):
            raise Error(
                f"the link to {package.file} holds a token, which a lock must not keep",
                "download the file, and list it under `local`",
            )
        return replace(package, source="url", url=url)

    def _compile_dated(self, directory: Path, question: _Question) -> None:
        """Resolve as of the recipe's date, except for pinned packages and what they require."""
        requirements, python = question.requirements, question.python
        pins = _pinned(requirements, question.constraints)
        self.undated = set()
        read: set[str] = set()
        while True:
            settings = {
                "no-build-package": _wheels_only(requirements, question.prefer),
                "extra-build-dependencies": self._undeclared,
                "exclude-dependencies": _needless(),
            }
            (directory / "uv.toml").write_text(tomlkit.dumps(settings))
            try:
                return self._compile(directory, question, pins | self.undated)
            except (uv_errors.Unbuildable, uv_errors.UnbuildableLink) as error:
                if error.requirement in read:
                    raise
                read.add(error.requirement)
                self._read_as_a_build_would(error.requirement, python, requirements)
            except uv_errors.TooRecent as conflict:
                if conflict.packages <= self.undated:
                    raise
                self.undated |= conflict.packages

    def _read_as_a_build_would(self, requirement: str, python: str, beside: Sequence[str]) -> None:
        """Run a build script on the image's Python, with today's tools. uv keeps its metadata.

        Old scripts refuse a late Python, and the tools of their day fail beside late setuptools.
        """
        with suppress(Error, InvalidRequirement):  # a directory may have no name
            self._interpreters.install(python)
            name = Requirement(requirement).name
            known = self._undeclared.get(name, ())
            self._undeclared[name] = sorted({*known, *old_builds.at_hand(beside)})
            if self.as_of:
                reader = WheelResolver(self._sources, None, self._interpreters)
                reader._undeclared = self._undeclared  # they are part of the key in uv's cache
                reader.resolve([requirement], python)

    def _compile(self, directory: Path, question: _Question, undated: set[str]) -> None:
        python, index = question.python, question.index
        outdated = _changing_in_place(question) - self._refreshed
        self._refreshed |= outdated
        refresh = [f"--refresh-package={name}" for name in sorted(outdated)]
        command = [
            *(UV, "pip", "compile", "--quiet", "requirements.in"),
            *("--constraints", "constraints.txt", "--output-file", "pylock.toml"),
            *("--python", self._interpreters.path_for(python), "--python-version", f"{python}.99"),
            *("--python-platform", f"x86_64-manylinux_{GLIBC.replace('.', '_')}"),
            *("--cache-dir", str(paths.cache() / "uv"), "--config-file", "uv.toml"),
            *(["--offline"] if self._sources.offline else refresh),
        ]
        if self.as_of:  # source packages are read with this Python, which old setuptools predate
            command += ["--exclude-newer", f"{self.as_of}T23:59:59Z"]
            for name in sorted({"setuptools", "wheel", *undated}):
                command += ["--exclude-newer-package", f"{name}=false"]
            for name, day in old_builds.FIRST_DAYS.items():
                if name not in undated and day > self.as_of:
                    command += ["--exclude-newer-package", f"{name}={day}T23:59:59Z"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        env |= self._sources.uv_variables(index)
        env["TMPDIR"] = str(directory)  # it leaves lock files
        netrc = logins.write_netrc(directory, self._sources.mirrors)
        env |= {"NETRC": str(netrc), **git.variables(self._sources, netrc)}
        env["PYTHONPATH"] = str(paths.PACKAGE / "inside" / "metadata_build")  # a stand-in torch
        if self._sources.ca_bundle:
            env["SSL_CERT_FILE"] = self._sources.ca_bundle
        try:
            _run(command, env, directory)
        except process.ProgramFailed as error:
            indexes = [self.pypi, *self._extra]
            raise uv_errors.explain(error.output, python, self._sources, indexes, index) from None


def _run(command: Sequence[str], env: dict[str, str], directory: Path) -> None:
    """Run uv. If a build script requires an older setuptools, run it again with that."""
    doing = "resolving the pip packages"
    try:
        process.run(command, doing, env=env, cwd=directory)
    except process.ProgramFailed as error:
        if not (bound := old_builds.setuptools_against(error.output)):
            raise
        (directory / "build.txt").write_text(bound)
        process.run([*command, "--build-constraints", "build.txt"], doing, env=env, cwd=directory)


def _changing_in_place(question: _Question) -> set[str]:
    """Return the packages whose metadata in uv's cache may be out of date.

    uv does not watch the files that a build script reads, and trusts its copy of a URL.
    """
    locked = {package.name for package in question.prefer}
    links = (each for each in map(Requirement, question.requirements) if each.url)
    names = {str(canonicalize_name(each.name)) for each in links} - locked
    return names | {uv_cache.name_of(each.path) for each in question.local if each.path.is_dir()}


def _still_holds(packages: Sequence[Package], earlier: _Question, question: _Question) -> bool:
    """Tell whether a question only adds conditions that an earlier answer already meets."""
    requirements, constraints = set(question.requirements), set(question.constraints)
    if not (
        earlier.context == question.context
        and requirements.issuperset(earlier.requirements)
        and constraints.issuperset(earlier.constraints)
    ):
        return False
    found = {package.name: package.version for package in packages}

    def is_met(line: str, *, is_required: bool) -> bool:
        wanted = Requirement(line)
        if canonicalize_name(wanted.name) not in found:
            return not is_required
        return not (wanted.extras or wanted.url) and is_satisfied(wanted, found)

    return all(
        is_met(line, is_required=True) for line in requirements.difference(earlier.requirements)
    ) and all(is_met(c, is_required=False) for c in constraints.difference(earlier.constraints))


def _pinned(requirements: Sequence[str], constraints: Sequence[str]) -> set[str]:
    """Return the packages that are pinned, to a version or (by a constraint) to a series."""
    exact = (line for line in requirements if "*" not in line)
    found = (re.match(r"([\w.-]+)(\[.*\])?==", line) for line in (*exact, *constraints))
    return {canonicalize_name(match[1]) for match in found if match}


def _wheels_only(requirements: Sequence[str], locked: Sequence[Package]) -> list[str]:
    """Return the packages whose builds would fail. A URL or an old lock overrides that."""
    spared = {each.name for each in locked if not each.is_wheel}
    spared |= {canonicalize_name(r.name) for r in map(Requirement, requirements) if r.url}
    return [row["package"] for row in facts.table("wheels_only") if row["package"] not in spared]


def _needless() -> list[dict[str, object]]:
    return [
        {"package": {"name": row["package"], "version": each}, "dependencies": [row["requirement"]]}
        for row in facts.table("needless")
        for each in row["versions"].split()
    ]
