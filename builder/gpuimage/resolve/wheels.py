"""PyPI packages, resolved by uv for the image's Python and glibc."""

import os
import re
import sys
import tempfile
import textwrap
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import packaging.tags
import tomlkit
import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpuimage import files, paths, process, sources
from gpuimage.compat import versions
from gpuimage.errors import Conflict, Failure
from gpuimage.sources import NETWORK_HINT, Sources
from gpuimage.spec.lock import GLIBC, Package


class Own(NamedTuple):
    """A package of the user's."""

    kind: str
    written: str
    path: Path
    digest: str


class Unreachable(Failure):
    """An index did not answer, or not as an index should."""


class WheelResolver:
    def __init__(self, origin: Sources, as_of: str | None) -> None:
        self._origin = origin
        self.as_of = as_of
        self.undated: set[str] = set()
        """The packages of the last resolution for which no release up to `as_of` would do."""

    def resolve(
        self,
        requirements: Sequence[str],
        python: str,
        *,
        constraints: Sequence[str] = (),
        index: str | None = None,
        prefer: Sequence[Package] = (),
        own: Sequence[Own] = (),
    ) -> tuple[Package, ...]:
        if not requirements and not own:
            return ()
        with tempfile.TemporaryDirectory(dir=files.private_tmp()) as name:
            folder = Path(name)
            (folder / "requirements.in").write_text(
                "\n".join([*requirements, *(each.path.as_uri() for each in own)])
            )
            (folder / "constraints.txt").write_text("\n".join(constraints))
            (folder / "pylock.toml").write_text(_preferences(prefer))
            self._compile_dated(folder, python, index, _pinned(requirements, constraints))
            resolved = tomllib.loads((folder / "pylock.toml").read_text()).get("packages", [])
        links = {canonicalize_name(r.name): r.url for r in map(Requirement, requirements) if r.url}
        earlier = {(package.name, package.version): package for package in prefer}
        return tuple(
            _own_package(entry, own, folder)
            or _package(entry, python, index, links.get(entry["name"]), earlier)
            for entry in resolved
        )

    def _compile_dated(self, folder: Path, python: str, index: str | None, pins: set[str]) -> None:
        """The date is for what is left open: it gives way to a pin, and to what that pin needs."""
        self.undated = set()
        while True:
            try:
                return self._compile(folder, python, index, pins | self.undated)
            except Conflict as conflict:
                late = set(re.findall(r"`(\S+)` was filtered by `exclude-newer`", conflict.message))
                if late <= self.undated or "no wheels with a matching" in conflict.message:
                    raise
                self.undated |= late

    def _compile(self, folder: Path, python: str, index: str | None, undated: set[str]) -> None:
        command = [
            *(uv.find_uv_bin(), "pip", "compile", "--quiet", "requirements.in"),
            *("--constraints", "constraints.txt", "--output-file", "pylock.toml"),
            *("--python", sys.executable, "--python-version", f"{python}.99"),
            *("--python-platform", f"x86_64-manylinux_{GLIBC.replace('.', '_')}"),
            *("--cache-dir", str(paths.cache() / "uv")),
            *(["--offline"] if self._origin.offline else []),
        ]
        if self.as_of:  # source packages are read with this Python, which old setuptools predate
            command += ["--exclude-newer", f"{self.as_of}T23:59:59Z"]
            for name in sorted({"setuptools", "wheel", *undated}):
                command += ["--exclude-newer-package", f"{name}=false"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        env |= self._origin.uv_variables(index) | {"TMPDIR": str(folder)}  # it leaves lock files
        if self._origin.ca_bundle:
            env["SSL_CERT_FILE"] = self._origin.ca_bundle
        try:
            process.run(command, "resolving the pip packages", env=env, cwd=folder)
        except process.ProgramFailed as error:
            raise self._explained(sources.redact(error.output), python) from None

    def _explained(self, output: str, python: str) -> Failure:
        if self._origin.offline and "network" in output.lower():
            self._origin.require_network("the pip packages are not in the cache")
        if missing := re.search(r"Because (\S+) was not found in the package registry", output):
            return Failure(f"no package named '{missing[1]}' on PyPI", "check its spelling")
        detail = textwrap.indent(output.removeprefix("error: ").strip()[-3000:], "  ")
        if "No solution found" in output or "Failed to build" in output:
            return Conflict(f"the pip packages do not resolve on Python {python}:\n{detail}")
        return Unreachable(f"resolving the pip packages failed:\n{detail}", NETWORK_HINT)


@cache
def tags(python: str) -> dict[packaging.tags.Tag, int]:
    """The wheel tags that an image with this Python takes, each with its rank."""
    version = versions.numbers(python)[:2]
    interpreter = f"cp{version[0]}{version[1]}"
    glibcs = range(versions.numbers(GLIBC)[1], 4, -1)
    older = ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
    platforms = [f"{name}_x86_64" for name in (*(f"manylinux_2_{n}" for n in glibcs), *older)]
    abi = interpreter + ("m" if version < (3, 8) else "")
    ranked = (
        *packaging.tags.cpython_tags(version, [abi], platforms),
        *packaging.tags.compatible_tags(version, interpreter, platforms),
    )
    return {tag: rank for rank, tag in enumerate(ranked)}


def _pinned(requirements: Sequence[str], constraints: Sequence[str]) -> set[str]:
    """The packages that have one version, or whose series the layers or conda have settled."""
    exact = (line for line in requirements if "*" not in line)
    found = (re.match(r"([\w.-]+)(\[.*\])?==", line) for line in (*exact, *constraints))
    return {canonicalize_name(match[1]) for match in found if match}


def _preferences(packages: Iterable[Package]) -> str:
    """uv keeps the versions that it finds in its output file, where it can."""
    entries = [{"name": package.name, "version": package.version} for package in packages]
    return tomlkit.dumps({"lock-version": "1.0", "created-by": "gpuimage", "packages": entries})


def _own_package(entry: dict[str, Any], own: Sequence[Own], base: Path) -> Package | None:
    written = (entry.get("directory") or entry.get("archive") or {}).get("path")
    for each in own:
        if written is not None and (base / written).resolve() == each.path:
            version = entry.get("version", "0")
            return Package(
                entry["name"], version, each.kind, each.kind, each.digest, url=each.written
            )
    return None


def _package(
    entry: dict[str, Any],
    python: str,
    index: str | None,
    link: str | None,
    earlier: dict[tuple[str, str], Package],
) -> Package:
    name, version = entry["name"], entry.get("version", "0")
    if git := entry.get("vcs"):
        url = f"git+{sources.redact(git['url'])}@{git['commit-id']}"
        url += f"#subdirectory={git['subdirectory']}" if "subdirectory" in git else ""
        kept = earlier.get((name, version))
        asked = files.fingerprint(link)[:12]  # a branch stays at its locked commit
        return (
            kept if kept and kept.file == asked else Package(name, version, "url", asked, url=url)
        )
    if archive := entry.get("archive"):
        url = sources.redact(link or archive["url"])
        return Package(name, version, "url", _file_name({"url": url}), _hash(archive), url=url)
    usable = [wheel for wheel in entry.get("wheels", []) if _rank(wheel, python) is not None]
    file = (
        min(usable, key=lambda wheel: _rank(wheel, python) or 0) if usable else entry.get("sdist")
    )
    if file is None:
        raise Failure(f"{name} cannot be locked: it is a folder", "list it under `local` instead")
    if (kept := earlier.get((name, version))) and kept.file in map(_file_name, usable):
        return kept
    source = f"pytorch/{index}" if index and "+" in version else "pypi"
    return Package(name, version, source, _file_name(file), _hash(file), file.get("size", 0))


def _rank(wheel: dict[str, Any], python: str) -> int | None:
    ranks = tags(python)
    offered = parse_wheel_filename(_file_name(wheel))[3]
    return min((ranks[tag] for tag in offered if tag in ranks), default=None)


def _file_name(file: dict[str, Any]) -> str:
    return str(
        file.get("name") or Path(unquote(urlsplit(file.get("url") or file["path"]).path)).name
    )


def _hash(file: dict[str, Any]) -> str:
    if sha256 := file.get("hashes", {}).get("sha256"):
        return str(sha256)
    raise Failure(f"the index gives no SHA-256 for {_file_name(file)}", "use a mirror that does")
