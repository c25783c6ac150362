"""Which image a command means when it names none."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.spec import recipe as recipes
from gpuimage.spec.site import Site


@dataclass(frozen=True)
class Choice:
    images: Sequence[Image]
    stale: Failure | None = None
    """Set if the project has changed since its image was built."""


def choose(references: Sequence[str], site: Site) -> Choice:
    """`--image`, GPUIMAGE_IMAGE, the project's image, the one that `use` chose, or the only one."""
    if references := references or [*filter(None, [os.environ.get("GPUIMAGE_IMAGE")])]:
        return Choice([store.find(reference, site) for reference in references])
    if recipe := recipes.nearest():
        return _of_project(recipe, site)
    stored = store.named(site)
    default = store.own().default or ""
    if default in stored or (os.path.isabs(default) and os.path.exists(default)):
        return Choice([store.find(default, site)])
    if len(stored) == 1:
        return Choice(list(stored.values()))
    if not stored:
        raise Failure("there is no image yet", "build one on the login node: gpuimage build RECIPE")
    raise Failure(
        f"there are several images: {', '.join(stored)}",
        "name one with --image, or make one the default: gpuimage use NAME",
    )


def _of_project(path: Path, site: Site) -> Choice:
    from gpuimage.spec import lock as locks

    recipe, own = recipes.load(path), store.own()
    last = own.project_build(path)
    if last and (last.recipe, last.lock) == (recipe.digest, locks.file_hash(path)):
        return Choice([Image(own.path(last.sha256), recipe.name)])
    stale = Failure(f"{path} has changed since its image was built", "rebuild it: gpuimage build")
    if lock := locks.load(locks.path_for(path)):
        for each in store.searched(site):
            if sha256 := each.follow("locks", lock.digest):
                current = lock.recipe == recipe.digest
                return Choice([Image(each.path(sha256), recipe.name)], None if current else stale)
    if last:
        return Choice([Image(own.path(last.sha256), recipe.name)], stale)
    raise Failure(f"{path} has no image yet", "build it on the login node: gpuimage build")
