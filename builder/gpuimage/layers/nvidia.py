"""CUDA and cuDNN themselves: their packages and libraries, and images that have no framework."""

import re
from collections.abc import Iterable, Iterator, Mapping

from gpuimage.compat import facts
from gpuimage.compat.versions import at_least, major, series
from gpuimage.layers.base import Wish
from gpuimage.spec.lock import Stack

MATH = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse")
VERBS = "rdma-core"
"""Without it NCCL falls back from InfiniBand to TCP, and says nothing."""

_LAST_CUDNN_FOR_VOLTA = "9.10"


def libraries(cuda: str, cudnn: str | None, names: Iterable[str] = MATH) -> tuple[str, ...]:
    row = facts.row_for("libraries", cuda)
    known = major(cuda) == major(row["cuda"])
    found = [f"lib{name}.so.{row[name]}" for name in names if known]
    return (*found, f"libcudnn.so.{major(cudnn)}") if cudnn else tuple(found)


def wheel(name: str, cuda: str) -> str:
    """From CUDA 13, the toolkit's wheels have no suffix. cuDNN's still does."""
    return f"nvidia-{name}" + (f"-cu{major(cuda)}" if major(cuda) < 13 or name == "cudnn" else "")


def wheel_bounds(cuda: str, cudnn: str | None) -> tuple[str, ...]:
    """Hold a framework that takes a range of NVIDIA's wheels to one CUDA and cuDNN."""
    parts = ["cuda-runtime", "cuda-nvrtc", "cuda-nvcc", "cuda-cupti"]
    parts += ["cuda-crt", "nvvm"] if major(cuda) >= 13 else []
    bounds = [f"{wheel(part, cuda)}=={series(cuda)}.*" for part in parts]
    return (*bounds, f"{wheel('cudnn', cuda)}=={cudnn}.*") if cudnn else tuple(bounds)


def conda_packages(cuda: str, cudnn: str | None) -> tuple[str, ...]:
    if major(cuda) < 12:
        toolkit = [f"cudatoolkit={cuda}"]
    else:
        toolkit = [f"cuda-version={series(cuda)}", "cuda-libraries"]
    return (*toolkit, f"cudnn={cudnn}") if cudnn else tuple(toolkit)


def cuda_choices(oldest: str) -> list[str]:
    """The releases that can stand in for this one, newest first."""
    if major(oldest) < 11:
        return [oldest]
    return facts.cuda_releases(oldest, before=str(major(oldest) + 1)) or [oldest]


def cudnn_choices(oldest: str, wish: Wish) -> list[str]:
    """The cuDNNs to try for code that needs at least this one: the newest, then an older card's."""
    pin = wish.cudnn or ""
    if "." in pin and major(pin) == major(oldest) and at_least(pin, oldest):
        return [series(pin)]
    older = major(oldest) == 9 and at_least(_LAST_CUDNN_FOR_VOLTA, oldest)
    return [str(major(oldest)), *([_LAST_CUDNN_FOR_VOLTA] if older else [])]


def compilers(cuda: str) -> tuple[str, ...]:
    """A C and C++ compiler that this CUDA's nvcc accepts."""
    version = 11 if major(cuda) < 12 else 12 if not at_least(cuda, "12.8") else 14
    return f"gcc={version}", f"gxx={version}"


def installed(versions: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The CUDA and cuDNN among these packages, if they are packages of their own."""

    def first(pattern: str) -> str | None:
        return next((series(v) for n, v in versions.items() if re.fullmatch(pattern, n)), None)

    cuda = first(r"nvidia-cuda-runtime(-cu\d+)?") or first("cudatoolkit|cuda-cudart")
    return cuda, first(r"nvidia-cudnn(-cu\d+)?") or first("(lib)?cudnn")


def toolkit_stacks(wish: Wish) -> Iterator[Stack]:
    """CUDA's libraries from conda-forge, for a recipe that names no framework."""
    for cuda in facts.cuda_releases("9.2"):
        yield Stack(
            cuda=cuda,
            cudnn=wish.cudnn,
            supplier="conda",
            pip=("numpy",),
            conda=conda_packages(cuda, wish.cudnn),
            libraries=libraries(cuda, wish.cudnn),
        )
