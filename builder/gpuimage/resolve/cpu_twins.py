"""Wheels whose CPU-only build has another name, and installs the same files."""

import re
from collections.abc import Collection

_GPU_BUILDS = {
    "faiss-cpu": r"faiss-gpu(-cu\d+)?",
    "mxnet": r"mxnet-cu\d+",
    "onnxruntime": "onnxruntime-gpu",
    "paddlepaddle": "paddlepaddle-gpu",
    "xgboost-cpu": "xgboost",
}


def displaced(names: Collection[str]) -> set[str]:
    """Return those of these wheels that would overwrite a GPU build among them."""
    return {
        name
        for name, gpu_build in _GPU_BUILDS.items()
        if name in names and any(re.fullmatch(gpu_build, each) for each in names)
    }
