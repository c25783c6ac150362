"""Docker and Podman, through their own commands.

Those know the user's contexts and logins, and Podman's needs no service. The docker SDK has no
BuildKit either, without which a build takes no secrets.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuimage import process
from gpuimage.errors import Failure
from gpuimage.image import manifest as manifests
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image

PREFIXES = {"docker": "docker-daemon:", "podman": "podman:"}
MANIFEST_LABEL = "gpuimage.manifest"
IMAGE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*")

_PATIENCE = 60  # seconds, for a question that an engine in good health answers at once
_REMEDIES = {
    "docker": "start dockerd, join the group `docker`, or set DOCKER_HOST",
    "podman": "`podman info` has to work for you",
}


@dataclass(frozen=True)
class Engine:
    name: str
    program: Path

    def __str__(self) -> str:
        return self.name.title()

    def run(
        self,
        words: process.Command,
        doing: str,
        timeout: float | None = None,
        cwd: Path | None = None,
    ) -> str:
        env = os.environ | {"DOCKER_BUILDKIT": "1"}
        return process.run([self.program, *words], doing, env=env, timeout=timeout, cwd=cwd)

    def ask(self, *words: str) -> str:
        return self.run(words, f"asking {self}", _PATIENCE)

    def tidy(self, *words: str) -> None:
        """Remove something that is only in the way. An error here must not hide an earlier one."""
        with suppress(Failure):
            self.run(words, "tidying up", 10 * _PATIENCE)

    def image(self, name: str) -> "EngineImage | None":
        try:
            data = json.loads(self.ask("image", "inspect", name))[0]
        except process.ProgramFailed as error:
            if re.search("no such (image|object)|image not known", error.output, re.IGNORECASE):
                return None
            if re.search("reference format|must be lowercase", error.output):
                return None
            raise Failure(error.message, _REMEDIES[self.name]) from None
        config = data.get("Config") or {}
        return EngineImage(
            path=Path(PREFIXES[self.name] + name),
            name=PREFIXES[self.name] + name,
            engine=self,
            id=data["Id"],
            env=dict(each.partition("=")[::2] for each in config.get("Env") or ()),
            labels=config.get("Labels") or {},
        )

    @property
    def signal_flags(self) -> list[str]:
        """Process 1 ignores SIGTERM, so the program must be another. Podman may have no init."""
        return ["--init"] if self.name == "docker" else ["--pid", "host"]

    def base_flags(self, base: str) -> list[str]:
        """Podman does not take a short name for one of Docker's own registry, unless told to."""
        if self.name == "podman" and self.image(base) is None:
            from docker import auth

            base = "/".join(auth.resolve_repository_name(base))
        return ["--build-arg", f"BASE={base}", *self.registry_flags(base)]

    def registry_flags(self, reference: str) -> list[str]:
        """A registry on loopback needs no TLS. Docker knows that itself."""
        local = re.match(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?/", reference)
        return ["--tls-verify=false"] if local and self.name == "podman" else []


@dataclass(frozen=True)
class EngineImage(Image):
    """An image that an engine keeps. It is no file, so its `path` is only its reference."""

    engine: Engine
    id: str
    env: Mapping[str, str]
    labels: Mapping[str, str]

    @cached_property
    def manifest(self) -> Manifest | None:
        """Without its packages, which would be too much for a label."""
        text = self.labels.get(MANIFEST_LABEL)
        return manifests.parse(text, self.name) if text else None


def is_engine_reference(text: str) -> bool:
    return text.startswith(tuple(PREFIXES.values()))


def find_image(reference: str) -> EngineImage:
    """The image that `docker-daemon:NAME` or `podman:NAME` stands for."""
    kind = next(kind for kind, prefix in PREFIXES.items() if reference.startswith(prefix))
    name = reference.removeprefix(PREFIXES[kind]).removeprefix("//")
    if not IMAGE_NAME.fullmatch(name):
        raise Failure(f"'{reference}' names no image", f"write {PREFIXES[kind]}NAME[:TAG]")
    engine = next(_installed(kind))
    if image := engine.image(name):
        return image
    raise Failure(
        f"{engine} has no image named '{name}'",
        f"`{kind} images` lists those it has; gpuimage build --builder {kind} makes one",
    )


def for_building(kind: str) -> Engine:
    """An engine that answers, and whose `build` takes secrets."""
    for engine in _installed(kind):
        with suppress(process.ProgramFailed):
            if "--secret" in engine.ask("build", "--help"):
                break
    else:
        engine = next(_installed(kind))
        _require_answer(engine)
        raise Failure(
            f"{engine.program} cannot pass secrets to a build",
            "install Docker's buildx plugin" if kind == "docker" else "upgrade Podman",
        )
    _require_answer(engine)
    return engine


def _require_answer(engine: Engine) -> None:
    try:
        engine.ask("images", "--quiet", "gpuimage")
    except process.ProgramFailed as error:
        cause = error.output.strip().rpartition("\n")[2]
        raise Failure(f"{engine} does not answer: {cause}", _REMEDIES[engine.name]) from None


def _installed(kind: str) -> Iterator[Engine]:
    """Each such command on PATH, since a bare client may hide the distribution's complete one."""
    programs = (Path(folder, kind).absolute() for folder in os.get_exec_path())
    found = [path for path in programs if os.access(path, os.X_OK) and path.is_file()]
    if not found:
        raise Failure(f"{kind} is not installed", f"install {kind.title()}, or put it on PATH")
    return (Engine(kind, program) for program in found)
