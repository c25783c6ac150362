"""Which builder makes an image, and from which base."""

from dataclasses import dataclass
from pathlib import Path

from gpuimage import console
from gpuimage.engines import client
from gpuimage.engines.client import Engine
from gpuimage.errors import Failure, UsageError
from gpuimage.runtime.fetch import require_containers
from gpuimage.spec.recipe import Recipe
from gpuimage.spec.site import Site

BUILDERS = ("direct", "apptainer", "docker", "podman")


@dataclass(frozen=True)
class Builder:
    name: str = "direct"
    base: str | None = None
    engine: Engine | None = None
    """Set for Docker and Podman."""

    @property
    def base_file(self) -> Path | None:
        is_file = self.base and self.base.endswith(".sif") and "://" not in self.base
        return Path(self.base) if self.base and is_file else None

    @property
    def identity(self) -> list[object]:
        """What, beside the lock, decides whether an image has to be built again."""
        info = self.base_file and self.base_file.stat()
        return [self.name, self.base, info and [info.st_size, info.st_mtime_ns]]


def choose(name: str | None, base: str | None, recipe: Recipe, folder: Path, site: Site) -> Builder:
    """The builder that was asked for, else the one that the recipe needs. It is known to work.

    A base file that the recipe names is looked for in `folder`.
    """
    if name == "direct" and base:
        raise UsageError("the direct builder takes no base image", "drop --base, or --builder")
    if name == "direct" and recipe.needs_engine:
        keys = " and ".join(f"`{key}`" for key in ("base", "apt", "steps") if getattr(recipe, key))
        raise Failure(
            f"{recipe.name} has {keys}, which the direct builder cannot do",
            "drop --builder, and Docker, Apptainer or Podman is used",
        )
    given = Builder(base=base or recipe.base)
    base = given.base
    if file := given.base_file:
        file = (folder / file if base == recipe.base else file).absolute()
        if not file.is_file():
            raise Failure(f"the base image {file} does not exist", "check its path")
        base = str(file)
    if name or not (base or recipe.needs_engine):
        return _working(name or "direct", base, site)
    is_sif = file or (base or "").startswith("oras://")
    missing = []
    # Podman is last: on clusters it often answers, and then fails on NFS or for want of subuids.
    for candidate in ("apptainer",) if is_sif else ("docker", "apptainer", "podman"):
        try:
            builder = _working(candidate, base, site)
        except Failure as lack:
            missing.append(f"  {candidate}: {lack.message}; {lack.hint}")
        else:
            console.say(f"{recipe.name} starts from a base image, so {candidate} builds it")
            return builder
    raise Failure(
        "\n".join([f"{recipe.name} needs a container engine, and none works here:", *missing]),
        "build it on another machine, and bring it here with `gpuimage pull FILE`",
    )


def _working(name: str, base: str | None, site: Site) -> Builder:
    if name in client.PREFIXES:
        return Builder(name, base, client.for_building(name))
    require_containers(site)
    return Builder(name, base)
