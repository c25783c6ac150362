"""Tell whether an environment's nvcc refuses the GCC that it would run."""

import os
import re
from collections.abc import Iterator

from gpuimage.compat import installed
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.owners import read_text
from gpuimage.compat.versions import major
from gpuimage.convert import search_paths
from gpuimage.convert.search_paths import Layout

_CONFIGURATIONS = ("include/crt/host_config.h", "targets/*/include/crt/host_config.h")
_NEWEST_GCC = re.compile(r"gcc versions later than (\d{1,2}) are not supported")
_CHOICES = ("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def unmet(needs: Needs, layout: Layout) -> Iterator[GpuCode]:
    if not installed.has_condas_nvcc(needs):
        return
    headers = (path for top in layout.prefixes for p in _CONFIGURATIONS for path in top.glob(p))
    stated = next(filter(None, (_NEWEST_GCC.search(read_text(each)) for each in headers)), None)
    if stated and (gcc := _gcc(needs, layout)) > int(stated[1]):
        remedy = f"install gxx={stated[1]} from conda-forge"
        why = f"a GCC that it accepts, which is {stated[1]} or older and not {gcc}: {remedy}"
        yield GpuCode.remark("nvcc", "GCC", why)


def _gcc(needs: Needs, layout: Layout) -> int:
    """Return the major version of conda's GCC or else the first on PATH, or 0 if none is known."""
    if own := installed.version(needs, "gcc-impl-linux-64", "gcc-impl-linux-aarch64"):
        return major(own)
    scripts = search_paths.activation_scripts(layout)
    is_chosen = any(map(os.environ.get, _CHOICES)) or any("-ccbin" in each for each in scripts)
    if is_chosen or not (gcc := search_paths.find_program("gcc", layout)):
        return 0
    gcc = gcc.resolve()
    if suffix := re.search(r"gcc-(\d{1,2})$", gcc.name):
        return int(suffix[1])
    versions = {major(each.parent.name) for each in gcc.parent.parent.glob("libexec/gcc/*/*/cc1")}
    return versions.pop() if len(versions) == 1 else 0
