"""One repository of a registry, spoken to as the OCI distribution specification says."""

import io
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import requests

from gpuimage import download, files, sources
from gpuimage.errors import Failure
from gpuimage.progress import Advance
from gpuimage.registry import oci, transport
from gpuimage.registry.auth import Authority
from gpuimage.registry.oci import Artifact, Blob
from gpuimage.registry.reference import Reference
from gpuimage.registry.transport import Body, Transport
from gpuimage.sources import NETWORK_HINT, Sources

T = TypeVar("T")

_ATTEMPTS = 3
_CHUNK = 1 << 20
_LARGEST_MANIFEST = 4 << 20
_MOST_INDEXES = 4
_SLOWEST_FILING = 20e6  # bytes a second: a registry may copy an upload before it answers


class WrongDigest(Failure):
    """The registry found that an upload is not what its digest says."""


class Repository:
    """Making one contacts the registry, so that a missing network is the first thing noticed."""

    def __init__(self, reference: Reference, origin: Sources, *, to_push: bool = False) -> None:
        self.reference = reference
        self._http = Transport(origin)
        self._base, greeting = self._http.greet(reference.host)
        self._url = f"{self._base}/v2/{reference.repository}"
        actions = "pull,push" if to_push else "pull"
        self._authority = Authority(self._http, reference, self._base, actions)
        with greeting:
            self._is_challenge(greeting)

    def artifact(self) -> Artifact:
        """The image that the reference names."""
        version = self.reference.digest or self.reference.tag
        for _ in range(_MOST_INDEXES):
            found = oci.parse(self._manifest(version), str(self.reference))
            if isinstance(found, Artifact):
                return found
            version = found.digest
        raise Failure(f"{self.reference} holds lists, and no image", "choose another tag")

    def publish(self, artifact: Artifact) -> str:
        """Tag an image whose blobs are there, and return its digest."""
        url, text = f"{self._url}/manifests/{self.reference.tag}", artifact.to_json()
        kind = {"Content-Type": oci.MANIFEST}
        self._persist(lambda: self._expect(self._request("PUT", url, kind, text)).close())
        return Blob.of(oci.MANIFEST, text).digest

    def has(self, blob: Blob) -> bool:
        def ask() -> bool:
            with self._request("HEAD", f"{self._url}/blobs/{blob.digest}") as response:
                return response.status_code != 404 and self._expect(response).ok

        return self._persist(ask)

    def download(self, blob: Blob, partial: Path, advance: Advance) -> None:
        """Complete `partial`, and check it against the blob's digest."""
        name, received = str(self.reference), 0

        def get(headers: Mapping[str, str]) -> requests.Response:
            return self._expect(self._request("GET", f"{self._url}/blobs/{blob.digest}", headers))

        def count(amount: int) -> None:
            nonlocal received
            if (received := received + amount) > blob.size:
                partial.unlink()
                raise Failure(
                    f"{name} is larger than the {blob.size} bytes that its manifest says",
                    "the registry's copy is damaged; nothing was kept",
                )
            advance(amount)

        if partial.exists() and partial.stat().st_size >= blob.size:
            if files.sha256(partial) == blob.sha256:
                advance(blob.size)
                return
            partial.unlink()
        try:
            download.fetch(get, partial, blob.sha256, name, count)
        except Failure as error:
            if error.hint != NETWORK_HINT:
                raise
            message = self._authority.scrub(error.message)
            raise Failure(message, "pull again: it goes on where it stopped") from None

    def upload(self, blob: Blob, content: bytes | Path, advance: Advance = lambda _: None) -> None:
        """One streamed PUT, since no size of chunk suits every registry."""

        def attempt() -> None:
            with self._expect(self._request("POST", f"{self._url}/blobs/uploads/")) as opened:
                url = transport.location(opened)
            url += f"{'&' if '?' in url else '?'}digest={blob.digest}"
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                body = _Upload(file, blob.size, advance)
                try:
                    kind = {"Content-Type": "application/octet-stream"}
                    waits = (sources.timeout(), sources.timeout() + blob.size / _SLOWEST_FILING)
                    self._expect(self._request("PUT", url, kind, body, waits)).close()
                except requests.RequestException:
                    body.rewind()
                    raise

        self._persist(attempt)

    def _manifest(self, version: str) -> bytes:
        def fetch() -> tuple[bytes, str]:
            accept = {"Accept": ", ".join(oci.ACCEPTED)}
            response = self._request("GET", f"{self._url}/manifests/{version}", accept)
            if response.status_code == 404:
                response.close()
                raise Failure(f"there is no {self.reference}", "check its repository and its tag")
            text = transport.read(self._expect(response), _LARGEST_MANIFEST)
            return text, response.headers.get("Docker-Content-Digest", "")

        text, claimed = self._persist(fetch)
        expected = version if version.startswith("sha256:") else claimed
        if len(text) > _LARGEST_MANIFEST:
            raise Failure(f"the manifest of {self.reference} is too large", "is it an image?")
        if expected.startswith("sha256:") and Blob.of("", text).digest != expected:
            raise Failure(
                f"the manifest of {self.reference} does not have the digest {expected[:71]}",
                "the registry's copy is damaged or was replaced; nothing was kept",
            )
        return text

    def _request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Body = None,
        timeout: tuple[float, float] | None = None,
    ) -> requests.Response:
        """A token can expire at any moment, so a 401 counts only when a fresh one gets it too."""
        for _ in range(2):
            credential = self._authority.credential()
            response = self._http.send(
                method, url, credential=credential, headers=headers, body=body, timeout=timeout
            )
            if not self._is_challenge(response):
                return response
            response.close()
        raise self._authority.refusal()

    def _is_challenge(self, response: requests.Response) -> bool:
        """Only the registry itself may ask for a login: not a server that it redirects to."""
        if asks := response.status_code == 401 and transport.same_server(response.url, self._base):
            self._authority.accept(response)
        return asks

    def _expect(self, response: requests.Response) -> requests.Response:
        """The response, if it is a success. What may pass is raised as an error of `requests`."""
        if (status := response.status_code) < 300:
            return response
        code, said = "", response.reason or ""
        with suppress(LookupError, RecursionError, TypeError, ValueError):
            error = json.loads(transport.read(response, 1 << 16))["errors"][0]
            code, said = error["code"], error["message"]
        answer = f"{status} {self._authority.scrub(str(said))[:300]}"
        if status >= 500 or status in (408, 429):
            raise requests.HTTPError(f"it answers {answer}")
        message = f"{self.reference.host} refuses {self.reference.repository}: {answer}"
        if code == "DIGEST_INVALID":
            raise WrongDigest(message, "try again")
        hints = {
            403: self._authority.refusal().hint if status == 403 else None,
            404: "the registry has lost a part of it; push the image again",
            413: "the registry, or a proxy before it, limits a layer's size; ask its admin",
        }
        raise Failure(message, hints.get(status, "check the address, and that it may be used so"))

    def _persist(self, action: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return action()
            except requests.RequestException as error:
                if (failures := failures + 1) == _ATTEMPTS:
                    failure = transport.unreachable(self.reference.host, error)
                    busy = isinstance(error, requests.HTTPError)
                    hint = "try again later" if busy else failure.hint
                    raise Failure(self._authority.scrub(failure.message), hint) from None
                time.sleep(failures / 2)


class _Upload:
    """A request's body that has a length, reports progress, and can be sent again."""

    def __init__(self, file: BinaryIO, size: int, advance: Advance) -> None:
        self._file = file
        self._size = size
        self._advance = advance

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        self.rewind()
        while chunk := self._file.read(_CHUNK):
            self._advance(len(chunk))
            yield chunk

    def rewind(self) -> None:
        self._advance(-self._file.tell())
        self._file.seek(0)
