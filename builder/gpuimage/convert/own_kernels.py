"""Find the packages that have torch compile their CUDA sources in the job, and lack a tool.

Those of `compat/data/source_packages.csv` have their own rules for nvcc, which hold for a lock too.
One that came as another's requirement is seldom asked for those kernels.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuimage.compat import facts, installed, owners
from gpuimage.compat.binaries import Scan
from gpuimage.compat.faults.torch import unfit_nvcc
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.versions import major
from gpuimage.convert import torch_toolchain
from gpuimage.convert.search_paths import Layout

_PACKAGE = re.compile(r".*?-packages/\w+/")
_LOADS = re.compile(r"cpp_extension(\.| import (\([\w\s,]{0,200}|[\w ,]{0,200}))\bload\b")
_WITHOUT_TORCH = "flashinfer-python"  # it writes its own commands for nvcc
# In the first two, a few rare models have kernels. xgrammar uses its Triton kernels instead.
_EXEMPT = ("transformers", "modelscope", "xgrammar")


def unmet(needs: Needs, layout: Layout, names: Sequence[str], scan: Scan) -> Iterator[GpuCode]:
    frameworks = installed.frameworks(needs)
    if "torch" not in frameworks or not needs.cuda:
        return
    if unfit_nvcc(needs):
        lacking = f"an nvcc of CUDA {major(needs.cuda)} for its kernels, so the node must have one"
        yield from (GpuCode.remark(each, "nvcc", lacking) for each in _compiling(names, scan))
    elif gaps := list(torch_toolchain.gaps(needs, frameworks["torch"] or "0", layout)):
        listed = (needs.packages.keys() & facts.nvcc_users("torch")) - {_WITHOUT_TORCH}
        for package in (*sorted(listed), *_compiling(names, scan)):
            yield from (GpuCode.remark(package, *gap) for gap in gaps)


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
