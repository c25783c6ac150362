"""Packages with no kernels of their own, which link CUDA's libraries or a framework's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from gpuimage.compat import facts
from gpuimage.compat.needs import GpuCode
from gpuimage.compat.owners import TOOLKIT_PACKAGES
from gpuimage.compat.versions import agree, major

LINKED = re.compile(
    r"(lib(?:cu(?:dart|blas|blasLt|dnn|fft|rand|solver|sparse)|nvrtc|nccl|npp[a-z]+))"
    r"\.so\.([0-9]{1,3}(?:\.[0-9]{1,4})*)"
)
"""The libraries of CUDA's of which a scan notes every copy."""


class Plugin(NamedTuple):
    package: str
    libraries: tuple[str, ...]
    """CUDA's that it links, but for those that its run path leads to."""
    framework: str | None
    """The framework that it extends."""
    gap: str | None


def unmet(
    plugins: Mapping[str, Plugin], scanned: Iterable[str], judged: Collection[str]
) -> Iterator[GpuCode]:
    """Yield a part for each package, other than the `judged`, of which no such file would load.

    One file is enough, since a package may hold a build for each CUDA or framework release.
    """
    present = _present(scanned)
    probing = facts.probing_packages()
    packages = defaultdict(list)
    for _, plugin in sorted(plugins.items()):
        name = plugin.package
        if name not in judged and name not in probing and not TOOLKIT_PACKAGES.fullmatch(name):
            packages[name].append(plugin)
    for name, files in packages.items():
        missing = [_missing(each.libraries, present) for each in files if each.libraries]
        gaps = [(each.framework, each.gap or "") for each in files if each.framework]
        if missing and all(missing):
            yield GpuCode.remark(name, "CUDA", *min(missing, key=len))
        elif gaps and all(gap for _, gap in gaps):
            yield GpuCode.remark(name, *gaps[0])


def unmet_tensorrt(needed: Mapping[str, Iterable[str]]) -> Iterator[GpuCode]:
    """Yield a part if no copy of TensorRT's core, or of its plugins, finds CUDA's libraries.

    `needed` holds what each scanned file links. Sources: NVIDIA/TensorRT#1064 and #1747.
    """
    present = _present(needed)
    for library in ("/libnvinfer.so", "/libnvinfer_plugin.so"):
        missing = [_missing(each, present) for p, each in needed.items() if library in f"/{p}"]
        if missing and all(missing):
            yield GpuCode.remark("TensorRT", "CUDA", *min(missing))
            return


def linked_nvrtcs(plugins: Iterable[Plugin], *, is_alone: bool) -> list[str]:
    """Return the NVRTCs that these files link. Beside a program with kernels, only OpenMM's."""
    return [
        library
        for plugin in plugins
        if plugin.package == "openmm"
        or (is_alone and not TOOLKIT_PACKAGES.fullmatch(plugin.package))
        for library in plugin.libraries
        if library.startswith("libnvrtc.so.")
    ]


def _present(paths: Iterable[str]) -> list[re.Match[str]]:
    return [m for path in paths if (m := LINKED.fullmatch(path.rpartition("/")[2]))]


def _missing(libraries: Iterable[str], present: Collection[re.Match[str]]) -> tuple[str, ...]:
    def is_there(wanted: re.Match[str]) -> bool:
        # All of CUDA 11 is linked as `libcudart.so.11.0`, and from 11.2 as `libnvrtc.so.11.2`.
        is_exact = major(wanted[2]) < 11 or wanted[0] in ("libnvrtc.so.11.0", "libnvrtc.so.11.1")
        version = wanted[2] if is_exact else str(major(wanted[2]))
        return any(each[1] == wanted[1] and agree(each[2], version) for each in present)

    return tuple(m.string for m in map(LINKED.fullmatch, libraries) if m and not is_there(m))
