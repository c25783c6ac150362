"""Find GPU packages that need a library which is nowhere to be found.

Sources: the wheels of torchcodec 1.0.0 (meta-pytorch/torchcodec#1131), Open3D 0.18.0 and CuPy
13.4.1; sgl-kernel without libnuma (odysseus-dev/odysseus#6257).
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuimage.compat import facts, grouping, linkage
from gpuimage.compat.binaries import Binary, Scan
from gpuimage.compat.needs import GpuCode
from gpuimage.compat.owners import TOOLKIT_PACKAGES
from gpuimage.convert.linkers import Linker
from gpuimage.image.manifest import Manifest
from gpuimage.layers import nvidia

# A node with a GPU has the driver's libraries. The linker needs no search for itself or a path.
_NOT_SEARCHED = re.compile(r"lib(cuda\.|nvidia-|nvcuvid\.|nvoptix\.)|ld-linux|ld64\.|.*/")
_CUPY_LOADS = ("cublas", "cufft", "curand", "cusolver", "cusparse")
_NAMED = 3


def unmet(
    manifest: Manifest, names: Sequence[str], scan: Scan, linker: Linker
) -> Iterator[GpuCode]:
    """Yield a part for each such package, unless the manifest already says what it lacks."""
    present = linkage.sonames(names)

    def is_missing(library: str, directories: Sequence[Path]) -> bool:
        return not linkage.is_supplied(library, present) and not linker.finds(library, directories)

    if linker.is_steered or not ("libc.so.6" in present or linker.finds("libc.so.6", ())):
        return  # the linker searches places that no file tells, as under Nix
    for name, files in _parts(manifest, scan).items():
        lacking = [
            [
                library
                for library in binary.needed
                if library.isprintable() and not _NOT_SEARCHED.match(library)
                if is_missing(library, linker.run_path(path, binary.run_path))
            ]
            for path, binary in _builds(name, files, manifest.cuda).items()
        ]
        if name == "cupy" and not all(lacking):
            lacking = [[e for e in _of_cupy(files, manifest) if is_missing(e, linker.toolkits())]]
        if all(lacking) and (left := [e for e in lacking[-1] if e not in manifest.missing]):
            yield GpuCode.remark(name, "libraries", *left[:_NAMED])


def _parts(manifest: Manifest, scan: Scan) -> dict[str, dict[str, Binary]]:
    """Return the files with kernels of each package that is not known to be broken."""
    sound = {code.name for code in manifest.code if not code.lacks}
    sound -= facts.probing_packages()
    sound -= grouping.NVIDIA_LIBRARIES.keys()
    found: dict[str, dict[str, Binary]] = defaultdict(dict)
    for path, binary in sorted(scan.binaries.items()):
        name = grouping.part_name(path, binary.package) if binary.code.targets else ""
        if name in sound and not TOOLKIT_PACKAGES.fullmatch(name):
            found[name][path] = binary
    return found


def _builds(name: str, files: grouping.Files, cuda: str | None) -> grouping.Files:
    """Return the file that every use loads, and its other builds, such as one for each FFmpeg."""
    if name in grouping.FRAMEWORKS:
        main = max(files.values(), key=lambda binary: binary.code.units)
    else:
        main = grouping.main_file(grouping.for_release(files, cuda))[1]
    return {path: each for path, each in files.items() if each.code.targets == main.code.targets}


def _of_cupy(files: grouping.Files, manifest: Manifest) -> Sequence[str]:
    """CuPy imports without these, and loads each with the first function that needs it."""
    cuda = grouping.total_counts(files.values()).cuda or manifest.cuda
    return nvidia.libraries(cuda, None, _CUPY_LOADS) if cuda else ()
