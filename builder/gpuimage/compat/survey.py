"""From the GPU code in an image's files to the few facts that decide where it runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuimage.compat import fatbin, versions
from gpuimage.compat.fatbin import Census
from gpuimage.compat.verdict import GpuCode

_CORE_LIBRARIES = {
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "cufft": "cuFFT",
    "curand": "cuRAND",
    "cusolver": "cuSOLVER",
    "cusparse": "cuSPARSE",
}
_FRAMEWORKS = {
    "tensorflow": r"(lib)?tensorflow(_core|_cc|_framework)?",
    "torch": r"torch|libtorch\w*",
    "jax": r"jaxlib|jax_plugins|jax_cuda\d+_plugin",
    "cupy": r"cupyx?|cupy_backends",
}
# Parts of the toolkit that a program uses only where the card has them, and Triton's copy of it.
_OPTIONAL = re.compile(r"nvidia|triton|cusparselt|cuda|.*\.libs")
_TORCH_LIST = re.compile(rb"sm_\d+[af]?( (sm|compute)_\d+[af]?)+\0")


def scan(root: Path, names: Iterable[str]) -> dict[str, Census]:
    """The files among `names` (relative to `root`) that hold GPU code that counts."""
    relevant = (name for name in names if _owner(name) and not (root / name).is_symlink())
    found = {name: _read(root / name) for name in relevant}
    return {name: census for name, census in found.items() if census.targets}


def summarise(censuses: Mapping[str, Census]) -> tuple[GpuCode, ...]:
    """One `GpuCode` for each framework, core CUDA library and extension.

    A package's union of targets overstates it, since a few kernels are built for more cards
    than the rest; it is judged by the targets that most of its units carry. NVIDIA's libraries
    have separate units for each card, so they are judged by the union. One that has a single target
    keeps its kernels in some other form, as cuFFT does in CUDA 12, and tells nothing.
    """
    totals: dict[str, Census] = defaultdict(Census)
    for name, census in censuses.items():
        if owner := _owner(name):
            totals[owner].units += census.units
            totals[owner].targets += census.targets
    found = (_code(owner, totals[owner]) for owner in sorted(totals, key=_importance))
    return tuple(c for c in found if len(c.sm) > 1 or c.name not in _CORE_LIBRARIES.values())


def _read(path: Path) -> Census:
    """Old torch wheels have so much of NVIDIA's code linked in that torch's own is outnumbered.

    So the list that `torch.cuda.get_arch_list` gives is noted too, as targets of the kind `own`.
    """
    census = fatbin.read(path)
    if path.name == "libtorch_python.so" and (listed := _TORCH_LIST.search(path.read_bytes())):
        own = re.findall(r"sm_(\d+)(\d[af]?)", listed[0].decode())
        census.targets.update(f"own {major}.{minor}" for major, minor in own)
    return census


def _code(owner: str, census: Census) -> GpuCode:
    enough = 0 if owner in _CORE_LIBRARIES.values() else max(census.targets.values()) / 2
    kept = [target.split() for target, count in census.targets.items() if count > enough]
    if own := [name for kind, name in map(str.split, census.targets) if kind == "own"]:
        kept = [each for each in kept if each[0] == "ptx"]
        kept += [["sm", name] for name in own if census.targets[f"sm {name}"]]

    def targets(kind: str) -> tuple[str, ...]:
        names = (name for each, name in kept if each == kind)
        return tuple(sorted(names, key=lambda name: (versions.numbers(name), name)))

    return GpuCode(owner, targets("sm"), targets("ptx"))


def _owner(path: str) -> str | None:
    """Whose GPU code a file would be, or None if it does not decide anything."""
    library = re.search(r"([^/.]+)[^/]*\.so(\.[0-9.]+)?$", path)
    if not library or "/stubs/" in path:
        return None
    if core := re.fullmatch(r"lib(cu[a-z]+)(_\w+|-[0-9a-f]{8})?|lib(cublas)Lt.*", library[1]):
        return _CORE_LIBRARIES.get(core[1] or core[3])
    package = re.search(r"/(?:site|dist)-packages/([^/]+?)(?:/|\.[^/]*so$)", path)
    name = package[1] if package else library[1]
    for framework, pattern in _FRAMEWORKS.items():
        if re.fullmatch(pattern, name):
            return framework
    return name if package and not _OPTIONAL.fullmatch(name) else None


def _importance(owner: str) -> tuple[bool, bool, str]:
    return owner not in _FRAMEWORKS, owner in _CORE_LIBRARIES.values(), owner
