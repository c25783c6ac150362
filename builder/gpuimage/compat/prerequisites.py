"""What a part needs besides GPU code for the card: libraries, a matching torch, a later driver."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuimage.compat import extensions, linkage
from gpuimage.compat.binaries import Binary
from gpuimage.compat.grouping import (
    FRAMEWORKS,
    IN_SITE,
    NVIDIA_LIBRARIES,
    Files,
    for_release,
    main_file,
    part_name,
    same_major,
    total_counts,
)
from gpuimage.compat.needs import DriverFloor, GpuCode
from gpuimage.compat.owners import TOOLKIT_PACKAGES
from gpuimage.compat.versions import at_least, major

_FOR_ONE_CUDA = ("bitsandbytes", "torchaudio")
_OF_WHEELS = ("torch", "jax", "tensorflow")
_ALWAYS_SCANNED = re.compile(r"(?:^|/)(lib(?:cudart|cublas|cublasLt|cudnn)\.so\.\d+)[.\d]*$")
_ZSTD_SINCE = "12.4"  # nvcc's manual on --compress-mode; ollama/ollama#16895


class Installed(NamedTuple):
    """What a part finds around it."""

    files: Files
    cuda: str | None
    torch_cuda: str | None


def added_to(code: GpuCode, files: Files, installed: Installed) -> GpuCode:
    """Return a part's code with what it needs to load."""
    name, (around, cuda, torch_cuda) = code.name, installed
    hidden = {each for binary in around.values() for each in binary.hidden if name in _OF_WHEELS}
    return code._replace(
        lacks=_lacks(name, files, cuda, around) + _misfit(name, files, cuda, torch_cuda),
        floors=tuple(_driver_floors(name, files, cuda)),
        cuda=_deciding(name, files, torch_cuda).code.cuda if name in _FOR_ONE_CUDA else None,
        hidden=tuple(sorted(hidden)),
    )


def unopened(main: GpuCode, files: Files, installed: Installed) -> Iterator[GpuCode]:
    """Yield a part for each library that a wheel opens as it runs, if no version of it is there."""
    if TOOLKIT_PACKAGES.fullmatch(main.name) or main.name in NVIDIA_LIBRARIES:
        return
    names, cuda = (each.rpartition("/")[2] for each in installed.files), installed.cuda
    present = [re.sub(r"-[0-9a-f]{8}\.", ".", each) + "." for each in names]
    choices = defaultdict(list)
    for library in _deciding(main.name, files, cuda).opens:
        choices[part_name(library)].append(library)
    for label, libraries in choices.items():
        if not any(each.startswith(f"{library}.") for each in present for library in libraries):
            fitting = [each for each in libraries if each.endswith(f".{major(cuda or '')}")]
            yield GpuCode(f"{main.name} ({label})", (), lacks=((fitting or libraries)[-1],))


def is_cpu_build(files: Files) -> bool:
    return any(map(extensions.is_telltale, files)) and not total_counts(files.values()).targets


def _lacks(name: str, files: Files, cuda: str | None, installed: Files) -> tuple[str, ...]:
    """Return the libraries that a wheel expects of another CUDA than the one that is installed.

    Its import may still succeed: onnxruntime-gpu then moves to the CPU.
    """
    if name in FRAMEWORKS or name in NVIDIA_LIBRARIES or TOOLKIT_PACKAGES.fullmatch(name):
        return ()
    path, binary = main_file(for_release(files, cuda))
    present = {match[1] for each in installed if (match := _ALWAYS_SCANNED.search(each))}
    linked = filter(None, map(_ALWAYS_SCANNED.search, binary.needed * bool(IN_SITE.search(path))))
    return tuple(sorted(match.string for match in linked if match[1] not in present))


def _misfit(name: str, files: Files, cuda: str | None, torch_cuda: str | None) -> tuple[str, ...]:
    """Return what a part was built against, if what is installed in its place does not load it."""
    binary = _deciding(name, files, cuda)
    # A package may hold one build for each version of torch.
    twins = (each for each in files.values() if each.code.targets == binary.code.targets)
    if binary.gap and all(each.gap for each in twins):
        return (binary.gap,)
    if torch_cuda and (built := binary.code.cuda) and extensions.refuses(name, built, torch_cuda):
        return (f"a torch for its own CUDA {built}",)
    return ()


def _driver_floors(name: str, files: Files, cuda: str | None) -> Iterator[DriverFloor]:
    """Yield each cause for which a part needs a later driver."""
    binary = _deciding(name, files, cuda)
    built = binary.code.cuda
    if built and cuda and major(built) > max(major(cuda), 10):
        yield DriverFloor(f"code of CUDA {major(built)}", f"{major(built)}.0")
    elif (
        built and cuda and major(built) < 11 and not at_least(cuda, built) and binary.is_local_build
    ):
        yield DriverFloor(f"code of CUDA {built}", built)  # maskrcnn-benchmark#141
    # NVIDIA's libraries compress only the code for cards that need a later driver anyway.
    is_compressed = binary.code.zstd > binary.code.units / 2 and name not in NVIDIA_LIBRARIES
    if is_compressed and major(built or cuda or "12") == major(_ZSTD_SINCE):
        yield DriverFloor("compressed code", _ZSTD_SINCE)
    if function := binary.driver_function:
        yield DriverFloor(f"call of {function}", linkage.first_cuda(function))


def _deciding(name: str, files: Files, cuda: str | None) -> Binary:
    """Return the file that every use of a part loads."""
    if name not in FRAMEWORKS and name not in NVIDIA_LIBRARIES:
        return main_file(for_release(files, cuda))[1]
    return max(files.values(), key=lambda b: (same_major(b.code.cuda, cuda), b.code.units))
