"""Find the packages that have torch compile their CUDA sources in the job, and lack a tool.

Those of `compat/data/source_packages.csv` have rules of their own, which also hold for a lock.
One that came as another's requirement, such as vLLM's xgrammar, is seldom asked for those kernels.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuimage.compat import facts, installed, owners
from gpuimage.compat.binaries import Scan
from gpuimage.compat.faults.torch import unfit_nvcc
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.versions import major
from gpuimage.convert import search_paths
from gpuimage.convert.search_paths import Layout

_PACKAGE = re.compile(r".*?-packages/\w+/")
_LOADS = re.compile(r"cpp_extension(\.| import (\([\w\s,]{0,200}|[\w ,]{0,200}))\bload\b")
_EXEMPT = ("transformers",)  # a few rare models have kernels, and most of those fall back


def unmet(needs: Needs, layout: Layout, names: Sequence[str], scan: Scan) -> Iterator[GpuCode]:
    if "torch" not in installed.frameworks(needs) or not needs.cuda:
        return
    if unfit_nvcc(needs):
        tool = "nvcc"
        lacking = f"an nvcc of CUDA {major(needs.cuda)} for its kernels, so the node must have one"
    elif not search_paths.find_program("ninja", layout):
        tool, lacking = "ninja", "ninja, without which torch does not compile its kernels"
    else:
        return
    for package in _compiling(names, scan):
        yield GpuCode.remark(package, tool, lacking)


def _compiling(names: Sequence[str], scan: Scan) -> Iterator[str]:
    prebuilt = [binary.package for binary in scan.binaries.values() if binary.code.targets]
    passed_over = {*_EXEMPT, *facts.nvcc_users("torch", "own"), *prebuilt, *scan.dependencies}
    root, sources = Path("/"), {name for name in names if name.endswith(".cu")}
    for owner in owners.find(root, names, sources) if sources else ():
        if owner.name in passed_over or not owner.name.isprintable():
            continue
        directories = tuple({match[0] for match in map(_PACKAGE.match, owner.files) if match})
        modules = (n for n in names if n.startswith(directories) and n.endswith(".py"))
        if directories and any(_LOADS.search(owners.read_text(root / each)) for each in modules):
            passed_over.add(owner.name)  # conda's record and pip's may both list it
            yield owner.name
