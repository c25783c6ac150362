"""conda-forge, through py-rattler: look up, solve and install."""

import asyncio
import json
import os
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

from gpuimage import download, paths, room, sources
from gpuimage.errors import Conflict, Failure
from gpuimage.progress import Advance
from gpuimage.sources import CHANNEL, NETWORK_HINT, Sources
from gpuimage.spec.lock import Package

Record = rattler.RepoDataRecord
T = TypeVar("T")

_SUBDIRS: Any = ["linux-64", "noarch"]


class Channel:
    def __init__(self, origin: Sources) -> None:
        self._origin = origin
        self._channel = rattler.Channel(origin.mirrors.get("conda", CHANNEL))
        if origin.ca_bundle:
            os.environ["SSL_CERT_FILE"] = origin.ca_bundle  # rattler takes it no other way
        client = rattler.Client.from_config(rattler.Config(), timeout=10 * sources.timeout())
        action: Any = "force-cache-only" if origin.offline else "cache-or-fetch"
        self._gateway = rattler.Gateway(
            paths.cache() / "repodata", rattler.SourceConfig(cache_action=action), client=client
        )

    def download(self, package: Package, advance: Advance = lambda _: None) -> Path:
        """The package's archive, from the cache if it is there."""
        url = f"{self._channel.base_url.rstrip('/')}/{package.file}"
        return download.cached(url, package.sha256 or "", self._origin, advance)

    def records(self, names: Iterable[str]) -> list[Record]:
        query = self._gateway.query([self._channel], _SUBDIRS, list(names), recursive=False)
        return [record for part in self._wait(query) for record in part]

    def solve(
        self,
        specs: Sequence[str],
        *,
        glibc: str,
        cuda: str | None = None,
        constraints: Sequence[str] = (),
        prefer: Sequence[Package] = (),
    ) -> list[Record]:
        """Solve for a plain x86-64 machine with this glibc and CUDA, whatever the host has."""
        system = {"__unix": "0", "__linux": "4.18", "__glibc": glibc, "__cuda": cuda}
        virtual = [_virtual(name, version) for name, version in system.items() if version]
        kept = {package.file for package in prefer}
        earlier = self.records(package.name for package in prefer) if prefer else []
        solution = rattler.solve(
            [self._channel],
            [parse_spec(spec) for spec in specs],
            gateway=self._gateway,
            platforms=_SUBDIRS,
            virtual_packages=[*virtual, _virtual("__archspec", "1", "x86_64")],
            constraints=constraints,
            locked_packages=[record for record in earlier if as_package(record).file in kept],
        )
        return sorted(self._wait(solution), key=lambda record: record.name.normalized)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run(work)
        except SolverError as error:
            raise Conflict(f"the conda packages conflict:\n{str(error).strip()}") from None
        except Exception as error:  # rattler's exceptions share no base class
            self._origin.require_network(f"{CHANNEL}'s index is not in the cache")
            raise Failure(f"cannot use {CHANNEL}: {sources.redact(error)}", NETWORK_HINT) from None


def parse_spec(spec: str) -> rattler.MatchSpec:
    channel, _, plain = spec.rpartition("::")
    if channel not in ("", CHANNEL):
        raise Failure(
            f"'{spec}' names the channel {channel}", f"only {CHANNEL} is used: write {plain}"
        )
    try:
        return rattler.MatchSpec(plain)
    except InvalidMatchSpecError as error:
        raise Failure(
            f"'{spec}' is not a conda package: {error}", "write it like scipy>=1.5"
        ) from None


def name_of(spec: str) -> str:
    return str(parse_spec(spec).name.normalized)


def is_by(upload: datetime | None, day: str | None) -> bool:
    """Whether a file had been uploaded by the end of a day. Only very old ones have no time."""
    return not (upload and day) or upload.date().isoformat() <= day


def as_package(record: Record) -> Package:
    file = f"{record.subdir}/{record.file_name}"
    sha256 = (record.sha256 or b"").hex()
    return Package(
        record.name.normalized, str(record.version), CHANNEL, file, sha256, record.size or 0
    )


def install(archives: Mapping[Package, Path], folder: Path, prefix: str, scratch: Path) -> None:
    """Unpack downloaded packages into `folder`, as files that work once it is at `prefix`."""
    installation = rattler.install(
        [_local_record(package, archive) for package, archive in archives.items()],
        folder,
        cache_dir=scratch,
        platform=rattler.Subdir("linux-64"),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=prefix,
    )
    try:
        asyncio.run(installation)
    except Exception as error:  # rattler's exceptions share no base class
        if room.is_lacking(error):
            raise room.used_up(scratch) from None
        raise Failure(f"unpacking conda packages in {scratch.parent} failed: {error}") from None
    for path in (folder / "conda-meta").glob("*.json"):
        _forget_this_machine(path)


def _local_record(package: Package, archive: Path) -> Record:
    subdir, _, name = package.file.partition("/")
    build = rattler.BuildString(package.build)
    record = rattler.PackageRecord(package.name, package.version, build, 0, subdir)
    return Record(record, name, archive.as_uri(), archive.parent.as_uri())


def _forget_this_machine(path: Path) -> None:
    """Rewrite a `conda-meta` record from the package's own index, without local paths."""
    installed = json.loads(path.read_text())
    record = json.loads(Path(installed["extracted_package_dir"], "info/index.json").read_text())
    record |= {"channel": CHANNEL, "fn": installed["fn"], "files": sorted(installed["files"])}
    path.write_text(json.dumps(record, indent=1, sort_keys=True))


def _virtual(name: str, version: str, build: str = "0") -> rattler.GenericVirtualPackage:
    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
    )
