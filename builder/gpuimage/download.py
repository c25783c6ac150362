"""Downloads that resume, time out, and are checked against their SHA-256."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from gpuimage import files, paths, sources
from gpuimage.errors import Failure
from gpuimage.progress import Advance
from gpuimage.sources import NETWORK_HINT, Sources

Get = Callable[[Mapping[str, str]], requests.Response]
"""Starts a streamed GET with these further headers."""

_ATTEMPTS = 3
_CHUNK = 1 << 18  # a cut connection loses the chunk that was under way


def session(origin: Sources) -> requests.Session:
    """A session that trusts what the site trusts."""
    if origin.ca_bundle:
        os.environ["REQUESTS_CA_BUNDLE"] = origin.ca_bundle  # it would outrank `session.verify`
    return requests.Session()


def cached(url: str, sha256: str, origin: Sources, advance: Advance = lambda _: None) -> Path:
    """The file with this hash, downloaded unless the cache has it undamaged."""
    name = Path(unquote(urlsplit(url).path)).name
    path = paths.cache() / "downloads" / f"{sha256[:32]}-{name[-150:]}"

    def get(headers: Mapping[str, str]) -> requests.Response:
        return session(origin).get(url, headers=headers, stream=True, timeout=sources.timeout())

    with files.locked(path.parent / ".locks" / sha256[:2]):
        if path.exists() and files.sha256(path) == sha256:
            advance(path.stat().st_size)
            return path
        partial = path.with_name(f"{path.name}.partial")
        if url.startswith("file:"):  # a mirror in a folder
            _copy(Path(unquote(urlsplit(url).path)), partial, sha256)
        else:
            origin.require_network(f"{name} is not in the cache")
            fetch(get, partial, sha256, name, advance)
        partial.replace(path)
    return path


def fetch(get: Get, partial: Path, sha256: str, name: str, advance: Advance) -> None:
    """Complete `partial`, going on from what an earlier attempt left in it."""
    partial.touch()
    failures, furthest, started_over = 0, partial.stat().st_size, False
    while True:
        before = partial.stat().st_size
        try:
            actual = _continue(get, partial, name, advance)
        except requests.RequestException as error:
            reached = partial.stat().st_size  # only attempts in a row that gain nothing count
            failures, furthest = (0, reached) if reached > furthest else (failures + 1, furthest)
            if failures >= _ATTEMPTS:
                raise Failure(f"downloading {name} failed: {cause(error)}", NETWORK_HINT) from None
            advance(-reached)
            time.sleep(failures / 2)
            continue
        if actual == sha256:
            return
        advance(-partial.stat().st_size)
        partial.write_bytes(b"")
        if not before or started_over:  # else what was left from earlier may have been bad
            partial.unlink()
            raise _mismatch(name, actual, sha256)
        failures, furthest, started_over = 0, 0, True


def cause(error: requests.RequestException) -> str:
    """The innermost reason, without urllib3's wrapping."""
    inner: BaseException = error
    while deeper := inner.__cause__ or inner.__context__:
        inner = deeper
    return sources.redact(getattr(inner, "strerror", None) or inner)


def _continue(get: Get, partial: Path, name: str, advance: Advance) -> str:
    with files.blaming(partial), partial.open("r+b") as file:
        digest = hashlib.file_digest(file, "sha256")
        advance(have := file.tell())
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        with get(headers) as response:
            if response.status_code == 416:  # nothing is left to fetch
                return digest.hexdigest()
            if 400 <= response.status_code < 500 and response.status_code != 429:
                raise Failure(
                    f"downloading {name} failed: {response.status_code} {response.reason}",
                    "check the address, or the mirror that should hold it",
                )
            response.raise_for_status()
            if response.status_code != 206:  # the server ignores ranges
                advance(-have)
                digest = hashlib.sha256()
                file.truncate(file.seek(0))
            for chunk in response.iter_content(_CHUNK):
                file.write(chunk)
                digest.update(chunk)
                advance(len(chunk))
    return digest.hexdigest()


def _copy(source: Path, partial: Path, sha256: str) -> None:
    shutil.copyfile(source, partial)
    if (actual := files.sha256(partial)) != sha256:
        partial.unlink()
        raise _mismatch(source.name, actual, sha256)


def _mismatch(name: str, actual: str, expected: str) -> Failure:
    return Failure(
        f"{name} has SHA-256 {actual}, not {expected}",
        "the server's copy is damaged or was replaced; nothing was kept",
    )
