"""Bind an image's editable sources and writable caches."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuimage.host import console, files, paths
from gpuimage.host.errors import Refusal
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec import recipe_files


def sources(image: Image, bound: Sequence[Bind]) -> Iterator[Bind]:
    """Bind each editable project where the image expects it."""
    for place, relative in image.manifest.editable.items() if image.manifest else ():
        if given := next((bind for bind in bound if bind.destination == place), None):
            _link_compiled(image, place, Path(given.source))
            continue
        directory = next(_projects_listing(relative, image), None)
        if directory is None:
            raise Refusal(
                f"{image.name} needs the source of its editable project '{relative}'",
                f"run it from that project's directory, or give --bind PATH:{place}",
            )
        _link_compiled(image, place, directory / relative)
        yield Bind(os.path.realpath(directory / relative), place)


def source_flags(image: Image, binds: Sequence[str]) -> list[str]:
    """Return the flags with which a job, given only the image's digest, binds the same sources."""
    if not (image.recipe and image.manifest) or image.recipe == recipe_files.nearest():
        return []
    given = {field for bind in binds for field in bind.split(":")[1:]}
    return [
        f"--bind={os.path.realpath(directory / relative)}:{place}"
        for place, relative in image.manifest.editable.items()
        if place not in given and (directory := next(_projects_listing(relative, image), None))
    ]


def variables(image: Image, home: str) -> dict[str, str]:
    manifest, found = image.manifest, {}
    if manifest and manifest.cached:
        # A directory that programs can write to, with a link to each of the image's own caches.
        cache = files.private_tmp() / "caches" / image.identity[:16]
        cache.mkdir(parents=True, exist_ok=True)
        for name in manifest.cached:
            with suppress(FileExistsError):
                (cache / name).symlink_to(f"{paths.CACHE}/{name}")
        found["XDG_CACHE_HOME"] = str(cache)
    if manifest and manifest.lock and any(each["name"] == "julia" for each in manifest.packages):
        # Julia writes to its first depot. The host's ~/.julia would bring its start-up file in.
        writable = Path(home, ".cache") if os.access(home, os.W_OK) else files.private_tmp()
        found["JULIA_DEPOT_PATH"] = f"{writable}/gpuimage-julia:{paths.JULIA}/depot:"
    return found


def _link_compiled(image: Image, place: str, source: Path) -> None:
    """Link to the project's libraries in the image, which a fresh clone does not do yet."""
    for name in image.manifest.compiled if image.manifest else ():
        if place != f"{paths.SOURCES}/{name.partition('/')[0]}":
            continue
        from gpuimage.spec import local

        path = source / name.partition("/")[2]
        try:
            is_linked = local.link_compiled(source, name, replace=False)
        except OSError as error:
            raise Refusal(
                f"cannot link {path} to the library in {image.name}: {error.strerror}",
                "run `gpuimage build` where that directory is writable",
            ) from None
        if not is_linked:
            console.warn(
                f"{path} is used in place of the library that {image.name} has",
                "delete it, or run: gpuimage build",
            )


def _projects_listing(relative: str, image: Image) -> Iterator[Path]:
    """Yield the user's projects that list this path: a manifest alone is not trusted."""
    from gpuimage.spec import recipe as recipes

    load = cache(recipes.load)

    def likeliest_first() -> Iterator[Path | None]:
        yield image.recipe
        nearest = recipe_files.nearest()
        if nearest and image.manifest and load(nearest).name == image.manifest.name:
            yield nearest
        yield from store.own().recipes_of(image.path.stem)
        yield nearest

    return (path.parent for path in likeliest_first() if path and relative in load(path).editable)
