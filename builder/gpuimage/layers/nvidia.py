"""CUDA and cuDNN themselves: their packages and libraries, and images that have no framework."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product

from gpuimage.compat import facts
from gpuimage.compat.versions import at_least, major, numbers, series
from gpuimage.layers.base import Pins
from gpuimage.spec.lock import Stack

MATH = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse")
VERBS = "rdma-core"
"""Without it NCCL falls back from InfiniBand to TCP, and says nothing."""

PTXAS_OF_CUDA_11 = "nvidia-cuda-nvcc-cu11"

LAST_CUDNN_FOR_VOLTA = "9.10"

FIRST_CUDA_WITH_NVCC = "12"
"""conda-forge's packages for earlier ones only point to a toolkit that the system has."""


def has_nvcc(cuda: str) -> bool:
    return at_least(cuda, FIRST_CUDA_WITH_NVCC)


def libraries(cuda: str, cudnn: str | None, names: Iterable[str] = MATH) -> tuple[str, ...]:
    """Return the file names of these CUDA libraries, and of cuDNN."""
    row = facts.row_for("libraries", cuda)
    known = major(cuda) == major(row["cuda"])
    found = [f"lib{name}.so.{row[name]}" for name in names if known]
    return (*found, f"libcudnn.so.{major(cudnn)}") if cudnn else tuple(found)


def wheel(name: str, cuda: str) -> str:
    """Return the name of NVIDIA's wheel. From CUDA 13, only cuDNN's and NCCL's have a suffix."""
    has_suffix = major(cuda) < 13 or name in ("cudnn", "nccl")
    return f"nvidia-{name}" + (f"-cu{major(cuda)}" if has_suffix else "")


def wheel_bounds(cuda: str, cudnn: str | None, oldest_ptxas: str = "0") -> tuple[str, ...]:
    """Hold a framework that takes a range of NVIDIA's wheels to one CUDA and cuDNN."""
    parts = ["cuda-runtime", "cuda-nvrtc", "cuda-nvcc", "cuda-cupti"]
    parts += ["cuda-crt", "nvvm"] if major(cuda) >= 13 else []
    held = dict.fromkeys(parts, cuda) | {"cuda-nvcc": max(cuda, oldest_ptxas, key=numbers)}
    bounds = [f"{wheel(part, cuda)}=={series(version)}.*" for part, version in held.items()]
    return (*bounds, f"{wheel('cudnn', cuda)}=={cudnn}.*") if cudnn else tuple(bounds)


def nccl_bounds(capabilities: Iterable[str]) -> tuple[str, ...]:
    """Hold CUDA 12's NCCL below the first release that has dropped one of these cards."""
    oldest = min(capabilities, key=numbers, default=None)
    rows = (row for row in facts.table("nccl") if row["package"] == "nvidia-nccl-cu12")
    dropped = [row for row in rows if oldest and not at_least(oldest, row["sm"].split()[0])]
    return tuple(f"{row['package']}<{row['since']}" for row in dropped[:1])


def conda_packages(cuda: str, cudnn: str | None) -> tuple[str, ...]:
    if major(cuda) < 12:
        toolkit = [f"cudatoolkit={cuda}"]
    else:
        toolkit = [f"cuda-version={series(cuda)}", "cuda-libraries"]
    return (*toolkit, f"cudnn={cudnn}") if cudnn else tuple(toolkit)


def cuda_choices(oldest: str) -> list[str]:
    """Return the releases that can stand in for this one, newest first."""
    if major(oldest) < 11:
        return [oldest]
    return facts.cuda_releases(oldest, before=str(major(oldest) + 1)) or [oldest]


def cudnn_choices(oldest: str, pins: Pins) -> list[str]:
    """Return the cuDNNs to try, from `oldest` up: the newest, then the last for Volta."""
    pin = pins.cudnn or ""
    if "." in pin and major(pin) == major(oldest) and at_least(pin, oldest):
        return [series(pin)]
    older = major(oldest) == 9 and at_least(LAST_CUDNN_FOR_VOLTA, oldest)
    return [str(major(oldest)), *([LAST_CUDNN_FOR_VOLTA] if older else [])]


def compilers(cuda: str, newest: int = 14) -> tuple[str, ...]:
    """Return the conda specs of a C and C++ compiler that this CUDA's nvcc accepts."""
    version = 11 if major(cuda) < 12 else 12 if not at_least(cuda, "12.8") else newest
    return f"gcc={version}", f"gxx={version}"


def installed(versions: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the CUDA and cuDNN among these packages, if they are separate packages."""

    def first(pattern: str) -> str | None:
        return next((series(v) for n, v in versions.items() if re.fullmatch(pattern, n)), None)

    cuda = first(r"nvidia-cuda-runtime(-cu\d+)?") or first("cudatoolkit|cuda-(cudart|nvrtc)")
    return cuda, first(r"nvidia-cudnn(-cu\d+)?") or first("(lib)?cudnn")


def as_installed(stack: Stack, versions: Mapping[str, str]) -> Stack:
    """Return the stack with the CUDA and cuDNN that these packages give it."""
    cuda, cudnn = installed(versions)
    return replace(stack, cuda=stack.cuda or cuda, cudnn=cudnn or stack.cudnn)


def version_stacks() -> Iterator[Stack]:
    """Yield stacks that only fix the version of the CUDA on which conda packages depend."""
    for cuda in facts.cuda_releases("9.2"):
        yield Stack(cuda=cuda, conda=(f"cuda-version={cuda}",))


def wheel_stacks(*, with_libraries: bool) -> Iterator[Stack]:
    """Yield stacks that fix the version of NVIDIA's wheels, on which pip packages depend."""
    for cuda in facts.cuda_releases("11.7"):
        names = ("cuda-runtime", "cuda-nvrtc", *MATH[1:]) if with_libraries else ()
        yield Stack(
            cuda=cuda,
            supplier="wheels",
            pip=("numpy", *(wheel(name, cuda) for name in names)),
            bounds=wheel_bounds(cuda, None),
            libraries=libraries(cuda, None) if with_libraries else (),
        )


def toolkit_stacks(pins: Pins) -> Iterator[Stack]:
    """Yield CUDA's libraries from conda-forge, for a recipe that names no framework."""
    cudnns = (pins.cudnn, LAST_CUDNN_FOR_VOLTA) if pins.cudnn == "9" else (pins.cudnn,)
    for cuda, cudnn in product(facts.cuda_releases("9.2"), cudnns):
        yield Stack(
            cuda=cuda,
            cudnn=cudnn,
            supplier="conda",
            pip=("numpy",),
            conda=conda_packages(cuda, cudnn),
            libraries=libraries(cuda, cudnn),
        )
