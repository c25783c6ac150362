"""What an image expects of its launch: editable sources, and caches that can be written to."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpuimage import files, paths
from gpuimage.errors import Refusal
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec import recipe as recipes


def sources(image: Image, bound: Sequence[Bind]) -> Iterator[Bind]:
    """Each editable project, at the place that the image knows it by."""
    for place, relative in image.manifest.editable.items() if image.manifest else ():
        if any(bind.destination == place for bind in bound):
            continue
        folder = next(_projects_listing(relative, image), None)
        if folder is None:
            raise Refusal(
                f"{image.name} needs the source of its editable project '{relative}'",
                f"run it from that project's folder, or give --bind PATH:{place}",
            )
        yield Bind(os.path.realpath(folder / relative), place)


def variables(image: Image, home: str) -> dict[str, str]:
    manifest, found = image.manifest, {}
    if manifest and manifest.cached:
        # A folder that programs can write to, with a link to each of the image's own caches.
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


def _projects_listing(relative: str, image: Image) -> Iterator[Path]:
    """The path comes from a manifest, so it counts only if a recipe of the user's lists it too."""
    built_from = (
        path for path, sha256 in store.own().projects().items() if image.path.stem == sha256
    )
    for recipe in (recipes.nearest(), *built_from):
        if recipe and relative in recipes.load(recipe).editable:
            yield recipe.parent
