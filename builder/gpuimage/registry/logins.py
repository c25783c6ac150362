"""The logins that Apptainer, Docker and Podman have saved. gpuimage saves none of its own."""

import base64
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuimage import console, paths, process, sources
from gpuimage.errors import Failure
from gpuimage.registry.reference import Reference, canonical

_TOKEN_USER = "<token>"  # Docker's mark for a secret that is an OAuth refresh token


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)
    source: str
    """Where it was found."""

    @property
    def is_refresh_token(self) -> bool:
        return self.user == _TOKEN_USER

    @property
    def encoded(self) -> str:
        pair = f"{self.user}:{self.secret}".encode(errors="surrogateescape")
        return base64.b64encode(pair).decode()


def find(reference: Reference) -> Login | None:
    for prefix in ("APPTAINER_DOCKER", "SINGULARITY_DOCKER"):
        if secret := os.environ.get(f"{prefix}_PASSWORD"):
            return Login(os.environ.get(f"{prefix}_USERNAME", ""), secret, f"{prefix}_PASSWORD")
    for path in filter(os.path.isfile, _files()):
        try:
            config = json.loads(path.read_bytes())
            if login := _from_helper(config, reference) or _from_file(config, reference, path):
                return login
        except (AttributeError, OSError, TypeError, ValueError):
            console.warn(f"the logins in {path} cannot be read", "log in again")
    return None


def _files() -> Iterator[Path]:
    home = paths.user_home()
    if chosen := os.environ.get("REGISTRY_AUTH_FILE"):
        yield Path(chosen)
    for variable, default, name in (
        ("APPTAINER_CONFIGDIR", ".apptainer", "docker-config.json"),
        ("SINGULARITY_CONFIGDIR", ".singularity", "docker-config.json"),
        ("DOCKER_CONFIG", ".docker", "config.json"),
        ("XDG_RUNTIME_DIR", None, "containers/auth.json"),
        ("XDG_CONFIG_HOME", ".config", "containers/auth.json"),
    ):
        if folder := os.environ.get(variable) or (home and default and home / default):
            yield Path(folder, name)


def _keys(table: dict[str, Any], reference: Reference) -> list[str]:
    """The keys that cover this repository, the most specific first."""

    def covers(key: str) -> bool:
        host, _, folder = key.rpartition("://")[2].rstrip("/").partition("/")
        whole = "://" in key or not folder  # Docker writes https://HOST/v1/
        inside = whole or f"{reference.repository}/".startswith(f"{folder}/")
        return inside and canonical(host) == reference.host

    return sorted(filter(covers, table), key=lambda key: ("://" in key, -len(key)))


def _from_file(config: dict[str, Any], reference: Reference, path: Path) -> Login | None:
    entries = config.get("auths") or {}
    for entry in (entries[key] for key in _keys(entries, reference)):
        if token := entry.get("identitytoken"):
            return Login(_TOKEN_USER, str(token), str(path))
        if pair := entry.get("auth"):
            user, _, secret = base64.b64decode(pair).decode().partition(":")
            return Login(user, secret, str(path))
        if secret := entry.get("password"):
            return Login(str(entry.get("username", "")), str(secret), str(path))
    return None


def _from_helper(config: dict[str, Any], reference: Reference) -> Login | None:
    """Docker can keep secrets in a keyring, which a program of the user's choice reads."""
    helpers = config.get("credHelpers") or {}
    known = _keys(helpers, reference) or _keys(config.get("auths") or {}, reference)
    server = known[0] if known else reference.host
    name = helpers.get(server) or config.get("credsStore")
    if not name or not re.fullmatch(r"[\w.-]+", name):
        return None
    program = f"docker-credential-{name}"
    try:
        text = process.run([program, "get"], "a login", stdin=server, timeout=sources.timeout())
    except process.ProgramFailed:  # it has none for this registry
        return None
    except Failure:
        console.warn(f"{program} is missing or does not answer, so its logins are not used")
        return None
    answer = json.loads(text)
    secret = answer.get("Secret")
    return Login(str(answer.get("Username", "")), str(secret), program) if secret else None
