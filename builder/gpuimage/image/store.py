"""The store: immutable images named by their SHA-256, and the pointers to them.

images/<sha256>.sif    an image, or an overlay over another one here
images/<sha256>.json   the manifest of one that does not carry its own
images/<sha256>.parts  where its parts lie, for later builds
names/<name>           a link to an image; `locks/` and `builds/` likewise, by digest
holds/<job>            a link to the image that a submitted job is pinned to
projects/<id>.json     what a project's recipe was when its image was built, or a module's image
default                the name, or the file, that `use` chose
"""

import json
import os
import re
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuimage.compat.verdict import Gpu, Verdict, judge
from gpuimage.host import console, files, paths
from gpuimage.host.errors import Error
from gpuimage.image import manifest as manifests
from gpuimage.image import sif
from gpuimage.image.manifest import Manifest
from gpuimage.spec.names import NAME
from gpuimage.spec.site import Site

POINTERS = ("names", "locks", "builds", "holds")
OVERLAY_OBJECT = "gpuimage-overlay.json"
_SIDECARS = (".json", ".parts")
_DIGEST = re.compile(r"[0-9a-f]{64}")


class Image:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        """As the user called it."""
        self.recipe: Path | None = None
        """The recipe by which it was found. Copies of a project share one image."""

    @cached_property
    def manifest(self) -> Manifest | None:
        sidecar = self.path.with_suffix(".json")
        text = sif.read(self.path, manifests.OBJECT_NAME)
        if (self.is_stored or "GPUIMAGE_LAUNCHER" in os.environ) and sidecar.exists():
            text = sidecar.read_bytes()
        return manifests.parse(text, str(self.path)) if text else None

    @cached_property
    def overlay(self) -> dict[str, Any] | None:
        """Return what an overlay says of itself (see `overlay.py`), or None for a whole image."""
        if not (text := sif.read(self.path, OVERLAY_OBJECT)):
            return None
        with suppress(KeyError, RecursionError, TypeError, ValueError):
            if _DIGEST.fullmatch((described := dict(json.loads(text)))["base"]):
                return described
        raise sif.damaged(self.path)

    @cached_property
    def base(self) -> "Image | None":
        """Return the image that an overlay lies over."""
        if not self.overlay:
            return None
        if not (path := self.path.with_name(f"{self.overlay['base']}.sif")).exists():
            raise Error(
                f"{self.path} is only an overlay, and the image below it is not beside it",
                "in its project, `gpuimage build` makes a whole image, and `-o FILE` copies that",
            )
        return Image(path, self.name)

    @property
    def files(self) -> list["Image"]:
        """List the image, after its base if it has one."""
        return [self.base, self] if self.base else [self]

    @property
    def size(self) -> int:
        return sum(each.path.stat().st_size for each in self.files)

    @property
    def is_stored(self) -> bool:
        return self.path.parent.name == "images" and _DIGEST.fullmatch(self.path.stem) is not None

    @cached_property
    def sha256(self) -> str:
        return self.path.stem if self.is_stored else files.sha256(self.path)

    @property
    def identity(self) -> str:
        """Return a key that changes with the content, without reading the file."""
        if self.is_stored:
            return self.sha256
        info = self.path.stat()
        return files.fingerprint([str(self.path), info.st_size, info.st_mtime_ns])

    def require_usable(self) -> None:
        """Refuse now, and not in a job, a file that is no image, is cut short or lacks its base."""
        for each in self.files:
            _ = each.manifest

    def verdict(self, gpu: Gpu) -> Verdict:
        if self.manifest is None:
            return Verdict(gpu, "unknown", ("it has no manifest; `gpuimage pull` makes one",))
        return judge(self.manifest.needs, gpu)


class ProjectBuild(NamedTuple):
    sha256: str
    recipe: str
    lock: str | None
    """The recipe's digest, and the SHA-256 of the lock's file."""
    name: str | None = None
    stamp: str | None = None
    """While `stamp_of` gives this, both files are unchanged, and a launch need not parse them."""
    built_in: Mapping[str, tuple[int, str]] = {}
    """The time and the SHA-256 of each of the project's files that went into the image."""

    def edited(self, directory: Path) -> str | None:
        """Return one of those files that has changed. Only one with another time is read."""
        for name, (time, sha256) in self.built_in.items():
            path = directory / name
            with suppress(OSError):
                if path.stat().st_mtime_ns == time or files.sha256(path) == sha256:
                    continue
            return name
        return None


class Store(NamedTuple):
    root: Path

    def path(self, sha256: str) -> Path:
        return self.root / "images" / f"{sha256}.sif"

    @property
    def is_open(self) -> bool:
        """Tell whether it is there, and no umask or group keeps this user from its images."""
        images = self.root / "images"
        return os.access(images if os.path.exists(images) else self.root, os.X_OK)

    def digests(self) -> list[str]:
        stems = (path.stem for path in (self.root / "images").glob("*.sif"))
        return sorted(filter(_DIGEST.fullmatch, stems))

    def follow(self, kind: str, key: str) -> str | None:
        """Return the digest that a pointer leads to, if that image is there."""
        try:
            sha256 = Path(os.readlink(self.root / kind / key)).stem
        except OSError:
            return None
        return sha256 if os.path.exists(self.path(sha256)) else None

    def pointers(self, kind: str) -> dict[str, str]:
        keys = sorted(filter(NAME.fullmatch, (path.name for path in (self.root / kind).glob("*"))))
        return {key: sha256 for key in keys if (sha256 := self.follow(kind, key))}

    def names_of(self, sha256: str) -> list[str]:
        return [name for name, each in self.pointers("names").items() if each == sha256]

    def point(self, kind: str, key: str, sha256: str) -> None:
        with files.replacing(self.root / kind / key) as draft:
            draft.symlink_to(Path("..", "images", f"{sha256}.sif"))

    def add(self, file: Path, sha256: str, name: str, sidecar: Manifest | None = None) -> Image:
        """Move a finished file in, with its index of parts, from the store's filesystem."""
        path = self.path(sha256)
        file.chmod(file.stat().st_mode & 0o444)
        with files.locked(self.root / ".lock"):  # `prune` must not see it before its name
            if sidecar:
                files.write_text(path.with_suffix(".json"), sidecar.to_json())
            path.parent.mkdir(exist_ok=True)
            file.replace(path)
            with suppress(FileNotFoundError):
                file.with_suffix(".parts").replace(path.with_suffix(".parts"))
            self.name(sha256, name)
        return Image(path, name)

    def name(self, sha256: str, name: str) -> None:
        """Point a name at an image. Queued jobs that use the name get it too, so say so."""
        previous = self.follow("names", name)
        self.point("names", name, sha256)
        if previous and previous != sha256:
            console.say(f"the image that was {name} stays as {previous[:12]} until `prune`")

    def delete(self, sha256: str) -> int:
        """Delete an image with the pointers to it, and return the bytes freed."""
        for kind in POINTERS:
            for key, target in self.pointers(kind).items():
                if target == sha256:
                    (self.root / kind / key).unlink()
        path = self.path(sha256)
        size = path.stat().st_size
        path.unlink()
        for suffix in _SIDECARS:
            path.with_suffix(suffix).unlink(missing_ok=True)
        return size

    def bases(self) -> dict[str, str]:
        """Return the digest of each overlay's base, by the overlay's."""
        found = {}
        for sha256 in self.digests():
            with suppress(Error, OSError):  # a damaged image needs nothing
                if overlay := Image(self.path(sha256), sha256).overlay:
                    found[sha256] = overlay["base"]
        return found

    def unwanted(self) -> list[str]:
        """List the images that no name, project, module or default leads to."""
        wanted = {*self.pointers("names").values(), *self.projects().values()}
        return [d for d in self.digests() if d not in wanted and str(self.path(d)) != self.default]

    @property
    def default(self) -> str | None:
        path = self.root / "default"
        return os.fsdecode(path.read_bytes()).strip() if path.exists() else None

    def set_default(self, reference: str) -> None:
        files.write_text(self.root / "default", f"{reference}\n")

    def forget_default(self, references: Collection[str]) -> None:
        if self.default in references:
            (self.root / "default").unlink()

    def project_build(self, recipe: Path) -> ProjectBuild | None:
        _, build = _read_record(self._project_file(recipe))
        return build if build and self.path(build.sha256).exists() else None

    def record_project(self, recipe: Path, build: ProjectBuild) -> None:
        data = {"path": str(recipe.resolve())} | build._asdict()
        files.write_text(self._project_file(recipe), json.dumps(data))

    def projects(self) -> dict[Path, str]:
        """Return the image of each recipe and module file that still exists."""
        return {path: build.sha256 for path, build in self._records() if os.path.exists(path)}

    def recipes_of(self, sha256: str) -> dict[Path, ProjectBuild]:
        """Return the recipes that an image was built from, and what each was then."""
        return {path: build for path, build in self._recipes(sha256) if os.path.exists(path)}

    def modules_of(self, sha256: str) -> list[Path]:
        """List the module files that are pinned to an image."""
        recipes = self.recipes_of(sha256)
        return [
            path for path, each in self.projects().items() if each == sha256 and path not in recipes
        ]

    def vanished_recipe(self, sha256: str) -> Path | None:
        """Return a recipe of this image that is no longer in its place.

        A project that was moved still finds its image by its lock, and nothing tells where it went.
        """
        return next((path for path, _ in self._recipes(sha256) if not os.path.exists(path)), None)

    def forget_projects(self, sha256: str) -> None:
        for file in (self.root / "projects").glob("*.json"):
            if (build := _read_record(file)[1]) and build.sha256 == sha256:
                file.unlink(missing_ok=True)

    def _recipes(self, sha256: str) -> list[tuple[Path, ProjectBuild]]:
        return [
            (path, build)
            for path, build in self._records()
            if build.sha256 == sha256
            if build.lock or path.suffix == ".toml"  # the others are module files
        ]

    def _records(self) -> list[tuple[Path, ProjectBuild]]:
        records = map(_read_record, sorted((self.root / "projects").glob("*.json")))
        return [(path, build) for path, build in records if build]

    def _project_file(self, recipe: Path) -> Path:
        return self.root / "projects" / f"{files.fingerprint(str(recipe.resolve()))[:32]}.json"


def stamp_of(recipe: Path) -> str:
    """Return checksums of a recipe's path, its file and its lock's."""
    present = filter(Path.exists, (recipe, recipe.with_suffix(".lock")))
    contents = (bytes(recipe.absolute()), *map(Path.read_bytes, present))
    return " ".join(f"{len(each)}:{zlib.crc32(each):08x}" for each in contents)


def _read_record(file: Path) -> tuple[Path, ProjectBuild | None]:
    """Read a project's record. One that a crash or a purge has emptied counts as missing."""
    try:
        data = json.loads(file.read_bytes())
        return Path(data["path"]), ProjectBuild(
            *(data["sha256"], data["recipe"], data["lock"], data.get("name"), data.get("stamp")),
            built_in={k: (time, sha256) for k, (time, sha256) in data.get("built_in", {}).items()},
        )
    except (AttributeError, OSError, KeyError, TypeError, ValueError):
        return file, None


def own() -> Store:
    return Store(paths.home())


def searched(site: Site) -> list[Store]:
    """List the user's store, then those of the site's read-only ones that the user may enter."""
    return [own(), *(each for each in _shared(site) if each.is_open)]


def warn_of_closed(site: Site) -> None:
    """Name the site's stores that are passed over, where the user may miss their images."""
    for each in _shared(site):
        if not each.is_open:
            console.warn(
                f"the site's store {each.root} is missing or closed to you",
                "ask its owner, or correct `stores` in the site file",
            )


def _shared(site: Site) -> list[Store]:
    return [Store(Path(os.path.expanduser(os.path.expandvars(root)))) for root in site.stores]


def named(site: Site) -> dict[str, Image]:
    found: dict[str, Image] = {}
    for store in searched(site):
        for name, sha256 in store.pointers("names").items():
            found.setdefault(name, Image(store.path(sha256), name))
    return found
