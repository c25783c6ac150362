"""The GCC that a job would run in an environment, and whether its nvcc refuses that one."""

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
_OF_CONDA = ("gcc", "gcc-linux-64", "gcc-linux-aarch64")  # `gcc_impl` alone is not on PATH
_NAME = re.compile(r"(?:^|-)(?:gcc|g\+\+|c\+\+)(?:-(\d{1,2}))?$")


def unmet(needs: Needs, layout: Layout) -> Iterator[GpuCode]:
    if not installed.has_condas_nvcc(needs) or (not is_condas(needs) and _is_chosen(layout)):
        return
    headers = (path for top in layout.prefixes for p in _CONFIGURATIONS for path in top.glob(p))
    stated = next(filter(None, (_NEWEST_GCC.search(read_text(each)) for each in headers)), None)
    if stated and (gcc := version("gcc", needs, layout)) and gcc > int(stated[1]):
        remedy = f"install gxx={stated[1]} from conda-forge"
        why = f"a GCC that it accepts, which is {stated[1]} or older and not {gcc}: {remedy}"
        yield GpuCode.remark("nvcc", "GCC", why)


def is_condas(needs: Needs) -> bool:
    return bool(installed.version(needs, *_OF_CONDA))


def version(program: str, needs: Needs, layout: Layout) -> int | None:
    """Return the major version of conda's GCC or else of this program, if files show it."""
    if own := installed.version(needs, *_OF_CONDA):
        return major(own)
    found = search_paths.find_program(program, layout)
    if not found or not (named := _NAME.search(found.resolve().name)):
        return None
    if named[1]:
        return int(named[1])
    compilers = found.resolve().parent.parent.glob("libexec/gcc/*/*/cc1")
    versions = {major(each.parent.name) for each in compilers}
    return versions.pop() if len(versions) == 1 else None


def _is_chosen(layout: Layout) -> bool:
    return any(map(os.environ.get, _CHOICES)) or search_paths.is_set_on_activation("-ccbin", layout)
