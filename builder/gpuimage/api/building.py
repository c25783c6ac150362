"""`lock`, `render` and `build`: from a recipe to an image."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Unpack

from gpuimage.api import projects, results, target
from gpuimage.api.boundary import public
from gpuimage.api.flags import RecipeFlags, Text, one_of, require_known, text
from gpuimage.api.results import GpuResult, ImageResult, Layers, PackageResult
from gpuimage.api.review import review
from gpuimage.builders import choice, pipeline, project_imports
from gpuimage.builders.choice import Builder
from gpuimage.compat.verdict import Gpu, Verdict, judge
from gpuimage.fetch import uv_cache
from gpuimage.fetch.sources import Sources
from gpuimage.host import console, files, paths
from gpuimage.host.errors import Error
from gpuimage.image import store
from gpuimage.image.reference import ENGINE_PREFIXES
from gpuimage.image.store import Image, ProjectBuild
from gpuimage.render.contents import Contents
from gpuimage.resolve.project import Project, shipped_alternative
from gpuimage.spec import local
from gpuimage.spec import lock as locks
from gpuimage.spec import recipe as recipes
from gpuimage.spec import site as sites
from gpuimage.spec.recipe_files import FILE_NAME
from gpuimage.spec.site import Site

BUILDERS = choice.BUILDERS
COMPRESSIONS = ("gzip", "zstd")


@dataclass(frozen=True)
class LockResult(Layers):
    packages: tuple[PackageResult, ...]
    download: int
    """The bytes of all its packages."""
    path: Path | None
    """The lock's file. Only a recipe file of the user's, with no layer flags, saves one."""
    gpus: tuple[GpuResult, ...]
    """The verdicts for the target, by the tables."""


@dataclass(frozen=True)
class BuildResult(ImageResult):
    builder: str
    gpus: tuple[GpuResult, ...]
    """The verdicts for the target, by the image's binaries."""
    reference: str | None = field(default=None, metadata=results.OPTIONAL)
    """The image's name in Docker or Podman, if one of those built it."""
    interpreter: Path | None = field(default=None, metadata=results.OPTIONAL)
    """A script that is the Python of the project's current image, for editors."""
    base: Path | None = field(default=None, metadata=results.OPTIONAL)
    """The image below `path`, where `install` or `remove` wrote only an overlay."""


@public
def lock(
    recipe: Text | None = None, *, update: bool = False, **flags: Unpack[RecipeFlags]
) -> LockResult:
    """Resolve a recipe to exact files, and save the lock beside it. `update` drops the old pins."""
    project, site, gpus = load(recipe, flags)
    locked = lock_of(project, gpus, Sources.of(site), update=update)
    return LockResult(
        **results.layers(project.recipe.name, locked),
        packages=results.packages(locked.listing()),
        download=sum(package.size for package in locked.conda + locked.pip),
        path=locks.path_for(project.path.absolute())
        if project.path and project.keeps_lock
        else None,
        gpus=results.gpus(judge(locked.needs, gpu) for gpu in gpus),
    )


def render(
    recipe: Text | None, *, format: str, base: str | None, **flags: Unpack[RecipeFlags]
) -> str:
    from gpuimage.render import definitions

    project, site, gpus = load(recipe, flags)
    contents = Contents(project.recipe, lock_of(project, gpus, Sources.of(site)), project.directory)
    return definitions.render(contents, format, base)


@public
def build(
    recipe: Text | None = None,
    *,
    builder: Literal["direct", "apptainer", "docker", "podman"] | None = None,
    base: Text | None = None,
    output: Text | None = None,
    compression: Literal["gzip", "zstd"] = "gzip",
    offline: bool = False,
    force: bool = False,
    **flags: Unpack[RecipeFlags],
) -> BuildResult:
    """Build an image, verify it without a GPU, and store it, unless the store has it already."""
    one_of(builder, BUILDERS, "builder")
    one_of(compression, COMPRESSIONS, "compression")
    project, site, gpus = load(recipe, flags)
    sources, copy = Sources.of(site, offline=offline), Path(output) if output else None
    if copy and (copy.is_dir() or not copy.absolute().parent.is_dir()):
        raise Error(f"cannot write the image to {copy}", "name a file in a directory that exists")
    chosen = choice.choose(builder, text(base), project.recipe, project.directory, site)
    locked = lock_of(project, gpus, sources)
    image = make(project, locked, chosen, site, sources, compression=compression, force=force)
    if (path := project.path) and path.name == FILE_NAME and not store.own().project_build(path):
        project_imports.warn_of_lacking(project.directory, image)
    interpreter = record(project, image)
    if _is_projects(project, image) and not project.keeps_lock:
        console.say("the recipe lacks these flags, so the next `build` without them undoes them")
    if copy:
        files.copy(image.path, copy)
    return result(image, locked, chosen, verdicts(image, locked, gpus), interpreter)


def lock_of(
    project: Project, gpus: Sequence[Gpu], sources: Sources, *, update: bool = False
) -> locks.Lock:
    """Return the project's lock. Try again if a purge of the cache may be why that failed."""
    try:
        return project.lock(gpus, sources, update=update)
    except Error:
        if sources.offline or not uv_cache.drop_purged():
            raise
    console.say(f"{paths.cache()} had lost files, perhaps to a purge; trying again")
    return project.lock(gpus, sources, update=update)


def make(
    project: Project,
    locked: locks.Lock,
    builder: Builder,
    site: Site,
    sources: Sources,
    *,
    compression: str = "gzip",
    force: bool = False,
    base: Image | None = None,
) -> Image:
    contents = Contents(project.recipe, locked, project.directory)
    return pipeline.build(
        contents, builder, site, sources, compression=compression, force=force, base=base
    )


def result(
    image: Image,
    locked: locks.Lock,
    builder: Builder,
    judged: Sequence[Verdict],
    interpreter: Path | None,
) -> BuildResult:
    return BuildResult(
        **results.layers(image.name, locked),
        path=image.path,
        sha256=image.sha256,
        builder=builder.name,
        gpus=results.gpus(judged),
        reference=_engine_reference(builder.name, image.name) if builder.engine else None,
        interpreter=interpreter,
        base=image.base.path if image.base else None,
    )


def load(recipe: Text | None, flags: RecipeFlags) -> tuple[Project, Site, list[Gpu]]:
    require_known(flags, RecipeFlags)
    project, site = projects.load(text(recipe), flags), sites.current(text(flags.get("site")))
    review(project.recipe)
    return project, site, target.gpus(flags, site)


def _engine_reference(engine: str, name: str) -> str:
    from gpuimage.render.definitions import tag_for

    return ENGINE_PREFIXES[engine] + tag_for(name)


def record(project: Project, image: Image) -> Path | None:
    """Record a project's build, so that `run` finds it and knows when it is stale.

    Return the project's interpreter, if it is a gpuimage.toml in a directory that can be written.
    """
    path = project.path
    if not (path and project.written and _is_projects(project, image)):
        return None
    built = ProjectBuild(image.sha256, project.written.digest, locks.file_hash(path), image.name)
    built = built._replace(built_in=dict(_built_in(project)))
    with suppress(Error):  # the recipe may have been edited during the build
        stamp = store.stamp_of(path)
        has_sources = image.manifest and image.manifest.compiled_from  # a launch reads those too
        if recipes.load(path) == project.written and not has_sources:
            built = built._replace(stamp=stamp)
    store.own().record_project(path, built)
    if path.name != FILE_NAME or not os.access(project.directory, os.W_OK):
        return None
    from gpuimage.launch import wrappers

    return wrappers.write_project_interpreter(path)


def _is_projects(project: Project, image: Image) -> bool:
    return project.is_own and project.written is not None and project.written.name == image.name


def _built_in(project: Project) -> Iterator[tuple[str, tuple[int, str]]]:
    for name in local.built_in(project.recipe, project.directory):
        with suppress(OSError):
            path = project.directory / name
            yield os.path.normpath(name), (path.stat().st_mtime_ns, files.sha256(path))


def verdicts(image: Image, locked: locks.Lock, gpus: Sequence[Gpu]) -> list[Verdict]:
    """Judge the image by its binaries, and fail if it serves none of the target's GPUs."""
    judged = list(map(image.verdict, gpus))
    failing = [verdict for verdict in judged if verdict.fails]
    if failing and failing == judged:
        sentences = "\n".join(verdict.sentence(image.name) for verdict in failing)
        raise Error(sentences, "it is stored, but serves none of these GPUs")
    for verdict in failing:
        hint = shipped_alternative(locked, gpus) if verdict is failing[-1] else None
        console.warn(verdict.sentence(image.name), hint)
    return judged
