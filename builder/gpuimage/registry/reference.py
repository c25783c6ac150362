"""The address of an image in a registry."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from gpuimage.errors import Failure
from gpuimage.spec.site import Site

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_FORM = "write it like oras://HOST/REPOSITORY:TAG"
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_HOST = re.compile(rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\])(:[0-9]{{1,5}})?")
_FOLDER = re.compile(r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


@dataclass(frozen=True)
class Reference:
    scheme: str
    """`oras` for a SIF file, `docker` for an image in layers."""
    host: str
    repository: str
    tag: str = "latest"
    digest: str | None = None
    """Of the registry's manifest. It outranks the tag."""

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]

    def __str__(self) -> str:
        version = f"@{self.digest}" if self.digest else f":{self.tag}"
        return f"{self.scheme}://{self.host}/{self.repository}{version}"


def resolve(text: str, site: Site) -> Reference:
    """A whole reference, or a name in the default registry."""
    if "://" in text:
        return parse(text)
    _refuse_password(text)
    first, slash, _ = text.partition("/")
    if slash and _is_host(first):
        raise Failure(
            f"'{text}' does not say what it is", f"write oras://{text} or docker://{text}"
        )
    default = os.environ.get("GPUIMAGE_REGISTRY") or site.registry
    if not default:
        raise Failure(
            f"there is no default registry in which to look for '{text}'",
            f"{_FORM}, or set `registry` in the site file",
        )
    return parse(f"{'' if '://' in default else 'oras://'}{default.rstrip('/')}/{text}")


def parse(text: str) -> Reference:
    scheme, _, rest = text.partition("://")
    _refuse_password(rest)
    if scheme not in ("oras", "docker"):
        raise Failure(f"{scheme}:// is not oras:// or docker://", _FORM)
    rest, pinned, digest = rest.partition("@")
    host, slash, path = rest.partition("/")
    if scheme == "docker" and not (slash and _is_host(host)):
        host, path = _docker_default(), rest
    host = canonical(host)
    repository, tagged, tag = path.partition(":")
    if scheme == "docker" and "/" not in repository and host == _docker_default():
        repository = f"library/{repository}"
    if not _is_valid_host(host):
        raise Failure(f"'{host}' is not a registry's host", _FORM)
    if len(repository) > 255 or not all(map(_FOLDER.fullmatch, repository.split("/"))):
        raise Failure(
            f"'{repository}' is not a repository's name",
            f"{_FORM}, with lower-case letters, digits and . _ - / in REPOSITORY",
        )
    if tagged and not _TAG.fullmatch(tag):
        raise Failure(f"'{tag}' is not a tag", "use up to 128 letters, digits and . _ -")
    if pinned and not DIGEST.fullmatch(digest):
        raise Failure(f"'{digest}' is not a digest", "write @sha256: and all 64 of its digits")
    return Reference(scheme, host, repository, tag or "latest", digest or None)


def canonical(host: str) -> str:
    """Docker's own registry is known by one name, and answers under another."""
    host = host.lower()
    if is_loopback(host):
        return host  # and the docker SDK, which is slow to import, is not needed
    from docker import auth

    return _docker_default() if host == auth.INDEX_NAME else host


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    return False


def _docker_default() -> str:
    from docker import auth

    return str(urlsplit(auth.INDEX_URL).netloc)


def _is_host(word: str) -> bool:
    return "." in word or ":" in word or word == "localhost"


def _is_valid_host(host: str) -> bool:
    try:
        return _HOST.fullmatch(host) is not None and urlsplit(f"//{host}").port != 0
    except ValueError:
        return False


def _refuse_password(text: str) -> None:
    """Without repeating it."""
    if re.search(r"@(?!sha[0-9]+:[^/@]*$)", text):
        raise Failure(
            "a reference takes no login: only sha256:DIGEST may follow its @",
            "log in with `apptainer registry login` or `docker login`",
        )
