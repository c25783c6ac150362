"""Read the project pages of a Python package index."""

import re
import threading
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import uv

from gpuimage.fetch import logins, tls
from gpuimage.fetch.sources import NETWORK_HINT, Sources, timeout
from gpuimage.host import process
from gpuimage.host.errors import Error
from gpuimage.host.secrets import redact

if TYPE_CHECKING:  # slow to import, and adding a package seldom needs it
    import requests

UV = uv.find_uv_bin()  # the lookup is not thread-safe

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_CONNECTIONS = 8
_WHEEL_VERSION = re.compile(r"-([^-]+)-")
_SOURCE_VERSION = re.compile(r"-([^-]+)\.(?:tar\.\w+|tgz|zip)$")


class Unreachable(Error):
    """An index did not answer, or not as an index should."""


class Denied(Unreachable):
    """A server requires a login, or refused the one that it got."""

    def __init__(self, subject: str, status: int) -> None:
        reason = "401 Unauthorized" if status == 401 else "403 Forbidden"
        super().__init__(f"{redact(subject)} refuses access ({reason})", logins.HINT)


class File(NamedTuple):
    """A wheel or a source archive on a project's page."""

    filename: str
    link: str
    page: str
    sha256: str | None
    requires_python: str | None
    upload_time: datetime | None
    is_yanked: bool

    @property
    def url(self) -> str:
        return urljoin(self.page, self.link)

    @property
    def version(self) -> str | None:
        pattern = _WHEEL_VERSION if self.filename.endswith(".whl") else _SOURCE_VERSION
        return match[1] if (match := pattern.search(self.filename)) else None


@cache
def default_url() -> str:
    """Return the address of PyPI, as uv's help gives it."""
    usage = process.run([UV, "pip", "compile", "--help"], "starting uv", env={})
    return str(re.findall(r"--default-index .*?<(https:\S+?)/?>", usage, re.DOTALL)[0])


def warm_up(sources: Sources) -> None:
    """Start preparing, on another core, what the first request for a page would wait for."""

    def prepare() -> None:
        with suppress(Error, OSError):  # that request reports it
            default_url()
            if sources.ca_bundle:
                tls.context(sources.ca_bundle)

    threading.Thread(target=prepare).start()


class Index:
    """One index, by default PyPI or its mirror. It fetches each page once."""

    def __init__(self, sources: Sources, url: str | None = None) -> None:
        self._sources = sources
        self._url = url or sources.mirrors.get("pypi")
        self.name = f"the index {redact(self._url)}" if self._url else "PyPI"
        self._pages: dict[str, Future[requests.Response]] = {}
        self._files: dict[str, Future[list[File]]] = {}
        self._pool = ThreadPoolExecutor(_CONNECTIONS)
        self._parser = ThreadPoolExecutor(1)

    def prefetch(self, projects: Iterable[str], *, parse: bool = True) -> None:
        """Start fetching these pages in the background. `files` needs them parsed; `has` not."""
        for project in projects:
            if project not in self._pages:
                url = f"{(self._url or default_url()).rstrip('/')}/{project}/"
                self._pages[project] = self._pool.submit(self._fetch, url, project)
            if parse and project not in self._files:
                self._files[project] = self._parser.submit(self._parse, project)

    def close(self) -> None:
        for pool in (self._parser, self._pool):
            pool.shutdown(wait=False, cancel_futures=True)

    def status(self, project: str) -> int:
        return self._page(project).status_code

    def has(self, project: str, sha256: str) -> bool:
        """Tell whether the project's page lists the file with this hash."""
        return sha256.encode() in self._page(project).content

    def files(self, project: str, *, yanked: bool = False) -> list[File]:
        """Return a project's files, by default not yanked ones. An unknown project has none."""
        self.prefetch([project])
        return [file for file in self._files[project].result() if yanked or not file.is_yanked]

    def _page(self, project: str) -> "requests.Response":
        self.prefetch([project], parse=False)
        return self._pages[project].result()

    def _parse(self, project: str) -> list[File]:
        response = self._page(project)
        from mousebender import simple

        if response.status_code in (401, 403):
            raise Denied(f"for {project}, {self.name}", response.status_code)
        if response.status_code not in (200, 404):
            raise Unreachable(f"{self.name} answers {response.status_code}", NETWORK_HINT)
        if not response.ok:
            return []
        warnings.simplefilter("ignore", simple.APIVersionWarning)  # minor versions only add keys
        kind = response.headers.get("Content-Type", "text/html").partition(";")[0]
        unsupported = (simple.UnsupportedAPIVersion, simple.UnsupportedMIMEType)
        try:
            page = simple.parse_project_details(response.content.decode(errors="replace"), kind, "")
            return [_file(entry, response.url) for entry in page["files"]]
        except (AttributeError, KeyError, TypeError, ValueError, *unsupported):
            raise Unreachable(f"{self.name} is not a package index", "check its URL") from None

    def _fetch(self, url: str, project: str) -> "requests.Response":
        import requests

        from gpuimage.fetch import web

        self._sources.require_network(f"choosing a release of {project} needs the package index")
        # A lock asks for hundreds of pages, and a busy name server drops the odd question.
        session = web.kept_session(self._sources, reconnections=1)
        try:
            login = logins.from_environment(self._sources.mirrors).get(urlsplit(url).hostname or "")
            return session.get(url, headers={"Accept": _ACCEPT}, auth=login, timeout=timeout())
        except requests.RequestException as error:
            cause = web.cause(error)
            raise Unreachable(f"cannot reach {self.name}: {cause}", NETWORK_HINT) from None
        except ValueError:
            raise Unreachable(f"{self.name} has no valid URL", "correct it") from None


def _file(entry: Mapping[str, Any], page: str) -> File:
    uploaded = entry.get("upload-time")
    return File(
        entry["filename"],
        entry["url"],
        page,
        entry.get("hashes", {}).get("sha256"),
        entry.get("requires-python"),
        datetime.fromisoformat(uploaded) if uploaded else None,
        bool(entry.get("yanked")),
    )
