"""Send a SIF file to a registry, in the form that `apptainer pull` reads."""

from dataclasses import replace

from gpuimage import console, progress
from gpuimage.image import sif
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image
from gpuimage.registry import oci
from gpuimage.registry.client import Repository, WrongDigest
from gpuimage.registry.reference import Reference


def push(image: Image, manifest: Manifest, repository: Repository) -> Reference:
    """Return the reference that names this very image, wherever its tag moves later."""
    reference = repository.reference
    artifact = oci.of_sif(image.sha256, image.path.stat().st_size, reference.name, manifest)
    (layer,) = artifact.layers
    if repository.has(layer):
        console.say(f"{reference.host} already has {image.name}'s bytes")
    else:
        label = f"pushing {image.name} ({console.size(layer.size)})"
        try:
            with progress.step(label, layer.size) as advance:
                repository.upload(layer, image.path, advance)
        except WrongDigest:
            raise sif.damaged(image.path) from None
    if not repository.has(artifact.config):
        repository.upload(artifact.config, oci.SIF_CONFIG)
    return replace(reference, digest=repository.publish(artifact))
