"""Find wheels that link another wheel's library, with no run path to it and no code to load it.

Sources: the wheels of qiskit-aer-gpu 0.12.2 and 0.15.1 (Qiskit/qiskit-aer#1874), and of
transformer-engine-cu12 2.3.0 and 2.4.0 (NVIDIA/TransformerEngine#1853).
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from gpuimage.compat import grouping
from gpuimage.compat.binaries import Binary, Scan
from gpuimage.compat.needs import GpuCode
from gpuimage.compat.owners import TOOLKIT_PACKAGES, read_text
from gpuimage.compat.places import Place
from gpuimage.convert.linkers import Linker

_OF_NVIDIA = re.compile(r"-packages/(nvidia|cuquantum|cutensor)/")
_MODULE = re.compile(r"\.(cpython-[^/]+|abi3)\.so$")
# It has `preload_dlls`, but only the job can call that (microsoft/onnxruntime#25609). Importing
# torch first does not always help, and without its libraries it moves to the CPU in silence.
_PROVIDER = "/libonnxruntime_providers_cuda.so"
_LOADS_ANY = re.compile(
    r"CDLL|[Ll]oad_?[Ll]ib|pathfinder|preload"
    r"|(import|from) (torch|jax|cupy|cuquantum|nvidia|lib(?!rary))"
)
# Loading cuDNN, as torch does, leaves its parts unloaded until they are used.
_LOADS_CUDNN_PARTS = re.compile(r"libcudnn_|lib/lib\*|pathfinder")


def unmet(root: Place, names: Sequence[str], scan: Scan, linker: Linker) -> Iterator[GpuCode]:
    """Yield a part for each package with a binary that the linker would refuse."""
    copies: dict[str, list[str]] = {}
    for name in names:
        if ".so" in name:
            copies.setdefault(name.rpartition("/")[2], []).append(name)
    has_framework = any(grouping.part_name(path) in grouping.FRAMEWORKS for path in scan.binaries)
    lacking: dict[str, str] = {}
    for path, binary in scan.binaries.items():
        top, package = grouping.IN_SITE.search(path), binary.package
        if not top or not package or package in lacking or TOOLKIT_PACKAGES.fullmatch(package):
            continue
        if grouping.part_name(path, package) != package:
            continue
        libraries = _out_of_reach(path, binary, copies, linker)
        parts = [each for each in libraries if each.startswith("libcudnn_")]
        says = partial(_says, root, names, f"{path[: top.end()]}/")
        if parts and not says(_LOADS_CUDNN_PARTS):
            lacking[package] = parts[0]
        elif libraries and path.endswith(_PROVIDER):
            lacking[package] = libraries[0]
        elif libraries and _MODULE.search(path):
            # The job may import a framework first, which loads the libraries of CUDA itself.
            left = [
                each
                for each in libraries
                if not has_framework or "-packages/nvidia/" not in copies[each][0]
            ]
            if left and not says(_LOADS_ANY):
                lacking[package] = left[0]
    for package, library in lacking.items():
        why = f"a way to {library}: put that wheel's lib directory on LD_LIBRARY_PATH"
        yield GpuCode.remark(package, "LD_LIBRARY_PATH", why)


def _out_of_reach(
    path: str, binary: Binary, copies: Mapping[str, Sequence[str]], linker: Linker
) -> list[str]:
    directories = linker.run_path(path, binary.run_path)
    return [
        library
        for library in binary.needed
        if library in copies
        and all(map(_OF_NVIDIA.search, copies[library]))
        and not linker.finds(library, directories)
    ]


def _says(root: Place, names: Sequence[str], directory: str, pattern: re.Pattern[str]) -> bool:
    sources = (each for each in names if each.startswith(directory) and each.endswith(".py"))
    return any(pattern.search(read_text(root / each)) for each in sources)
