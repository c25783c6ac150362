"""Which image a command means, and whether that image is older than its recipe."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuimage.host import console, paths, shell
from gpuimage.host.errors import Error, choices
from gpuimage.image import store
from gpuimage.image.reference import kind_of
from gpuimage.image.store import Image, ProjectBuild
from gpuimage.spec import recipe_files
from gpuimage.spec.names import NAME
from gpuimage.spec.site import Site

if TYPE_CHECKING:
    from gpuimage.spec.recipe import Recipe


class NoImage(Error):
    """Nothing on this machine answers to the reference."""


class Choice(NamedTuple):
    images: Sequence[Image]
    stale: Error | None = None
    """Set if a recipe, its lock or a compiled source has changed since the image was built."""

    def warn_if_stale(self) -> None:
        if self.stale:
            console.warn(self.stale.message, self.stale.hint)

    def current(self) -> Sequence[Image]:
        """Return the images for a job that runs later, where nobody would see a warning."""
        if self.stale:
            raise self.stale
        return self.images


def find(reference: str, site: Site, *, engines: bool = False) -> Image:
    """Find an image by name, digest, path or recipe; with `engines`, also in Docker or Podman."""
    kind = kind_of(reference)
    if kind == "registry":  # it is not repeated, as it may hold a password
        raise Error("that image is in a registry", "store it first: gpuimage pull REF")
    if kind == "engine" and engines:
        from gpuimage.runtime.engines import find_image

        return find_image(reference)
    if kind == "engine":
        raise Error(
            f"{reference} is in a container engine, and this command requires a SIF file",
            f"store it first: gpuimage pull {shell.quote(reference)}",
        )
    if _is_recipe(reference):
        return _of_project(Path(reference).absolute(), site).images[0]
    for image in _matching(reference, site):
        return image
    if (lost := Image(Path(reference), "")).is_stored:  # as a module's programs name it
        for image in _matching(lost.sha256, site):
            return image
        raise NoImage(
            f"{reference} is gone",
            "if its store has moved, set GPUIMAGE_HOME; if not, build or pull it. "
            "Then write any module of it again",
        )
    if os.path.isabs(reference) and reference.endswith(".toml"):  # as an interpreter names it
        raise NoImage(
            f"there is no recipe {reference}",
            "if its project has moved, run `gpuimage build` there, or `gpuimage kernel`",
        )
    store.warn_of_closed(site)
    if NAME.fullmatch(reference) and os.path.islink(store.own().root / "names" / reference):
        raise NoImage(
            f"the file of {reference} is gone from {store.own().root}, perhaps to a purge",
            "build or pull it again",
        )
    if reference in recipe_files.shipped():
        raise NoImage(f"{reference} is not built yet", f"build it: gpuimage build {reference}")
    names = store.named(site)
    raise NoImage(
        f"no image or SIF file named '{reference}'",
        choices(reference, names) if names else "build one: gpuimage build RECIPE",
    )


def choose(references: Sequence[str], site: Site, *, engines: bool = False) -> Choice:
    """Take `--image`, GPUIMAGE_IMAGE, the project's image, that of `use`, or the only one."""
    references = references or [*filter(None, [os.environ.get("GPUIMAGE_IMAGE")])]
    if not references and (recipe := recipe_files.nearest()):
        return _of_project(recipe, site)
    if len(references) == 1 and _is_recipe(references[0]):
        return _of_project(Path(references[0]).absolute(), site)
    references = references or [_default(site)]
    images = [find(reference, site, engines=engines) for reference in references]
    # A digest or a file is a request for exactly that image, however old.
    by_name = (each for each, text in zip(images, references, strict=True) if each.name == text)
    stale = None
    for image in by_name:
        projects = _projects_of(image)
        if len(projects) == 1:
            ((path, build),) = projects.items()
            _warn_of_edits(path, build, image)
        stale = stale or _staleness(image, projects)
    return Choice(images, stale)


def recipe_of(image: Image) -> Path | None:
    """Return the recipe of the one project that an image was built from."""
    found = list(_projects_of(image))
    return found[0] if len(found) == 1 else None


def _projects_of(image: Image) -> dict[Path, ProjectBuild]:
    return store.own().recipes_of(image.sha256) if image.is_stored else {}


def _is_recipe(reference: str) -> bool:
    return reference.endswith(".toml") and os.path.isfile(reference)


def _matching(reference: str, site: Site) -> Iterator[Image]:
    stores = store.searched(site)
    for each in stores if NAME.fullmatch(reference) else ():
        if sha256 := each.follow("names", reference):
            yield Image(each.path(sha256), reference)
    if os.path.isfile(reference):
        image = Image(Path(reference).resolve(), Path(reference).stem[:40])
        yield (
            _stored(store.Store(image.path.parents[1]), image.sha256) if image.is_stored else image
        )
    if start := re.fullmatch(r"(?:sha256:)?([0-9a-f]{6,64})", reference):
        found = {d: s for s in reversed(stores) for d in s.digests() if d.startswith(start[1])}
        if len(found) > 1:
            raise Error(f"'{reference}' starts {len(found)} digests", "give more of it")
        yield from (_stored(each, sha256) for sha256, each in found.items())


def _stored(place: store.Store, sha256: str) -> Image:
    return Image(place.path(sha256), next(iter(place.names_of(sha256)), sha256[:12]))


def _default(site: Site) -> str:
    stored, default = store.named(site), store.own().default or ""
    if default in stored or (os.path.isabs(default) and os.path.exists(default)):
        return default
    if default:
        console.warn(f"the default image {default} is gone", "choose another: gpuimage use NAME")
    if len(stored) == 1:
        return next(iter(stored))
    if not stored:
        raise NoImage("there is no image yet", "build one on the login node: gpuimage build RECIPE")
    raise Error(
        f"there are several images: {', '.join(stored)}",
        "name one with --image, or make one the default: gpuimage use NAME",
    )


def _of_project(path: Path, site: Site) -> Choice:
    last = store.own().project_build(path)
    choice = _latest(path, last, site)
    (image,) = choice.images
    image.recipe = path
    if not choice.stale:
        _warn_of_edits(path, last, image)
    return choice


def _warn_of_edits(recipe: Path, build: ProjectBuild | None, image: Image) -> None:
    """Only warn, since the edit may be to a setting or a script that the image does not use."""
    if build and build.sha256 == image.sha256 and (name := build.edited(recipe.parent)):
        console.warn(
            f"{recipe.parent / name} has changed since it went into {image.name}",
            "rebuild the image: gpuimage build",
        )


def _latest(path: Path, last: ProjectBuild | None, site: Site) -> Choice:
    own = store.own()
    if last and last.name and last.stamp == store.stamp_of(path):
        return Choice([Image(own.path(last.sha256), last.name)])
    from gpuimage.spec import lock as locks

    recipe = _load(path)
    if last and _is_current(last, path, recipe):
        image = Image(own.path(last.sha256), recipe.name)
        return Choice([image], _stale_code(path, recipe, image))
    if lock := locks.load(locks.path_for(path)):  # an image of this lock may have been pulled
        for each in store.searched(site):
            if sha256 := each.follow("locks", lock.digest):
                image = Image(each.path(sha256), recipe.name)
                if lock.recipe != recipe.digest:
                    return Choice([image], _stale(path, image))
                return Choice([image], _stale_code(path, recipe, image))
    if last:
        image = Image(own.path(last.sha256), recipe.name)
        return Choice([image], _stale(path, image))
    raise NoImage(f"{path} has no image yet", "build it on the login node: gpuimage build")


def _staleness(image: Image, projects: Mapping[Path, ProjectBuild]) -> Error | None:
    """Return the error for an image if every project that it was built from has changed since."""
    stale = None
    for path, build in projects.items():
        try:
            if build.stamp == store.stamp_of(path):
                return None
            recipe = _load(path)
            is_current = _is_current(build, path, recipe)
            if is_current and not (stale := _stale_code(path, recipe, image)):
                return None
        except (Error, OSError):  # it was readable when the image was built
            continue
    return (stale or _stale(next(iter(projects)), image)) if projects else None


def _load(path: Path) -> "Recipe":
    from gpuimage.spec import recipe  # a launch from an unchanged project does without

    return recipe.load(path)


def _stale_code(path: Path, recipe: "Recipe", image: Image) -> Error | None:
    """Return the error for an image if the sources that it compiled have been edited since."""
    manifest = image.manifest if recipe.editable else None
    if not manifest or not manifest.compiled_from:
        return None
    from gpuimage.spec import local

    for name, digest in manifest.compiled_from.items():
        project, _, directory = name.partition("/")
        relative = manifest.editable.get(f"{paths.SOURCES}/{project}", "")
        source = path.parent / relative / directory
        if relative in recipe.editable and local.native_digest(source) != digest:
            return Error(
                f"the compiled code of {project} is stale: a source in {source} has changed "
                f"since {image.name} was built",
                f"rebuild it: gpuimage build; or ask for the old image with --image {image.sha256}",
            )
    return None


def _is_current(build: ProjectBuild, path: Path, recipe: "Recipe") -> bool:
    from gpuimage.spec import lock as locks

    return (build.recipe, build.lock) == (recipe.digest, locks.file_hash(path))


def _stale(recipe: Path, image: Image) -> Error:
    return Error(
        f"{recipe} has changed since {image.name} was built",
        f"rebuild it: gpuimage build; or ask for the old image with --image {image.sha256}",
    )
