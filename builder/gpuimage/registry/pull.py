"""Fetch an image into the store. What has arrived waits in `partial/` until it is verified."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuimage import console, files, progress, room
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image
from gpuimage.registry import intake
from gpuimage.registry.client import Repository
from gpuimage.registry.oci import Artifact, Blob
from gpuimage.sources import Sources
from gpuimage.spec.site import Site

PARTIAL = "partial"
"""The folder of a store that holds unfinished downloads."""


def pull(repository: Repository, artifact: Artifact, name: str, site: Site) -> Image:
    if layer := artifact.sif:
        return _sif(repository, layer, name, site)
    reference = repository.reference
    if not artifact.config.media_type.endswith(("image.config.v1+json", "container.image.v1+json")):
        raise Failure(f"{reference} holds no SIF file and no Docker image", "check the address")
    if reference.scheme != "docker":
        other = str(reference).replace("oras", "docker", 1)
        raise Failure(f"{reference} is a Docker image, not a SIF file", f"pull {other}")
    return _layered(repository, artifact, name, site)


def _sif(repository: Repository, layer: Blob, name: str, site: Site) -> Image:
    folder = store.own().root / PARTIAL
    with _alone(layer.sha256):
        if image := intake.already_stored(layer.sha256, name):
            return image
        _download(repository, [layer], folder)
        where = str(repository.reference)
        return intake.move(folder / layer.sha256, layer.sha256, name, site, where)


def _layered(repository: Repository, artifact: Artifact, name: str, site: Site) -> Image:
    from gpuimage.registry import layers
    from gpuimage.runtime.fetch import ensure_runtime

    own, blobs = store.own(), [artifact.config, *artifact.layers]
    key = files.fingerprint(["docker", *(blob.sha256 for blob in blobs)])
    layout, where = own.root / PARTIAL / key, str(repository.reference)
    with _alone(key):
        if (sha256 := own.follow("builds", key)) and (image := intake.already_stored(sha256, name)):
            return image
        runtime = ensure_runtime(site, Sources.of(site))
        layers.require_room(artifact)
        _download(repository, blobs, layout / layers.BLOBS)
        with files.workspace(own.root) as work:
            file = work / "image.sif"
            sha256 = layers.to_sif(artifact, layout, file, name, runtime)
            image = intake.move(file, sha256, name, site, where)
        own.point("builds", key, image.sha256)
        files.remove_tree(layout)
    return image


def _download(repository: Repository, blobs: Iterable[Blob], folder: Path) -> None:
    wanted = {folder / blob.sha256: blob for blob in blobs}
    total = sum(blob.size for blob in wanted.values())
    have = 0
    for path in filter(Path.exists, wanted):
        have += path.stat().st_size
        path.chmod(path.stat().st_mode | 0o600)  # a pull may have died while storing it
    room.require({folder: total - have})
    if have:
        console.say(f"resuming: {console.size(have)} of {console.size(total)} are here already")
    with progress.step(f"pulling {repository.reference} ({console.size(total)})", total) as advance:
        for path, blob in wanted.items():
            repository.download(blob, path, advance)


@contextmanager
def _alone(key: str) -> Iterator[None]:
    """Keep out `prune`, and another pull of the same image."""
    root = store.own().root
    with files.using(root), files.locked(root / "builds" / ".locks" / key):
        yield
