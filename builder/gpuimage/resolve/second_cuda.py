"""Find a CUDA in a solution beside the stack's own, and the package that brings it."""

import re
from collections.abc import Callable, Sequence

from packaging.requirements import Requirement

from gpuimage.compat import versions
from gpuimage.fetch import conda
from gpuimage.host.errors import Conflict
from gpuimage.spec.lock import Package, Stack

_FROM_CONDA = re.compile(r"cudatoolkit|(lib)?cudnn|libcublas")
_FROM_WHEELS = re.compile(r"nvidia-(cuda-runtime|cudnn|cublas)(-cu\d+)?")


class SecondCuda(Conflict):
    """A package brings another CUDA than the stack's. Finding out which one takes time."""

    def __init__(self, second: Package, stack: Stack, dependents: Callable[[], list[str]]) -> None:
        super().__init__(f"{second.name} {second.version} would be a second CUDA beside {stack}")
        self._dependents = dependents

    def culprit(self) -> str:
        return " and ".join(self._dependents()) or "the package that brings it"


def find(stack: Stack, from_conda: Sequence[Package], pip: Sequence[Package]) -> Package | None:
    if stack.cuda is None:
        return None
    if stack.supplier == "wheels":
        second = [each for each in from_conda if _FROM_CONDA.fullmatch(each.name)]
    else:
        second = [each for each in pip if _FROM_WHEELS.fullmatch(each.name)]
    major = versions.major(stack.cuda)
    # CUTLASS installs its compiler for several CUDAs at once.
    other_major = rf"nvidia-(?!cutlass).*-cu(?!{major}$)\d+|cupy-cuda(?!{major})\d+x"
    other_major += "|nvidia-cuda-runtime" if major < 13 else ""
    second += [each for each in pip if re.fullmatch(other_major, each.name)]
    return second[0] if second else None


def conda_dependents(
    package: Package, installed: Sequence[Package], channel: conda.Channel
) -> list[str]:
    locked = {each.file for each in installed}
    names = [each.name for each in installed if not _FROM_CONDA.fullmatch(each.name)]
    found = {
        record.name.normalized
        for record in channel.records(names)
        if any(spec.split()[0] == package.name for spec in record.depends)
        and conda.as_package(record).file in locked
    }
    return sorted(found)


def pip_dependents(
    package: Package,
    suspects: Sequence[Requirement],
    resolve: Callable[[Sequence[Requirement]], Sequence[Package]],
) -> list[str]:
    """Resolve the suspects by halves, to find one that brings this package in."""

    def bring_it(some: Sequence[Requirement]) -> bool:
        return any(each.name == package.name for each in resolve(some))

    while len(suspects) > 1:
        half = suspects[: len(suspects) // 2]
        suspects = half if bring_it(half) else suspects[len(half) :]
    return [each.name for each in suspects if bring_it(suspects)]
