"""Flux, and Julia's CUDA.jl under it. CUDA comes as Julia artifacts, at the version fixed here."""

from collections.abc import Iterator
from dataclasses import replace

from gpuimage.compat import facts
from gpuimage.layers.base import Catalog, Layer, Wish
from gpuimage.spec.lock import Stack

_SERIES = ("0.16", "0.15", "0.14")


def julia_stacks() -> Iterator[Stack]:
    """For a Julia project of any kind. NumPy is the self-test's reference."""
    for cuda in facts.cuda_releases("12.0", before="13.1"):
        yield Stack(cuda=cuda, supplier="julia", pip=("numpy",), conda=("julia>=1.10",))


def stacks(wish: Wish, catalog: Catalog) -> Iterator[Stack]:
    for series in wish.version.filter(_SERIES):
        for stack in julia_stacks():
            yield replace(stack, frameworks={"flux": series}, pythons=catalog.pythons)


LAYER = Layer(name="flux", packages="flux-jl", newest_known=lambda: _SERIES[0], stacks=stacks)
