"""From one choice of layers to every package that the image holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuimage import conda, files, layers
from gpuimage.compat import facts, versions
from gpuimage.errors import Conflict
from gpuimage.resolve.request import Request
from gpuimage.resolve.wheels import WheelResolver
from gpuimage.spec.lock import GLIBC, Lock, Package, Stack

# What the direct builder has in place of a Linux distribution.
SYSTEM = (
    *(f"sysroot_linux-64={GLIBC}", "libgcc", "libstdcxx", "ca-certificates", "tzdata"),
    *("bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "gzip", "sed", "tar"),
    *("procps-ng", "which", "pip"),
)

# conda-forge's names for Python packages that PyPI calls something else.
PYPI_NAMES = {
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "py-opencv": "opencv-python",
    "pytables": "tables",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
    "pytorch": "torch",
    "seaborn-base": "seaborn",
}

_CUDA_WHEEL = re.compile(
    r"nvidia-(cu(?!dnn-frontend|tlass)|nccl|nvjitlink|nvshmem|nvtx).*|cuda-toolkit"
)
_CUDA_CONDA = re.compile(r"cudatoolkit|(lib)?cudnn|libcublas")


@dataclass(frozen=True)
class Solution:
    conda: tuple[Package, ...]
    pip: tuple[Package, ...]
    conda_request: str

    @property
    def frameworks(self) -> list[str]:
        names = (package.name for package in self.pip + self.conda if not package.url)
        return list(dict.fromkeys(each.name for n in names if (each := layers.claiming(n))))


class WantsCondaBuild(Conflict):
    """A conda package depends on the framework, so conda has to supply it."""


@dataclass(frozen=True)
class PackageSolver:
    """Solves conda and pip for one stack. What conda installs, pip takes as given."""

    request: Request
    stack: Stack
    previous: Lock | None
    channel: conda.Channel
    uv: WheelResolver

    def solve(self) -> Solution:
        solution = self._solve(self._conda_specs(self.previous.pip if self.previous else ()))
        specs = self._conda_specs(solution.pip)  # the wheels may need system libraries
        if self._digest(specs) != solution.conda_request:
            solution = self._solve(specs)
        if self.stack.frameworks.keys() >= set(solution.frameworks):  # else it is solved again
            self._require_one_cuda(solution)
        return solution

    @cached_property
    def wheels_alone(self) -> tuple[Package, ...]:
        """The pip side, as if conda installed no Python package."""
        return self._wheels(())

    def _solve(self, specs: Sequence[str]) -> Solution:
        digest = self._digest(specs)
        unchanged = (
            self.previous if self.previous and self.previous.conda_request == digest else None
        )
        try:
            return self._around(unchanged.conda if unchanged else self._conda(specs, ()), digest)
        except WantsCondaBuild:
            raise
        except Conflict as conflict:
            # conda may have taken a package further than the wheels allow.
            wanted = [(p.name, p.version) for p in self.wheels_alone if "+" not in p.version]
            for relation in ("<=", "=="):
                limits = [f"{name} {relation}{version}" for name, version in wanted]
                try:
                    return self._around(self._conda(specs, limits), digest)
                except Conflict:
                    continue
            raise conflict from None

    def _around(self, installed: tuple[Package, ...], digest: str) -> Solution:
        provided = python_packages(installed)
        loose = set(map(conda.name_of, self._companions))  # PyPI's pin another patch of torch
        wheels = self._wheels(
            [f"{n}=={version}" for n, version in provided.items() if n not in loose]
        )
        if "torch" in provided:  # uv went by the metadata of PyPI's torch, which has its own CUDA
            own = re.compile(rf"{_CUDA_WHEEL.pattern}|triton|cuda-(bindings|pathfinder)")
            wheels = tuple(wheel for wheel in wheels if not own.fullmatch(wheel.name))
        return Solution(installed, tuple(w for w in wheels if w.name not in provided), digest)

    def _wheels(self, pins: Sequence[str]) -> tuple[Package, ...]:
        return self.uv.resolve(
            [*self.stack.pip, *map(str, self.request.pip)],
            self.stack.pythons[0],
            constraints=[*self.stack.bounds, *pins],
            index=self.stack.index,
            prefer=self.previous.pip if self.previous else (),
            own=self.request.own,
        )

    def _conda(self, specs: Sequence[str], limits: Sequence[str]) -> tuple[Package, ...]:
        cuda = self.stack.cuda
        bounds = [
            f"{bound.name} {str(bound.specifier).removeprefix('==')}"
            for bound in map(Requirement, self.stack.bounds)
        ]
        if cuda and versions.major(cuda) >= 12:
            bounds.append(f"cuda-version {versions.series(cuda)}.*")
        records = self.channel.solve(
            specs,
            glibc=GLIBC,
            cuda=cuda if self.stack.supplier == "conda" else None,
            constraints=[*bounds, *limits, *self._dated],
            prefer=self.previous.conda if self.previous else (),
        )
        packages = tuple(map(conda.as_package, records))
        self._require_own_frameworks(packages)
        return packages

    @cached_property
    def _dated(self) -> list[str]:
        """Limits that keep the recipe's own Python packages from conda to their time."""
        python = self.stack.pythons[0].replace(".", "")
        limits = []
        for spec in map(conda.parse_spec, self.request.conda if self.uv.as_of else ()):
            then = [
                record.version
                for record in self.channel.records([str(spec.name.normalized)])
                if re.search(rf"py({python}(?!\d)|h|_)", str(record.build))
                and record.matches(spec)
                and conda.is_by(record.timestamp, self.uv.as_of)
            ]
            limits += [f"{spec.name.normalized} <={max(then)}"] if then else []
        return limits

    def _conda_specs(self, wheels: Sequence[Package]) -> list[str]:
        names = {wheel.name for wheel in wheels}
        table = facts.table("system_libraries")
        needed = [row["package"] for row in table if names.intersection(row["wheels"].split())]
        own = {conda.name_of(spec) for spec in self.request.conda}
        if "git" in own or any((wheel.url or "").startswith("git+") for wheel in wheels):
            needed += ["git", "less"]
        # The recipe's own compiler replaces the layer's.
        layered = [s for s in self.stack.conda if conda.name_of(s) not in own & {"gcc", "gxx"}]
        python = max(self.stack.pythons[0], self.request.python or "", key=len)
        return [
            f"python={python}",
            *SYSTEM,
            *layered,
            *self._companions,
            *self.request.conda,
            *needed,
        ]

    @cached_property
    def _companions(self) -> list[str]:
        """Before 2.7, PyPI's extensions have another C++ ABI than conda's torch."""
        from_conda = any(conda.name_of(spec) == "pytorch" for spec in self.stack.conda)
        if not from_conda or versions.at_least(self.stack.frameworks["torch"], "2.7"):
            return []
        asked = {canonicalize_name(each.name): str(each.specifier) for each in self.request.pip}
        return [
            f"{wheel.name} {asked.get(canonicalize_name(wheel.name)) or '*'} *cuda*"
            for wheel in self.wheels_alone
            if wheel.name in ("torchvision", "torchaudio")
        ]

    def _digest(self, specs: Sequence[str]) -> str:
        return files.fingerprint([sorted([*specs, *self._dated]), self.stack.cuda])[:16]

    def _require_own_frameworks(self, installed: Sequence[Package]) -> None:
        """A framework that conda brings in unasked is a CPU build."""
        asked = {layers.claiming(conda.name_of(spec)) for spec in self.stack.conda}
        for package in installed:
            layer = layers.claiming(package.name)
            if layer and layer not in asked and layer.name in self.stack.frameworks:
                raise WantsCondaBuild(
                    f"a conda package depends on {package.name}, whose CPU build it would bring in",
                    "list that package under `pip` instead",
                )

    def _require_one_cuda(self, solution: Solution) -> None:
        from_conda = [p for p in solution.conda if _CUDA_CONDA.fullmatch(p.name)]
        runtimes = r"nvidia-(cuda-runtime|cudnn|cublas)(-cu\d+)?"
        from_wheels = [p for p in solution.pip if re.fullmatch(runtimes, p.name)]
        if self.stack.cuda is None:
            return
        second = from_conda if self.stack.supplier == "wheels" else from_wheels
        major = versions.major(self.stack.cuda)
        other_major = rf"nvidia-.*-cu(?!{major}$)\d+" + (
            r"|nvidia-cuda-runtime" if major < 13 else ""
        )
        second += [p for p in solution.pip if re.fullmatch(other_major, p.name)]
        if second:
            raise Conflict(
                f"{second[0].name} {second[0].version} would be a second CUDA beside {self.stack}",
                "drop the package that brings it, or take that package's build for this CUDA",
            )


def python_packages(installed: Sequence[Package]) -> dict[str, str]:
    """The Python packages among conda's, by their names on PyPI. Their build strings tell."""
    return {
        PYPI_NAMES.get(package.name, canonicalize_name(package.name)): package.version
        for package in installed
        if re.search(r"(?<![a-z])py(\d|h|_)", package.build)
        and re.fullmatch(r"[0-9.]+((a|b|rc|post)[0-9]+)?", package.version)
    }
