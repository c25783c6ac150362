"""Resolve every package of an image, for one choice of layers."""

import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuimage import layers
from gpuimage.compat import versions
from gpuimage.compat.verdict import Gpu
from gpuimage.compat.wheels import rows_for
from gpuimage.fetch import conda
from gpuimage.host import files
from gpuimage.host.errors import Conflict
from gpuimage.layers import torch
from gpuimage.resolve import caps, distribution, misfits, programs, second_cuda
from gpuimage.resolve.pip_packages import PipSolver
from gpuimage.resolve.request import Request
from gpuimage.resolve.uv_errors import PipConflict, Unbuildable
from gpuimage.resolve.waiting import announced
from gpuimage.resolve.wheels import WheelResolver
from gpuimage.spec.lock import GLIBC, Lock, Package, Stack
from gpuimage.spec.recipe import MPIS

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
_WITH_PIP = ("pip", "setuptools", "wheel", "packaging")
_DISPLACEABLE = ("setuptools", "wheel")
_PIP_COMES_ALONE = "3.13"


@dataclass(frozen=True)
class Solution:
    conda: tuple[Package, ...]
    pip: tuple[Package, ...]
    conda_request: str

    @property
    def frameworks(self) -> list[str]:
        names = [package.name for package in self.pip if not package.url]
        # conda's tensorflow-cpu depends on the CPU build of tensorflow.
        from_conda = [package.name for package in self.conda]
        on_cpu = [each for each in layers.LAYERS.values() if each.cpu_package in from_conda]
        names += [name for name in from_conda if layers.claiming(name) not in on_cpu]
        return list(dict.fromkeys(each.name for n in names if (each := layers.claiming(n))))


class WantsCondaBuild(Conflict):
    """A conda package depends on the framework, so conda has to supply it."""


class Overruled(Conflict):
    """conda installs packages that the recipe pins for pip, and has no build at those pins."""

    def __init__(self, versions: dict[str, str]) -> None:
        names = textwrap.shorten(", ".join(versions), 80, placeholder=" and others")
        super().__init__(
            f"conda-forge supplies {names} in this image, and no build fits the pin",
            "take its versions: gpuimage add " + " ".join(map("==".join, versions.items())),
        )
        self.versions = versions


class HeldByConda(Conflict):
    """conda installs a Python package in a version that the pip packages exclude."""

    def __init__(self, conflict: PipConflict, held: Sequence[str]) -> None:
        super().__init__(
            conflict.message,
            f"conda-forge supplies {' and '.join(held)} in this image: move the recipe's Python "
            "packages from `conda` to `pip`",
        )
        self.words = conflict.words


@dataclass(frozen=True)
class PackageSolver:
    """Solves conda and pip for one stack. What conda installs, pip takes as given."""

    request: Request
    stack: Stack
    previous: Lock | None
    channel: conda.Channel
    uv: WheelResolver
    gpus: Sequence[Gpu] = ()

    def solve(self) -> Solution:
        expected = self.previous.pip if self.previous else self.wheels_alone
        solution = self._solve(specs := self._conda_specs(expected))
        replaced = [wheel for wheel in expected if wheel.name in specs]  # as mpi4py is
        specs = self._conda_specs([*replaced, *solution.pip])  # wheels may need system libraries
        if self._digest(specs) != solution.conda_request:
            solution = self._solve(specs)
        if {*self.stack.frameworks, *self.request.cpu_only} >= set(solution.frameworks):
            # Otherwise it is solved again.
            self._require_one_cuda(solution)
        return solution

    @cached_property
    def wheels_alone(self) -> tuple[Package, ...]:
        """Return the pip packages, as if conda installed no Python package."""
        return self._wheels(())

    def _solve(self, specs: Sequence[str]) -> Solution:
        digest = self._digest(specs)
        unchanged = self.previous if self.previous and self._keeps_conda(digest) else None
        installed = unchanged.conda if unchanged else self._aligned(specs)
        try:
            return self._with_wheels(installed, digest)
        except Conflict as conflict:
            # conda may have taken a package further than the wheels allow.
            wanted = [
                (name, p.version)
                for p in self.wheels_alone
                if "+" not in p.version
                for name in _conda_names(p.name)
            ]
            for relation in ("<=", "=="):
                limits = [f"{name} {relation}{version}" for name, version in wanted]
                with suppress(Conflict):
                    held_back = self._conda(specs, self._attainable(limits, installed))
                    return self._with_wheels(held_back, digest)
            raise self._blaming_conda(conflict, installed) from None

    def _attainable(self, limits: Sequence[str], installed: Sequence[Package]) -> list[str]:
        """Leave out each limit that no build meets, which would undo all the others."""
        names = {each.name for each in installed}
        records = self.channel.records(names.intersection(map(conda.name_of, limits)))
        return [
            limit
            for limit, spec in zip(limits, map(conda.parse_spec, limits), strict=True)
            if spec.name.normalized not in names or any(each.matches(spec) for each in records)
        ]

    def _blaming_conda(self, conflict: Conflict, installed: Sequence[Package]) -> Conflict:
        """Name the pins that conda overrules, where uv would say that the recipe has both."""
        provided = python_packages(self._undisplaced(installed))
        pinned = caps.named_releases(self.request).keys() & provided.keys()
        others = {
            n: provided[n] for n in sorted(pinned) if caps.excludes(self.request, n, provided[n])
        }
        if others:
            return Overruled(others)
        if isinstance(conflict, PipConflict) and not isinstance(conflict, Unbuildable):
            alone = {each.name: each.version for each in self.wheels_alone}
            held = [f"{n}=={v}" for n, v in provided.items() if v != alone.get(n)]
            if held := [pin for pin in held if f" {pin}" in conflict.output]:
                return HeldByConda(conflict, held)
        return conflict

    def _keeps_conda(self, digest: str) -> bool:
        """Tell whether the locked conda packages answer this request, and lack none of pip's."""
        if not self.previous or self.previous.conda_request != digest:
            return False
        displaced = {each.name for each in self.previous.pip}.intersection(_DISPLACEABLE)
        is_alone = versions.at_least(self.previous.python, _PIP_COMES_ALONE)
        return is_alone or displaced <= caps.named_releases(self.request).keys()

    def _undisplaced(self, installed: Sequence[Package]) -> tuple[Package, ...]:
        """Leave out conda's setuptools if the recipe pins a release that conda-forge lacks."""
        pinned = caps.named_releases(self.request).keys() & _DISPLACEABLE
        pinned -= set(map(conda.name_of, self.request.conda))
        return tuple(
            each
            for each in installed
            if not (each.name in pinned and caps.excludes(self.request, each.name, each.version))
        )

    def _aligned(self, specs: Sequence[str]) -> tuple[Package, ...]:
        """Solve conda, if it can with no newer setuptools or NumPy than the wheels allow."""
        wheels = () if self.previous else self.wheels_alone
        limits = [f"{p.name} <={p.version}" for p in wheels if p.name in _WITH_PIP]
        if limits := limits + misfits.conda_limits(wheels):
            with suppress(Conflict):
                return self._conda(specs, limits)
        return self._conda(specs, ())

    def _with_wheels(self, installed: tuple[Package, ...], digest: str) -> Solution:
        installed = self._undisplaced(installed)
        provided = python_packages(installed)
        loose = set(map(conda.name_of, self._companions))  # PyPI's pin another patch of torch
        pins = [f"{n}=={version}" for n, version in provided.items() if n not in loose]
        wheels = self._extended(installed, pins) or self._wheels(pins)
        if "torch" in provided:  # uv went by the metadata of PyPI's torch, which has its own CUDA
            own = re.compile(rf"{_CUDA_WHEEL.pattern}|triton|cuda-(bindings|pathfinder)")
            wheels = tuple(wheel for wheel in wheels if not own.fullmatch(wheel.name))
        return Solution(installed, tuple(w for w in wheels if w.name not in provided), digest)

    def _extended(self, installed: Sequence[Package], pins: Sequence[str]) -> tuple[Package, ...]:
        """Return the locked wheels with the added packages', or none if a locked one has to move.

        uv then reads the index's pages of a few packages, not of all.
        """
        previous, added = self.previous, self.request.added
        if not (previous and added and (previous.stack, previous.conda) == (self.stack, installed)):
            return ()
        if any(each.url for each in previous.pip):  # uv would take the index's namesake
            return ()
        try:
            every = {*previous.pip, *self._wheels(pins, only=added)}
        except Conflict:
            return ()
        has_moved = len(every) > len({each.name for each in every})
        has_moved |= caps.has_both_builds(every)
        return () if has_moved else tuple(sorted(every, key=lambda each: each.name))

    def _wheels(self, pins: Sequence[str], only: Sequence[Requirement] = ()) -> tuple[Package, ...]:
        previous = self.previous
        solver = PipSolver(
            self.request,
            self.stack,
            self.uv,
            constraints=(*self._bounds, *caps.floors(self.request, self.stack), *pins),
            prefer=previous.pip if previous else self._beside_pip,
            locked=_python_versions(previous) if previous else {},
            only=tuple(only),
            gpus=self.gpus,
        )
        return solver.solve()

    @cached_property
    def _beside_pip(self) -> list[Package]:
        """Return the packages that conda's pip brings. If uv takes them too, it runs only once."""
        python = self.stack.pythons[0]
        if versions.at_least(python, _PIP_COMES_ALONE):
            return []
        newest: dict[str, conda.CondaRecord] = {}
        records = self.channel.records(_WITH_PIP, noarch=True)
        for record in sorted(records, key=lambda each: each.version, reverse=True):
            if record.name.normalized not in newest and conda.suits_python(record, python):
                newest[record.name.normalized] = record
        return [conda.as_package(newest[name]) for name in sorted(newest)]

    @cached_property
    def _bounds(self) -> tuple[str, ...]:
        return (*caps.in_force(self.request, self.stack), *caps.for_cpu_builds(self.request))

    def _conda(self, specs: Sequence[str], limits: Sequence[str]) -> tuple[Package, ...]:
        cuda = self.stack.cuda
        bounds = list(map(_as_conda_spec, self._bounds))
        if cuda and versions.major(cuda) >= 12:
            # `cuda-version` alone does not rule out builds for CUDA 11, which use `cudatoolkit`.
            bounds += [f"cuda-version {versions.series(cuda)}.*", "cudatoolkit >=12"]
        # With a driver declared, conda prefers CUDA builds, which would double the wheels' CUDA.
        has_driver = cuda and (self.stack.supplier in (None, "conda") or self.request.gpu_builds)
        with announced(f"trying the conda packages with {self.stack.describe()}"):
            records = self.channel.solve(
                specs,
                glibc=GLIBC,
                gpu=programs.virtual_packages(self.stack, self.gpus) if has_driver else None,
                constraints=[*bounds, *limits, *self._date_bounds],
                prefer=self.previous.conda if self.previous else (),
            )
        packages = tuple(map(conda.as_package, records))
        self._require_own_frameworks(packages)
        return packages

    @cached_property
    def _date_bounds(self) -> list[str]:
        """Return upper bounds that hold the recipe's conda Python packages to its date."""
        python = self.stack.pythons[0].replace(".", "")
        limits = []
        for spec in map(conda.parse_spec, self.request.conda if self.uv.as_of else ()):
            then = [
                record.version
                for record in self.channel.records([str(spec.name.normalized)])
                if re.search(rf"py({python}(?!\d)|h|_)", str(record.build))
                and record.matches(spec)
                and conda.is_uploaded_by(record.timestamp, self.uv.as_of)
            ]
            limits += [f"{spec.name.normalized} <={max(then)}"] if then else []
        return limits

    def _conda_specs(self, wheels: Sequence[Package]) -> list[str]:
        own = {conda.name_of(spec) for spec in self.request.conda}
        needed = distribution.expected_by(wheels, own, self.stack.pythons[0])
        if self.stack.supplier == "conda":
            rows = rows_for({wheel.name: wheel.version for wheel in wheels})
            needed += (row["conda"] for row in rows if row["conda"])
        runs_git = not {"git", "gitpython"}.isdisjoint(self.request.names)
        if runs_git or any(wheel.is_from_git for wheel in wheels):
            needed += distribution.git(self.stack.pythons[0])
        # The recipe's own compiler replaces the layer's.
        layered = [s for s in self.stack.conda if conda.name_of(s) not in own & {"gcc", "gxx"}]
        python = max(self.stack.pythons[0], self.request.python or "", key=len)
        return [
            f"python={python}",
            *distribution.SYSTEM,
            *layered,
            *self._companions,
            *self.request.conda,
            *(spec for spec in self.request.gpu_builds if spec not in self.request.conda),
            *needed,
            *self._for_mpi({*own, *needed}),
        ]

    def _for_mpi(self, names: set[str]) -> list[str]:
        """Return an MPI for mpi4py, which would take Intel's, and the InfiniBand libraries."""
        if not names.isdisjoint({*MPIS, "impi_rt"}):
            return ["rdma-core"]
        locked = (package.name for package in self.previous.conda) if self.previous else ()
        mpi = next((name for name in locked if name in MPIS), MPIS[0])
        return [mpi, "rdma-core"] if "mpi4py" in names else []

    @cached_property
    def _companions(self) -> list[str]:
        """Return conda's torchvision and torchaudio: before 2.7, PyPI's have another C++ ABI."""
        from_conda = any(conda.name_of(spec) == "pytorch" for spec in self.stack.conda)
        if not from_conda or versions.at_least(self.stack.frameworks["torch"], "2.7"):
            return []
        asked: dict[str, str] = {
            canonicalize_name(each.name): str(each.specifier) for each in self.request.pip
        }
        return [
            _as_conda_spec(f"{wheel.name}{asked.get(wheel.name) or ' *'} *cuda*")
            for wheel in self.wheels_alone
            if wheel.name in torch.COMPANIONS
        ]

    def _digest(self, specs: Sequence[str]) -> str:
        return files.fingerprint([sorted([*specs, *self._date_bounds]), self.stack.cuda])[:16]

    def _require_own_frameworks(self, installed: Sequence[Package]) -> None:
        """Raise if conda brought in a framework as a dependency, since that is a CPU build."""
        asked = {layers.claiming(conda.name_of(spec)) for spec in self.stack.conda}
        for package in installed:
            layer = layers.claiming(package.name)
            if layer and layer not in asked and layer.name in self.stack.frameworks:
                listed = textwrap.shorten(", ".join(map(conda.name_of, self.request.conda)), 120)
                raise WantsCondaBuild(
                    f"a conda package depends on {package.name}, whose CPU build it would bring in",
                    f"list that package under `pip` instead; `conda` has {listed}",
                )

    def _require_one_cuda(self, solution: Solution) -> None:
        if not (second := second_cuda.find(self.stack, solution.conda, solution.pip)):
            return

        def wheels_of(pip: Sequence[Requirement]) -> tuple[Package, ...]:
            return replace(
                self, request=replace(self.request, pip=tuple(pip), local=())
            ).wheels_alone

        def dependents() -> list[str]:
            if second in solution.pip:
                return second_cuda.pip_dependents(second, self.request.pip, wheels_of)
            return second_cuda.conda_dependents(second, solution.conda, self.channel)

        raise second_cuda.SecondCuda(second, self.stack, dependents)


def _as_conda_spec(requirement: str) -> str:
    """Put a space before the version. conda would read `==1.2.*` as exactly 1.2."""
    return re.sub(r"==(?=\S*\*)|(?=[<>=~!])", " ", requirement, count=1)


def _conda_names(name: str) -> list[str]:
    """Return conda's names for a package of PyPI. Its `graphviz` and `tzdata` are not PyPI's."""
    own = [each for each, on_pypi in PYPI_NAMES.items() if on_pypi == name and name != "torch"]
    return own if f"python-{name}" in own else [*sorted({name, name.replace("-", "_")}), *own]


def _python_versions(lock: Lock) -> dict[str, str]:
    return python_packages(lock.conda) | {each.name: each.version for each in lock.pip}


def python_packages(installed: Sequence[Package]) -> dict[str, str]:
    """Return the versions of conda's Python packages, by their names on PyPI."""
    return {
        PYPI_NAMES.get(package.name, canonicalize_name(package.name)): package.version
        for package in installed
        if package.is_for_python and re.fullmatch(r"[0-9.]+((a|b|rc|post)[0-9]+)?", package.version)
    }
