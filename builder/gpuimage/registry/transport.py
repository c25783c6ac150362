"""HTTP with time-outs, and with redirects that never carry a credential to another server."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from http.cookiejar import DefaultCookiePolicy
from urllib.parse import urljoin, urlsplit

import requests

from gpuimage import __version__, download, sources
from gpuimage.errors import Failure
from gpuimage.registry.reference import is_loopback
from gpuimage.sources import Sources

Body = bytes | Iterable[bytes] | None

_FIRST_ANSWER_SECONDS = 8
_MOST_REDIRECTS = 10


class Transport:
    def __init__(self, origin: Sources) -> None:
        self._session = download.session(origin)
        self._session.headers["User-Agent"] = f"gpuimage/{__version__}"
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    def greet(self, host: str) -> tuple[str, requests.Response]:
        """A registry's address with its scheme, and its first answer. With no network this fails
        within seconds: it runs in a thread, since no time-out covers the look-up of a name.
        """
        seconds = sources.timeout() if "GPUIMAGE_TIMEOUT" in os.environ else _FIRST_ANSWER_SECONDS
        try:
            return _within(seconds, lambda: self._greet(host, seconds))
        except TimeoutError:
            raise Failure(
                f"cannot reach {host}: no answer within {seconds} s", _hint(None)
            ) from None
        except requests.RequestException as error:
            raise unreachable(host, error) from None

    def send(
        self,
        method: str,
        url: str,
        *,
        credential: tuple[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: Body = None,
        timeout: tuple[float, float] | None = None,
        follow: bool = True,
    ) -> requests.Response:
        """`credential` is a server's address, and the `Authorization` that it alone is shown."""

        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            # As `auth`, this also keeps requests from sending what ~/.netrc holds.
            if credential and same_server(request.url or "", credential[0]):
                request.headers["Authorization"] = credential[1]
            return request

        # A blob is checked against its digest, so any server may deliver it.
        is_blob = method in ("GET", "HEAD") and "/blobs/sha256:" in url
        for _ in range(_MOST_REDIRECTS):
            try:
                parts = urlsplit(url)
                direct = {"no_proxy": parts.hostname or ""} if is_loopback(parts.netloc) else None
                response = self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    auth=authorise,
                    proxies=direct,
                    timeout=timeout or sources.timeout(),
                    allow_redirects=False,
                    stream=True,
                )
            except ValueError:
                raise requests.exceptions.InvalidURL("a server named an unusable address") from None
            if not (follow and response.is_redirect):
                return response
            response.close()
            url = location(response, may_be_plain=is_blob)
            if response.status_code == 303 and method != "HEAD":
                method, body = "GET", None
        raise requests.TooManyRedirects("it redirects without end")

    def _greet(self, host: str, seconds: float) -> tuple[str, requests.Response]:
        timeout = (seconds * 0.4, seconds)  # which leaves time for a name's second address
        plain = os.environ.get("GPUIMAGE_PLAIN_HTTP", "").replace(",", " ").lower().split()
        if is_loopback(host) or host in plain:
            with suppress(requests.ConnectionError):
                response = self.send("GET", f"http://{host}/v2/", timeout=timeout, follow=False)
                if response.status_code != 400 and not response.is_redirect:  # else it wants TLS
                    return f"http://{host}", response
        return f"https://{host}", self.send("GET", f"https://{host}/v2/", timeout=timeout)


def location(response: requests.Response, *, may_be_plain: bool = False) -> str:
    """Where an answer points. It may not lead from TLS to plain HTTP."""
    server = urlsplit(response.url)
    try:
        url = urljoin(response.url, response.headers["Location"])
        scheme = urlsplit(url).scheme
    except (KeyError, ValueError):
        raise Failure(
            f"{server.hostname} did not say where to go on", "is it an OCI registry?"
        ) from None
    if scheme not in ("https", "http" if may_be_plain else server.scheme):
        raise Failure(
            f"{server.hostname} points to an address without TLS: {sources.redact(url)[:200]}",
            "tell its admin; behind a proxy, a registry needs X-Forwarded-Proto",
        )
    return url


def same_server(one: str, other: str) -> bool:
    def server(url: str) -> tuple[str, str]:
        parts = urlsplit(url)
        default_port = ":443" if parts.scheme == "https" else ":80"
        return parts.scheme, parts.netloc.lower().removesuffix(default_port)

    return server(one) == server(other)


def read(response: requests.Response, limit: int) -> bytes:
    """A small answer's body, or its first `limit` bytes and a few more."""
    body = bytearray()
    with response:
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > limit:
                break
    return bytes(body)


def unreachable(host: str, error: requests.RequestException) -> Failure:
    return Failure(f"cannot reach {host}: {download.cause(error)}", _hint(error))


def _hint(error: requests.RequestException | None) -> str:
    if isinstance(error, requests.exceptions.ProxyError):
        return "check HTTPS_PROXY, or add the registry to NO_PROXY"
    if isinstance(error, requests.exceptions.SSLError):
        if "CERTIFICATE" in str(error).upper():
            return "name its authority's certificate as `ca` in the site file, or in SSL_CERT_FILE"
        return "if it has no TLS, and you trust the network, list it in GPUIMAGE_PLAIN_HTTP"
    return (
        "check the address. If this node has no network, use one that has, such as the login "
        "node, or set HTTPS_PROXY"
    )


def _within(
    seconds: float, action: Callable[[], tuple[str, requests.Response]]
) -> tuple[str, requests.Response]:
    outcome: Future[tuple[str, requests.Response]] = Future()

    def work() -> None:
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result(seconds)
