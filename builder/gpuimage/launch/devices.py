"""Making the allocated GPUs usable: their names, the driver's files, and shares of their memory."""

import os
import re
from pathlib import Path

from gpuimage import paths
from gpuimage.compat.versions import major
from gpuimage.image.manifest import Manifest
from gpuimage.launch import driver as drivers
from gpuimage.launch.allocation import VISIBLE
from gpuimage.launch.driver import Driver


def readable(visible: str | None) -> str | None:
    """HTCondor may write `CUDA0, CUDA1`, or a shared card twice. The driver takes neither."""
    if not visible:
        return visible
    names = (re.sub(r"^CUDA(?=\d+$)", "", name.strip()) for name in visible.split(","))
    return ",".join(dict.fromkeys(names))


def for_image(visible: str | None, driver: Driver, manifest: Manifest | None) -> str | None:
    """Indices in place of UUIDs, for frameworks from before CUDA 12, which expect integers.

    A MIG slice has no index. For those, `inside/startup` mends the framework instead.
    """
    old = manifest and manifest.cuda and major(manifest.cuda) < 12
    if not (old and visible and all(name.startswith("GPU-") for name in visible.split(","))):
        return visible
    every = [card.uuid for card in drivers.probe({VISIBLE: None}).cards]
    if all(every.count(card.uuid) == 1 for card in driver.cards):
        return ",".join(dict.fromkeys(str(every.index(card.uuid)) for card in driver.cards))
    return visible


def defaults(driver: Driver) -> dict[str, str]:
    """What a launch with `--nv` sets where the user has not."""
    found = {
        "JAX_PLATFORMS": "cuda,cpu",  # JAX then fails, and does not fall back
        "TRITON_LIBCUDA_PATH": paths.DRIVER,  # it asks the linker's cache, which lacks it
    }
    if driver.library and not driver.listed:  # `--nv` would find nothing, and say nothing
        folder = Path(driver.library).parent
        names = (
            name for name in os.listdir(folder) if name.startswith(("libcuda.so", "libnvidia-"))
        )
        found["SINGULARITY_CONTAINLIBS"] = found["APPTAINER_CONTAINLIBS"] = ",".join(
            str(folder / name) for name in sorted(names)
        )
    return found


def share_variables(share: float) -> dict[str, str]:
    """JAX and CuPy have variables for the cap. `inside/startup` sets TensorFlow's and torch's.

    Memory is taken when it is needed. Shares that add up to one would not fit beside the contexts.
    """
    return {
        "GPUIMAGE_GPU_SHARE": f"{share:g}",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{share:g}",
        "XLA_CLIENT_MEM_FRACTION": "",  # its newer name; JAX refuses to have both
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "CUPY_GPU_MEMORY_LIMIT": f"{share * 100:g}%",
    }
