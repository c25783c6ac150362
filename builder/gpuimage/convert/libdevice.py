"""Tell whether an environment's TensorFlow finds libdevice, without which XLA compiles little.

Sources: the directories that it lists in conda-forge/tensorflow-feedstock#420 (2.18), that
feedstock's patches (2.19), and keras-team/tf-keras#62 (2.11). An image has it in /usr/local/cuda.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuimage.compat.needs import GpuCode
from gpuimage.compat.versions import at_least, major
from gpuimage.convert.search_paths import Layout, has_file, is_set_on_activation
from gpuimage.image.manifest import Manifest

SYSTEM = Path("/usr/local")

_FILE = "nvvm/libdevice/libdevice.10.bc"
_FLAG = "--xla_gpu_cuda_data_dir"


def unmet(manifest: Manifest, layout: Layout) -> tuple[GpuCode, ...]:
    """Return a part that says what TensorFlow lacks, if it would search in vain."""
    version = manifest.frameworks.get("tensorflow", "0")
    is_gpu_build = any(code.name == "tensorflow" for code in manifest.code)
    if not is_gpu_build or not at_least(version, "2.11") or at_least(version, "2.20"):
        return ()
    from_conda = any(each["name"] == "tensorflow-base" for each in manifest.packages)
    if from_conda and major(manifest.cuda or "0") == 11:  # conda-forge patches these builds
        return ()
    if is_set_on_activation(_FLAG, layout) or has_file(_FILE, _searched(layout, version)):
        return ()
    lacking = f"a libdevice where XLA looks: set XLA_FLAGS={_FLAG}=DIR, for DIR/{_FILE}"
    return (GpuCode.remark("tensorflow", "libdevice", lacking),)


def _searched(layout: Layout, version: str) -> Iterator[Path]:
    yield from map(Path, re.findall(rf"{_FLAG}=['\"]?([^\s'\"]+)", os.environ.get("XLA_FLAGS", "")))
    yield from SYSTEM.glob("cuda*")
    for site in layout.sites:
        yield from (site / "nvidia/cuda_nvcc", site / "tensorflow/cuda")
    if at_least(version, "2.19") and (home := os.environ.get("CUDA_HOME")):
        yield Path(home)  # not known to be ignored there
