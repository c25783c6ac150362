"""CuPy: one wheel for each major CUDA, and the toolkit beside it. Its kernels need the headers."""

from collections.abc import Iterator

from packaging.version import Version

from gpuimage.compat.versions import at_least, major
from gpuimage.layers import nvidia
from gpuimage.layers.base import Catalog, Layer, Pins, Release
from gpuimage.spec.lock import Stack

_OLDEST_CUDA = {
    "cupy-cuda13x": "13.0",
    "cupy-cuda12x": "12.0",
    "cupy-cuda11x": "11.2",
    "cupy-cuda102": "10.2",
}
_WHEELS = ("cuda-runtime", "cuda-nvrtc", "nvjitlink", *nvidia.MATH[1:])


def stacks(pins: Pins, catalog: Catalog) -> Iterator[Stack]:
    found = [(p, r) for p in _OLDEST_CUDA for r in catalog.releases(p, pins.version)]
    for project, release in sorted(found, key=lambda pair: Version(pair[1].version), reverse=True):
        for cuda in nvidia.cuda_choices(_OLDEST_CUDA[project]):
            # It finds CUDA's headers in NVIDIA's wheels from 13.3 on.
            finds_headers = major(cuda) >= 12 and at_least(release.version, "13.3")
            yield _stack(project, release, cuda, from_wheels=finds_headers)
            # Up to CUDA 12.1, it has all that it needs of them. This goes with torch 2.1's wheels.
            if not finds_headers and cuda in ("12.0", "12.1"):
                yield _stack(project, release, cuda, from_wheels=True)


def _stack(project: str, release: Release, cuda: str, *, from_wheels: bool) -> Stack:
    wheels = [nvidia.wheel(name, cuda) for name in _WHEELS if from_wheels]
    return Stack(
        frameworks={"cupy": release.version},
        pythons=release.pythons,
        cuda=cuda,
        supplier="wheels" if from_wheels else "conda",
        pip=(f"{project}=={release.version}", *wheels),
        conda=() if from_wheels else nvidia.conda_packages(cuda, None),
        bounds=nvidia.wheel_bounds(cuda, None) if from_wheels else (),
        libraries=nvidia.libraries(cuda, None, (*nvidia.MATH, "nvrtc")),
    )


LAYER = Layer(
    name="cupy",
    packages=r"cupy(-core|-cuda\d+x?)?",
    newest_known=lambda: "14",
    stacks=stacks,
)
