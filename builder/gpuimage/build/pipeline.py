"""Build an image into the store, unless it is there already."""

from pathlib import Path

from gpuimage import __version__, console, files, paths
from gpuimage.engines.choice import Builder
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image, Store
from gpuimage.render.contents import Contents
from gpuimage.sources import Sources
from gpuimage.spec.site import Site


def build(
    contents: Contents,
    builder: Builder,
    site: Site,
    origin: Sources,
    *,
    compression: str,
    force: bool,
) -> Image:
    """The previous image stays as it was until the new one is complete and verified."""
    own, name = store.own(), contents.recipe.name
    inputs = [contents.lock.digest, contents.labels, compression, builder.identity]
    key = files.fingerprint([__version__, *inputs])
    with files.locked(own.root / "builds" / ".locks" / key):
        is_wanted = force or _is_missing_from_engine(builder, name, key)
        if not is_wanted and (image := _already_built(own, key, name)):
            console.say(f"{name} is up to date")
        else:
            with files.using(paths.cache()), files.workspace(own.root) as incoming:
                file = incoming / "image.sif"
                if builder.name == "direct":
                    sha256 = _write(contents, file, site, origin, compression)
                else:
                    from gpuimage.engines.building import DefinitionBuild

                    with files.workspace(files.private_tmp()) as work:
                        setting = (site, origin, compression, work, key, force)
                        sha256 = DefinitionBuild(contents, builder, *setting).write(file)
                image = own.add(file, sha256, name)
            own.point("builds", key, image.sha256)
        own.point("locks", contents.lock.digest, image.sha256)
    return image


def _is_missing_from_engine(builder: Builder, name: str, key: str) -> bool:
    if builder.engine is None:
        return False
    from gpuimage.engines.building import engine_has

    return not engine_has(builder.engine, name, key)


def _already_built(own: Store, key: str, name: str) -> Image | None:
    if sha256 := own.follow("builds", key):
        image = Image(own.path(sha256), name)
        try:
            if image.manifest:
                own.name(sha256, name)
                return image
        except Failure as damage:
            console.warn(f"{damage.message}, so it is built again")
    return None


def _write(contents: Contents, file: Path, site: Site, origin: Sources, compression: str) -> str:
    from gpuimage.build.bench import Bench
    from gpuimage.build.direct import DirectBuild
    from gpuimage.image.parts import DamagedPart
    from gpuimage.runtime.fetch import ensure_runtime

    runtime = ensure_runtime(site, origin)
    while True:
        with files.workspace(files.private_tmp()) as work:
            try:
                return DirectBuild(contents, Bench(work, runtime, origin, compression)).write(file)
            except DamagedPart as damage:  # it is gone now, so each round has one fewer
                console.warn(damage.message)
