"""What an image or an environment requires of a GPU and its driver: the input of a verdict."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

IMAGE_MACHINE = "x86_64"
"""The CPU architecture of every image and lock that gpuimage makes."""

# The aspects of a `GpuCode` that change how it is judged. Manifests hold these words.
CPU_BUILD = "CPU build"
ELEMENT_WISE = "element-wise kernels"
NOT_IMPORTED = "import"
OVERWRITTEN = "files"


class DriverFloor(NamedTuple):
    """Why a part needs a later driver than its image does, and that driver's CUDA."""

    cause: str
    cuda: str


class GpuCode(NamedTuple):
    """The GPU targets of one package or library, written as `8.6`, `9.0a` or `10.0f`."""

    name: str
    """`PACKAGE`, or `PACKAGE (ASPECT)` for some of its kernels or for a remark on it."""
    sm: tuple[str, ...]
    """Machine code."""
    ptx: tuple[str, ...] = ()
    """Assembly, which the driver compiles on first use."""
    isa: str | None = None
    """The PTX ISA version of that assembly (`8.3`), if it was read from the binary."""
    optional: bool = False
    """True for a part that not every job uses, such as NCCL."""
    lacks: tuple[str, ...] = ()
    """What the part cannot load without: CUDA libraries, or a version of one that has a symbol."""
    floors: tuple[DriverFloor, ...] = ()
    cuda: str | None = None
    """For a package that must match torch's CUDA exactly: that of its nearest build."""
    hidden: tuple[str, ...] = ()
    """Its libraries that LD_LIBRARY_PATH replaces with copies that do not fit. Images have none."""

    @classmethod
    def remark(cls, package: str, aspect: str, *lacks: str) -> "GpuCode":
        """Return a part that is no code, and only says what a package lacks."""
        return cls(f"{package} ({aspect})", (), optional=True, lacks=lacks)

    @property
    def package(self) -> str:
        return self.name.partition(" (")[0]

    @property
    def aspect(self) -> str:
        return self.name.partition(" (")[2].removesuffix(")")

    @property
    def is_remark(self) -> bool:
        return bool(self.aspect) and not self.sm and not self.ptx

    @property
    def is_nvidias(self) -> bool:
        """Tell NVIDIA's libraries by their capitals, which no package's name has."""
        return not self.name[:3].islower()

    @property
    def is_program(self) -> bool:
        """Tell whether this part can be the job."""
        return not self.optional and not self.is_nvidias

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that a file holds. Omitting unset ones keeps older files' bytes."""
        return {k: v for k, v in self._asdict().items() if v or k in ("name", "sm", "ptx")}


class ForwardDriver(NamedTuple):
    """NVIDIA's forward-compatibility driver: its CUDA, and the host's branches that it accepts."""

    cuda: str
    branches: tuple[str, ...]


class Needs(NamedTuple):
    cuda: str | None = None
    cudnn: str | None = None
    code: tuple[GpuCode, ...] = ()
    machine: str | None = None
    """The CPU architecture, as `uname -m` prints it."""
    packages: Mapping[str, str] = {}
    """Versions by normalised package name, from pip and conda alike."""
    tools: Mapping[str, str] = {}
    """Versions read from binaries: the CUDA release (`12.4`) of `triton-ptxas`,
    `triton-ptxas-blackwell`, `ptxas`, `nvcc` and `nvrtc`; the own version of `nccl` and `cufft`;
    as `jax-cudnn`, the cuDNN that JAX was built for; as `linked-nvrtc`, the release of the NVRTC
    that a package with no kernels of its own links. From a lock: `oldest-jaxlib`, the oldest
    that its jax takes. From files: the release of `tensorrt`; as `torch-python`, the Python
    that torch is installed for; as `wheel-nvcc`, the release of nvcc if only wheels have one.
    In an environment, `path-driver` is the version of a forward-compatibility driver that
    LD_LIBRARY_PATH leads to, and `jax-ptxas` the release of a ptxas that JAX prefers to its own."""
    missing: tuple[str, ...] = ()
    """The CUDA libraries that a framework requires and the environment lacks."""
    cpu_only: tuple[str, ...] = ()
    """The frameworks that are installed as CPU-only builds, or without their CUDA libraries
    beside a framework that has its own."""
    forward: ForwardDriver | None = None
    """The driver that a launch uses in place of an older one of the host's."""


def normalised(name: str) -> str:
    """Return a package's name as PEP 503 compares it. `run` cannot import `packaging`."""
    return re.sub(r"[-_.]+", "-", name).lower()


def package_versions(listing: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return `Needs.packages` for the package list of a manifest or a lock."""
    packages = (each for each in listing if each["source"] != "huggingface")
    return {normalised(each["name"]): each["version"] for each in packages}
