"""HTTP sessions that trust the site's certificates."""

import threading
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from gpuimage.fetch import tls
from gpuimage.fetch.sources import Sources
from gpuimage.host.secrets import redact

_thread = threading.local()


def session(sources: Sources, reconnections: int = 0) -> requests.Session:
    made = requests.Session()
    retry = Retry(reconnections, read=False, respect_retry_after_header=False)
    made.mount("http://", HTTPAdapter(max_retries=retry))
    made.mount("https://", _Trusting(sources.ca_bundle or DEFAULT_CA_BUNDLE_PATH, retry))
    return made


def kept_session(sources: Sources, reconnections: int = 0) -> requests.Session:
    """Return this thread's session, whose connections stay open from one request to the next."""
    if (kept := vars(_thread).get(key := f"{sources.ca_bundle} {reconnections}")) is None:
        kept = vars(_thread)[key] = session(sources, reconnections)
    return kept


def cause(error: requests.RequestException) -> str:
    """Return the innermost cause of a failed request, without urllib3's wrappers."""
    inner: BaseException = error
    while deeper := inner.__cause__ or inner.__context__:
        inner = deeper
    return redact(getattr(inner, "strerror", None) or inner)


class _Trusting(HTTPAdapter):
    """Gives every connection the same TLS context."""

    def __init__(self, bundle: str, retry: Retry) -> None:
        super().__init__(max_retries=retry)
        self._bundle = bundle

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, settings = super().build_connection_pool_key_attributes(request, True, cert)
        try:
            return host, {**settings, "ssl_context": tls.context(self._bundle)}
        except OSError as error:
            raise requests.exceptions.SSLError(error) from error

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if conn.proxy and conn.proxy.scheme == "https":  # that connection has its own context
            super().cert_verify(conn, url, self._bundle, cert)  # type: ignore[no-untyped-call]
