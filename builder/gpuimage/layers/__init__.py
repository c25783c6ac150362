"""The frameworks. To add one, write its layer here and its self-test in `inside/`."""

from gpuimage.layers import cupy, flux, jax, tensorflow, torch
from gpuimage.layers.base import Layer

LAYERS: dict[str, Layer] = {
    layer.name: layer
    for layer in (tensorflow.LAYER, torch.LAYER, jax.LAYER, cupy.LAYER, flux.LAYER)
}


def claiming(package: str) -> Layer | None:
    """The layer that a package's normalised name stands for."""
    return next((layer for layer in LAYERS.values() if layer.claims(package)), None)
