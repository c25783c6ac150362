"""Where packages come from: the libraries' own defaults, unless a mirror is set."""

import configparser
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuimage import files, paths
from gpuimage.errors import Failure
from gpuimage.spec.site import Site

CHANNEL = "conda-forge"
NETWORK_HINT = "run this on a node with internet, or set [mirrors] in the site file"
CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("PIP_CERT", "CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"),
)
"""The variables by which programs find the certificates to trust."""


@dataclass(frozen=True)
class Sources:
    mirrors: Mapping[str, str] = field(default_factory=dict)
    ca_bundle: str | None = None
    offline: bool = False

    @classmethod
    def of(cls, site: Site, *, offline: bool = False) -> "Sources":
        alias = os.environ.get("CONDA_CHANNEL_ALIAS")
        inherited = {"pypi": _pip_index(), "conda": alias and f"{alias.rstrip('/')}/{CHANNEL}"}
        given = {**inherited, **site.mirrors}
        mirrors = {kind: url.rstrip("/") for kind, url in given.items() if url}
        return cls(mirrors, _ca_bundle(site.ca), offline)

    def require_network(self, need: str) -> None:
        if self.offline:
            raise Failure(
                f"{need}, and --offline forbids downloads", "run it once without --offline"
            )

    def uv_variables(self, pytorch_index: str | None) -> dict[str, str]:
        """Settings for uv. They go in its environment, where `ps` does not show a password."""
        variables = {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
        variables["UV_HTTP_TIMEOUT"] = str(timeout())
        if mirror := self.mirrors.get("pypi"):
            variables["UV_DEFAULT_INDEX"] = mirror
        if pytorch_index and (mirror := self.mirrors.get("pytorch")):
            variables["UV_INDEX"] = f"{mirror}/{pytorch_index}"
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # it has stale copies of PyPI
        elif pytorch_index:
            variables["UV_TORCH_BACKEND"] = pytorch_index
        return variables


def timeout() -> int:
    """The seconds that a server may stay silent."""
    text = os.environ.get("GPUIMAGE_TIMEOUT", "60")
    if not text.isdecimal() or not int(text):
        raise Failure(f"GPUIMAGE_TIMEOUT is '{text}'", "set it to a number of seconds")
    return int(text)


def proxies() -> dict[str, str]:
    """The user's proxy settings, for programs that get no other variable of the host."""
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    return {name: value for name, value in os.environ.items() if name.lower() in names}


def redact(text: object) -> str:
    """Text without the passwords and signed queries of the addresses in it."""
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\")]*=[^\s'\")]*", "", str(text))


def _pip_index() -> str | None:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if url := os.environ.get(variable):
            return url
    home = paths.user_home() or Path("/")
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read(["/etc/pip.conf", home / ".pip/pip.conf", home / ".config/pip/pip.conf"])
    except (configparser.Error, UnicodeError):
        return None
    return config.get("global", "index-url", fallback=None)


def _ca_bundle(private: str | None) -> str | None:
    """The certificates that this machine trusts, with the site's own authority added."""
    candidates = (
        os.environ.get("SSL_CERT_FILE"),
        os.environ.get("REQUESTS_CA_BUNDLE"),
        ssl.get_default_verify_paths().cafile,
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
    )
    system = next((path for path in candidates if path and os.path.isfile(path)), None)
    if not private:
        return system
    if not os.path.isfile(private):
        raise Failure(
            f"the site's CA file {private} does not exist", "correct `ca` in the site file"
        )
    text = "\n".join(Path(path).read_text("utf-8", "ignore") for path in (system, private) if path)
    bundle = paths.cache() / "certificates" / f"{files.fingerprint(text)[:16]}.pem"
    if not bundle.exists():
        files.write_text(bundle, text)
    return str(bundle)
