"""Query, solve and install conda-forge packages with py-rattler."""

import asyncio
import json
import os
import re
import threading
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

from gpuimage.fetch import logins
from gpuimage.fetch.sources import CHANNEL, NETWORK_HINT, Sources, timeout
from gpuimage.host import disk_space, paths
from gpuimage.host.errors import Conflict, Error
from gpuimage.host.progress import Advance
from gpuimage.host.secrets import holds_credential
from gpuimage.spec.lock import Package

CondaRecord = rattler.RepoDataRecord
T = TypeVar("T")

# conda-forge also calls GraalPy, PyPy and the free-threaded build `python`, and a solver takes one
# of them to end a conflict. No locked wheel would load there.
_CPYTHON = r"python[build='^.*(cpython|\d)$']"
_SUBDIRS: Any = ["linux-64", "noarch"]


class CondaConflict(Conflict):
    def __init__(self, explanation: str) -> None:
        super().__init__(f"the conda packages conflict:\n{explanation}")
        self.explanation = explanation
        """The solver's own account."""
        absent = re.match(r"[^\n]*because of: No candidates were found for (\S+)", explanation)
        self.absent = absent[1] if absent else None
        """The requested package of which the channel has no such release, if that is the cause."""


class Channel:
    """conda-forge, or the site's mirror of it."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._is_closed = False
        self._channel = channel_of(sources)
        if sources.ca_bundle:
            os.environ["SSL_CERT_FILE"] = sources.ca_bundle  # rattler has no option for it
        client = rattler.Client.from_config(rattler.Config(), timeout=10 * timeout())
        action: Any = "force-cache-only" if sources.offline else "cache-or-fetch"
        self._gateway = rattler.Gateway(
            _index_cache(sources), rattler.SourceConfig(cache_action=action), client=client
        )

    def close(self) -> None:
        self._is_closed = True

    def download(self, package: Package, advance: Advance = lambda _: None) -> Path:
        """Return the path of a package's archive, downloading it unless it is cached."""
        from gpuimage.fetch import download  # slow to import

        url = f"{self._channel.base_url.rstrip('/')}/{package.file}"
        return download.cached(url, package.sha256 or "", self._sources, advance)

    def prefetch(self) -> None:
        """Start loading the index in the background: `noarch` first, since uv may wait for it."""

        def load() -> None:
            with suppress(Error):  # the first query reports it
                self.records(["pip"], noarch=True)
                if not self._is_closed:  # once Python is shutting down, no query can start
                    self.records(["python", "pytorch"])

        # Not a daemon, so that it has left rattler before Python shuts down.
        threading.Thread(target=load).start()

    def records(self, names: Iterable[str], *, noarch: bool = False) -> list[CondaRecord]:
        """Return every build of the named packages. The `noarch` part loads much sooner."""
        subdirs = _SUBDIRS[-1:] if noarch else _SUBDIRS
        query = self._gateway.query([self._channel], subdirs, list(names), recursive=False)
        return [record for part in self._wait(query) for record in part]

    def solve(
        self,
        specs: Sequence[str],
        *,
        glibc: str,
        gpu: Mapping[str, str] | None = None,
        constraints: Sequence[str] = (),
        prefer: Sequence[Package] = (),
    ) -> list[CondaRecord]:
        """Solve for a baseline x86-64 machine with this glibc, not for the host.

        `gpu` holds the virtual packages that describe its GPU and driver.
        Keep the builds in `prefer` where possible. Raise `Conflict` if there is no solution.
        """
        system = {"__unix": "0", "__linux": "4.18", "__glibc": glibc, **(gpu or {})}
        virtual = [_virtual_package(name, version) for name, version in system.items()]
        locked = {package.file for package in prefer}
        candidates = self.records(package.name for package in prefer) if prefer else []
        solution = rattler.solve(
            [self._channel],
            [parse_spec(spec) for spec in specs],
            gateway=self._gateway,
            platforms=_SUBDIRS,
            virtual_packages=[*virtual, _virtual_package("__archspec", "1", "x86_64")],
            constraints=[*constraints, _CPYTHON],
            locked_packages=[record for record in candidates if as_package(record).file in locked],
        )
        return sorted(self._wait(solution), key=lambda record: record.name.normalized)

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        try:
            return _run(coroutine)
        except SolverError as error:
            raise CondaConflict(str(error).strip()) from None
        except Exception as error:  # rattler's exceptions share no base class
            self._sources.require_network(f"{CHANNEL}'s index is not in the cache")
            raise _failure(str(error), self._sources) from None


def _failure(report: str, sources: Sources) -> Error:
    """Find the cause of a failed query: one that waited for another gets only "other error"."""
    from gpuimage.fetch import reach  # slow to import

    if disk_space.is_full(paths.cache()):
        return disk_space.used_up(paths.cache())
    if "coalesced request" in report:
        report = reach.problem(CHANNEL, sources) or report
    is_refused = re.search(r"\b(401 Unauthorized|403 Forbidden)", report)
    hint = f"if it requires a login, {logins.HINT}" if is_refused else NETWORK_HINT
    return Error(f"cannot use {CHANNEL}: {report}", hint)


def channel_of(sources: Sources) -> rattler.Channel:
    here = os.fsencode(os.getcwd()).decode(errors="replace")  # rattler takes only valid Unicode
    config = rattler.ChannelConfig(root_dir=here)
    return rattler.Channel(sources.mirrors.get("conda", CHANNEL), config)


def _index_cache(sources: Sources) -> Path:
    """Return rattler's cache. It saves a mirror's URL there, so one with a login is kept closed."""
    directory = paths.cache() / "repodata"
    if holds_credential(sources.mirrors.get("conda", "")):
        (directory := directory / f"private-{os.getuid()}").mkdir(0o700, True, exist_ok=True)
    return directory


def parse_spec(spec: str) -> rattler.MatchSpec:
    """Parse a conda match spec. Raise an error if it names another channel."""
    if holds_credential(spec):
        raise Error(
            f"the URL of '{spec}' holds a password or token",
            f"name the package alone; a mirror of {CHANNEL} goes under [mirrors] in the site file",
        )
    channel, _, plain = spec.rpartition("::")
    if channel not in ("", CHANNEL):
        raise Error(
            f"'{spec}' names the channel {channel}", f"only {CHANNEL} is used: write {plain}"
        )
    try:
        return rattler.MatchSpec(plain)
    except InvalidMatchSpecError as error:
        raise Error(
            f"'{spec}' is not a conda package: {error}", "write it like scipy>=1.5"
        ) from None


def name_of(spec: str) -> str:
    return str(parse_spec(spec).name.normalized)


def is_uploaded_by(upload: datetime | None, day: str | None) -> bool:
    """Return whether a file was uploaded by the end of `day`, or has no time (a very old one)."""
    return not (upload and day) or upload.date().isoformat() <= day


def suits_python(record: CondaRecord, python: str) -> bool:
    """Tell whether a build's dependencies allow this Python series."""
    interpreter = rattler.PackageRecord("python", f"{python}.0", rattler.BuildString("0"), 0, "")
    specs = (each for each in record.depends if each.split()[0] == "python")
    return all(rattler.MatchSpec(spec).matches(interpreter) for spec in specs)


def as_package(record: CondaRecord) -> Package:
    file = f"{record.subdir}/{record.file_name}"
    sha256 = (record.sha256 or b"").hex()
    return Package(
        record.name.normalized, str(record.version), CHANNEL, file, sha256, record.size or 0
    )


def install(archives: Mapping[Package, Path], directory: Path, prefix: str, scratch: Path) -> None:
    """Install archives into `directory`, relocated to work once it is mounted at `prefix`."""
    installation = rattler.install(
        [_local_record(package, archive) for package, archive in archives.items()],
        directory,
        cache_dir=scratch,
        platform=rattler.Subdir("linux-64"),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=prefix,
    )
    try:
        _run(installation)
    except Exception as error:  # rattler's exceptions share no base class
        if disk_space.is_lacking(error):
            raise disk_space.used_up(scratch) from None
        raise Error(f"unpacking conda packages in {scratch.parent} failed: {error}") from None
    for path in (directory / "conda-meta").glob("*.json"):
        _remove_local_paths(path)


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine in another thread, since the caller's may have an event loop (Jupyter)."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(coroutine)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # Ctrl-C must not wait for the work to end


def _local_record(package: Package, archive: Path) -> CondaRecord:
    subdir, _, name = package.file.partition("/")
    build = rattler.BuildString(package.build)
    record = rattler.PackageRecord(package.name, package.version, build, 0, subdir)
    return CondaRecord(record, name, archive.as_uri(), archive.parent.as_uri())


def _remove_local_paths(path: Path) -> None:
    """Rewrite a `conda-meta` record from the package's own index, without local paths."""
    installed = json.loads(path.read_text())
    record = json.loads(Path(installed["extracted_package_dir"], "info/index.json").read_text())
    record |= {"channel": CHANNEL, "fn": installed["fn"], "files": sorted(installed["files"])}
    path.write_text(json.dumps(record, indent=1, sort_keys=True))


def _virtual_package(name: str, version: str, build: str = "0") -> rattler.GenericVirtualPackage:
    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
    )
