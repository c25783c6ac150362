"""The store: immutable images named by their SHA-256, and the pointers to them.

images/<sha256>.sif    an image
images/<sha256>.json   the manifest of one that does not carry its own
names/<name>           a link to an image; `locks/` and `builds/` likewise, by digest
holds/<job>            a link to the image that a submitted job is pinned to
projects/<id>.json     what a project's recipe was when its image was built
default                the name, or the file, that `use` chose
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuimage import console, files, paths
from gpuimage.errors import Failure, choices
from gpuimage.image import manifest as manifests
from gpuimage.image import sif
from gpuimage.image.manifest import Manifest
from gpuimage.spec.recipe import NAME
from gpuimage.spec.site import Site

POINTERS = ("names", "locks", "builds", "holds")
_DIGEST = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Image:
    path: Path
    name: str
    """As the user called it."""

    @cached_property
    def manifest(self) -> Manifest | None:
        sidecar = self.path.with_suffix(".json")
        text = sif.read(self.path, manifests.OBJECT_NAME)
        if (self.is_stored or "GPUIMAGE_LAUNCHER" in os.environ) and sidecar.exists():
            text = sidecar.read_bytes()
        return manifests.parse(text, str(self.path)) if text else None

    @property
    def is_stored(self) -> bool:
        return self.path.parent.name == "images" and _DIGEST.fullmatch(self.path.stem) is not None

    @cached_property
    def sha256(self) -> str:
        return self.path.stem if self.is_stored else files.sha256(self.path)

    @property
    def identity(self) -> str:
        """Changes when the content does, and costs no reading."""
        if self.is_stored:
            return self.sha256
        info = self.path.stat()
        return files.fingerprint([str(self.path), info.st_size, info.st_mtime_ns])


@dataclass(frozen=True)
class ProjectBuild:
    sha256: str
    recipe: str
    lock: str | None
    """The recipe's digest, and the SHA-256 of the lock's file."""


@dataclass(frozen=True)
class Store:
    root: Path

    def path(self, sha256: str) -> Path:
        return self.root / "images" / f"{sha256}.sif"

    def digests(self) -> list[str]:
        stems = (path.stem for path in (self.root / "images").glob("*.sif"))
        return sorted(filter(_DIGEST.fullmatch, stems))

    def follow(self, kind: str, key: str) -> str | None:
        """The digest that a pointer leads to, if that image is there."""
        try:
            sha256 = Path(os.readlink(self.root / kind / key)).stem
        except OSError:
            return None
        return sha256 if self.path(sha256).exists() else None

    def pointers(self, kind: str) -> dict[str, str]:
        keys = sorted(filter(NAME.fullmatch, (path.name for path in (self.root / kind).glob("*"))))
        return {key: sha256 for key in keys if (sha256 := self.follow(kind, key))}

    def point(self, kind: str, key: str, sha256: str) -> None:
        with files.replacing(self.root / kind / key) as draft:
            draft.symlink_to(Path("..", "images", f"{sha256}.sif"))

    def add(self, file: Path, sha256: str, name: str, sidecar: Manifest | None = None) -> Image:
        """Move a finished file in. It must be on the store's filesystem."""
        path = self.path(sha256)
        file.chmod(file.stat().st_mode & 0o444)
        with files.locked(self.root / ".lock"):  # `prune` must not see it before its name
            if sidecar:
                files.write_text(path.with_suffix(".json"), sidecar.to_json())
            path.parent.mkdir(exist_ok=True)
            file.replace(path)
            self.name(sha256, name)
        return Image(path, name)

    def name(self, sha256: str, name: str) -> None:
        """A job that asks for the name gets this image from now on, so a change is announced."""
        previous = self.follow("names", name)
        self.point("names", name, sha256)
        if previous and previous != sha256:
            console.say(f"the image that was {name} stays as {previous[:12]} until `prune`")

    @property
    def default(self) -> str | None:
        path = self.root / "default"
        return path.read_text().strip() if path.exists() else None

    def set_default(self, reference: str) -> None:
        files.write_text(self.root / "default", f"{reference}\n")

    def project_build(self, recipe: Path) -> ProjectBuild | None:
        try:
            data = json.loads(self._project_file(recipe).read_text())
        except (OSError, ValueError):
            return None
        build = ProjectBuild(data["sha256"], data["recipe"], data["lock"])
        return build if self.path(build.sha256).exists() else None

    def record_project(self, recipe: Path, build: ProjectBuild) -> None:
        data = {"path": str(recipe.resolve())} | vars(build)
        files.write_text(self._project_file(recipe), json.dumps(data))

    def projects(self) -> dict[Path, str]:
        """The image of each project whose recipe still exists."""
        records = (json.loads(path.read_text()) for path in (self.root / "projects").glob("*.json"))
        return {Path(r["path"]): r["sha256"] for r in records if os.path.exists(r["path"])}

    def forget_projects(self, sha256: str) -> None:
        for recipe in (path for path, each in self.projects().items() if each == sha256):
            self._project_file(recipe).unlink(missing_ok=True)

    def _project_file(self, recipe: Path) -> Path:
        return self.root / "projects" / f"{files.fingerprint(str(recipe.resolve()))[:32]}.json"


def own() -> Store:
    return Store(paths.home())


def searched(site: Site) -> list[Store]:
    """The user's store, then the read-only ones that the site lists."""
    return [own(), *(Store(Path(os.path.expandvars(root)).expanduser()) for root in site.stores)]


def named(site: Site) -> dict[str, Image]:
    found: dict[str, Image] = {}
    for store in searched(site):
        for name, sha256 in store.pointers("names").items():
            found.setdefault(name, Image(store.path(sha256), name))
    return found


def find(reference: str, site: Site) -> Image:
    """The image with this name, this digest (or the start of one), or this path."""
    for image in _matching(reference, site):
        return image
    from gpuimage.spec.recipe import shipped

    if reference in shipped():
        raise Failure(f"{reference} is not built yet", f"build it: gpuimage build {reference}")
    names = named(site)
    raise Failure(
        f"no image or SIF file named '{reference}'",
        choices(reference, names) if names else "build one: gpuimage build RECIPE",
    )


def _matching(reference: str, site: Site) -> Iterator[Image]:
    stores = searched(site)
    for store in stores if NAME.fullmatch(reference) else ():
        if sha256 := store.follow("names", reference):
            yield Image(store.path(sha256), reference)
    if os.path.isfile(reference):
        yield Image(Path(reference).resolve(), Path(reference).stem[:40])
    if start := re.fullmatch(r"(?:sha256:)?([0-9a-f]{6,64})", reference):
        found = {d: s for s in reversed(stores) for d in s.digests() if d.startswith(start[1])}
        if len(found) > 1:
            raise Failure(f"'{reference}' starts {len(found)} digests", "give more of it")
        for sha256, store in found.items():
            names = [name for name, each in store.pointers("names").items() if each == sha256]
            yield Image(store.path(sha256), names[0] if names else sha256[:12])
