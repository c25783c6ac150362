"""Build an image into the store, unless it is there already."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuimage import __version__
from gpuimage.builders.choice import Builder
from gpuimage.fetch.sources import Sources
from gpuimage.host import console, files, paths
from gpuimage.host.errors import Error
from gpuimage.image import store
from gpuimage.image.store import Image, Store
from gpuimage.render.contents import Contents
from gpuimage.runtime import apptainer, provision
from gpuimage.spec.site import Site


def build(
    contents: Contents,
    builder: Builder,
    site: Site,
    sources: Sources,
    *,
    compression: str,
    force: bool,
    base: Image | None = None,
) -> Image:
    """Return the stored image for these contents, building it if needed.

    The previous image stays in place until the new one is complete and verified. With a `base`
    from the user's store, the result may be an overlay over that.
    """
    own, name = store.own(), contents.recipe.name
    inputs = [
        contents.lock.digest,
        contents.labels,
        contents.unlocked,
        compression,
        builder.identity,
    ]
    key = files.fingerprint([__version__, *inputs])
    keys = [key, *([files.fingerprint([key, base.sha256])] if base else [])]
    with files.locked(own.root / "builds" / ".locks" / key):
        must_build = force or _is_missing_from_engine(builder, name, key)
        if not must_build and (image := _already_built(own, keys, name)):
            console.say(f"{name} is up to date")
            if builder.engine is None:  # a job that lacks Apptainer sends its user here
                provision.fetch_runtime(site, sources)
            if image.manifest and image.manifest.compiled:
                from gpuimage.builders.direct import editable

                editable.link(contents, image.manifest.compiled)
        else:
            with files.using(paths.cache()), files.work_dir(own.root) as incoming:
                file = incoming / "image.sif"
                if builder.name == "direct":
                    sha256 = _build_directly(contents, file, site, sources, compression, base)
                else:
                    from gpuimage.builders.from_definition.build import DefinitionBuild

                    with files.work_dir(files.private_tmp()) as work:
                        settings = (site, sources, compression, work, key, force)
                        sha256 = DefinitionBuild(contents, builder, *settings).write(file)
                image = own.add(file, sha256, name)
            own.point("builds", keys[-1] if image.overlay else key, image.sha256)
            _uncache(image)
        own.point("locks", contents.lock.digest, image.sha256)
    return image


def prefetch(contents: Contents, site: Site, sources: Sources, compression: str) -> None:
    """Download all that a direct build requires, Apptainer included, and start no container."""
    from gpuimage.builders.direct import prefetch
    from gpuimage.builders.workspace import Workspace
    from gpuimage.image.part_index import PartIndex

    own = store.own()
    provision.mend(sources)  # the node's own may lack the helper programs
    runtime, stored = apptainer.find(site), PartIndex(map(own.path, own.digests()))
    assert runtime is not None
    with files.using(paths.cache()), files.work_dir(files.private_tmp()) as work:
        prefetch.fetch(Workspace(work, runtime, sources, compression, stored), contents)


def _is_missing_from_engine(builder: Builder, name: str, key: str) -> bool:
    if builder.engine is None:
        return False
    from gpuimage.builders.from_definition.build import engine_has

    return not engine_has(builder.engine, name, key)


def _already_built(own: Store, keys: Sequence[str], name: str) -> Image | None:
    """Name and return a stored image with one of these keys, unless it is missing or damaged."""
    for sha256 in filter(None, (own.follow("builds", key) for key in keys)):
        image = Image(own.path(sha256), name)
        try:
            if all(each.manifest for each in image.files):
                own.name(sha256, name)
                return image
        except Error as error:
            console.warn(f"{error.message}, so it is built again")
    return None


def _uncache(image: Image) -> None:
    """Delete the cache's copies of the parts that the image holds, unless a build is using them."""
    from gpuimage.image.part_index import PartIndex

    if os.environ.get("GPUIMAGE_KEEP_PARTS") == "1":
        return
    with files.unused(paths.cache()) as is_unused:
        for name in PartIndex(each.path for each in image.files).names if is_unused else ():
            (paths.cache() / "parts" / name).unlink(missing_ok=True)


def _build_directly(
    contents: Contents,
    file: Path,
    site: Site,
    sources: Sources,
    compression: str,
    base: Image | None,
) -> str:
    from gpuimage.builders.direct.build import DirectBuild
    from gpuimage.builders.workspace import Workspace
    from gpuimage.image.part_index import PartIndex
    from gpuimage.image.parts import DamagedPart

    runtime, own = provision.fetch_runtime(site, sources), store.own()
    while True:
        images = [*map(own.path, own.digests()), *([base.path] if base else [])]  # the last wins
        with files.work_dir(files.private_tmp()) as work:
            try:
                workspace = Workspace(work, runtime, sources, compression, PartIndex(images))
                return DirectBuild(contents, workspace, base, file).write()
            except DamagedPart as error:  # its index was deleted, so the retries end
                console.warn(error.message)
