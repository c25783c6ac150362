"""Mend a request whose packages do not resolve, or say how it could be mended."""

import re
import sys
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuimage.compat.versions import major, series
from gpuimage.fetch import conda
from gpuimage.fetch.index import Index
from gpuimage.host.errors import Conflict, Error
from gpuimage.layers import LAYERS, torch
from gpuimage.resolve import caps, from_pypi
from gpuimage.resolve.attempts import Solved, Unsolved
from gpuimage.resolve.loosening import Loosening, Move, repinned
from gpuimage.resolve.packages import HeldByConda, Overruled
from gpuimage.resolve.request import Request
from gpuimage.resolve.search import StackSearch
from gpuimage.resolve.uv_errors import Misnamed, NotFound, PipConflict, Unbuildable, lacking
from gpuimage.spec.code import ProjectCode
from gpuimage.spec.lock import Package, Stack

_MAX_TRIALS, _MAX_ROUNDS = 3, 30
_YEAR_AS_MAJOR = 2000  # certifi and pytz
_WIDENED = "took {} in place of {}, of which conda-forge has no fitting build"
_LEFT_OUT = "left out {}: {}, and the project's code does not name it"
_ON_CPU = (
    "warning: tensorflow is a CPU build, and will not use the GPU: only other packages require "
    "it, and no CUDA build goes with {}"
)
_OFFER_CPU = (
    "a package requires tensorflow: build one image for each framework or, if it can do without "
    "the GPU: gpuimage add tensorflow-cpu"
)
_NOT_ON_CHANNEL = (
    "conda-forge has no {}, and is the only channel: check its spelling, or look for it on PyPI"
)

_Mended = tuple[Request, list[str]]
"""A changed request, and a remark on each change."""


class Outcome(NamedTuple):
    """The request as it resolves, its solution, and a remark on each change to it."""

    request: Request
    solved: Solved
    changes: list[str]

    def after(self, earlier: list[str]) -> "Outcome":
        return self._replace(changes=earlier + self.changes)


@dataclass(frozen=True)
class Mender:
    channel: conda.Channel
    index: Index
    search: StackSearch
    code: ProjectCode
    may_move_pins: bool
    has_only_pypi: bool
    just_added: Container[str]
    """These are never left out: a lacking one is a slip, and no leftover of an old environment."""

    def solved(self, request: Request) -> Outcome:
        remarks: list[str] = []
        for _ in range(_MAX_ROUNDS):
            try:
                return Outcome(request, self.search.resolve(request), remarks)
            except (Unsolved, NotFound, Misnamed) as error:
                request, changes = self._without_leftovers(replace(request, added=()))
                if not changes:
                    request, changes = self._mended(request, error)
                if not changes:
                    raise
                remarks += [f"warning: {each}" for each in changes]
        return Outcome(request, self.search.resolve(request), remarks)

    def with_cpu_tensorflow(self, request: Request, error: Error) -> Outcome:
        """Solve with the CPU build of a TensorFlow that only packages require, or raise `error`."""
        with self.search.trial():
            pip = (*request.pip, Requirement("tensorflow-cpu"))
            solved = self.search.resolve(on_cpu := replace(request, pip=pip, added=()))
            if "tensorflow" not in (each.name for each in solved[1].pip + solved[1].conda):
                is_imported = self.code.imports["tensorflow"] or self.code.imports["keras"]
                if self.may_move_pins and not is_imported:
                    return Outcome(on_cpu, solved, [_ON_CPU.format(solved[0])])
                error.hint = _OFFER_CPU
        raise error

    def _without_leftovers(self, request: Request) -> _Mended:
        """Leave out all that PyPI lacks at once. uv names only one, and a freeze has dozens."""
        remarks: list[str] = []
        if self.may_move_pins and self.has_only_pypi:
            for name in caps.absent(request, self.index):
                request, changes = self._without(request, name)
                remarks += changes
        return request, remarks

    def _mended(self, request: Request, error: Unsolved | NotFound | Misnamed) -> _Mended:
        if isinstance(error, Misnamed):
            return _renamed(request, error)
        if isinstance(error, NotFound):
            name = error.package
            if name in request.names and not self.code.may_use(name):
                error.hint = f"{error.hint}. Your code does not name it: gpuimage remove {name}"
            return self._without(request, name)
        if isinstance(first := error.failures[0][1], conda.CondaConflict):
            if (mended := self._with_other_conda(request, first))[1]:
                return mended
            if not first.absent or self.channel.records([first.absent]):
                return self._with_wheels_for_conda(request)
            error.hint = _NOT_ON_CHANNEL.format(first.absent)
            if first.absent == "cpuonly":
                error.hint = "remove cpuonly: torch's CUDA build also runs without a GPU"
            return self._without_conda(request, first.absent)
        if isinstance(first, Overruled) and self.may_move_pins:
            return _with_condas_versions(request, first)
        if isinstance(first, HeldByConda):
            return self._with_wheels_for_conda(request)
        moved, remarks = self._with_moved_pins(request, error)
        if not remarks and isinstance(first, PipConflict) and first.yanked:
            return self._with_yanked(request, *first.yanked, error)
        return moved, remarks

    def _with_yanked(self, request: Request, name: str, version: str, error: Error) -> _Mended:
        """Pin a withdrawn release that nothing replaces, since uv takes it only then."""
        if not self.may_move_pins:
            raise Conflict(
                error.message, f"to take it all the same: gpuimage add {name}=={version}"
            )
        pip = (*request.pip, Requirement(f"{name}=={version}"))
        return replace(request, pip=pip), [f"took {name} {version}, although its makers yanked it"]

    def _without(
        self, request: Request, package: str | None, why: str = "the index lacks it"
    ) -> _Mended:
        """Leave out a package that cannot be had, unless the project may use it."""
        rest = tuple(each for each in request.pip if canonicalize_name(each.name) != package)
        is_listed = rest != request.pip
        if not (package and is_listed and self._may_drop(package)) or self.code.may_use(package):
            return request, []
        left = [canonicalize_name(each.name) for each in rest]
        cpu_only = tuple(name for name in request.cpu_only if any(map(LAYERS[name].claims, left)))
        return replace(request, pip=rest, cpu_only=cpu_only), [_LEFT_OUT.format(package, why)]

    def _without_conda(self, request: Request, package: str) -> _Mended:
        """Take a package that conda-forge lacks from PyPI if the code imports it, or drop it."""
        rest = tuple(spec for spec in request.conda if conda.name_of(spec) != package)
        if not self._may_drop(package) or rest == request.conda:
            return request, []
        if package in sys.stdlib_module_names:
            return replace(request, conda=rest), [f"left out {package}: it is a part of Python"]
        if not self.code.may_use(package):
            return replace(request, conda=rest), [_LEFT_OUT.format(package, "conda-forge lacks it")]
        if self.code.imports[package.replace("-", "_")] and from_pypi.offers(package, self.index):
            moved = replace(request, conda=rest, pip=(*request.pip, Requirement(package)))
            return moved, [f"took {package} from PyPI, as conda-forge lacks it"]
        return request, []

    def _may_drop(self, package: str) -> bool:
        return self.may_move_pins and package not in self.just_added

    def _with_other_conda(self, request: Request, conflict: conda.CondaConflict) -> _Mended:
        moved, names = from_pypi.moved(request, self.channel, self.index)
        if names:
            remark = "taken from PyPI at their pins, which conflict on conda-forge: "
            return moved, [remark + ", ".join(names)]
        named = set(re.findall(r"[\w.-]+", conflict.explanation)) if self.may_move_pins else set()
        for spec in request.conda:
            pin = from_pypi.PIN.fullmatch(spec)
            if pin and pin[1] in named and self.channel.records([pin[1]]):
                wider = f"{pin[1]}={pin[2].rpartition('.')[0]}".rstrip("=")
                specs = tuple(wider if each == spec else each for each in request.conda)
                return replace(request, conda=specs), [_WIDENED.format(wider, spec)]
        for name, version in caps.exact_pins(request).items():
            if name in torch.COMPANIONS and name in named:  # beside conda's torch, they are conda's
                return _widened(request, {name: version}, series)
        return request, []

    def _with_wheels_for_conda(self, request: Request) -> _Mended:
        """Move the unpinned Python packages to PyPI too."""
        if not self.may_move_pins:
            return request, []
        moved, names = from_pypi.moved(request, self.channel, self.index, unpinned=True)
        remark = f"taken from PyPI, as conda-forge's builds conflict: {', '.join(names)}"
        return moved, [remark] * bool(names)

    def _with_moved_pins(self, request: Request, error: Unsolved) -> _Mended:
        stacks = [s for s, why in error.failures if isinstance(why, PipConflict | caps.BeyondCap)]
        stacks = stacks[: _MAX_TRIALS if self.may_move_pins else 1]
        # While the packages conflict with each other, nothing shows which framework they require.
        if stacks and not all(request.frameworks.values()):
            stacks.insert(0, Stack(pythons=stacks[0].pythons))
        remaining: list[Error] = []
        for stack in stacks:
            loosening = Loosening(self.index, stack, partial(self._wheels, stack))
            try:
                loosened, moves = loosening.of(request)
            except Error as other:
                remaining.append(other)
                continue
            if self.may_move_pins and moves:
                return loosened, [f"locked {move}" for move in moves]
            if pins := " ".join(f"{move.name}=={move.new}" for move in moves):
                raise Conflict(error.message, f"the nearest pins that resolve: gpuimage add {pins}")
        if not (self.may_move_pins and remaining):
            return request, []
        last = remaining[0]
        if isinstance(last, Unbuildable):
            fewer, remarks = self._without(request, last.package, "its build script fails")
        else:
            fewer, remarks = self._without(request, lacking(last))
        if not remarks and last.message != error.message:
            # The first conflict is one that would have given way.
            kind = Conflict if isinstance(last, Conflict) else Error
            raise kind(last.message, last.hint or "loosen or drop one of the pins")
        return fewer, remarks

    def _wheels(self, stack: Stack, request: Request) -> tuple[Package, ...]:
        return self.search.solver(request, stack).wheels_alone


def _with_condas_versions(request: Request, conflict: Overruled) -> _Mended:
    """Move the pins that conda overrules, within their major versions."""
    pins, why = caps.named_releases(request), "conda-forge supplies it"
    moves = [Move(name, pins[name], new, why) for name, new in conflict.versions.items()]
    far = [m for m in moves if major(m.old) != major(m.new) and major(m.old) < _YEAR_AS_MAJOR]
    if not far:
        return repinned(request, conflict.versions), [f"locked {move}" for move in moves]
    return _widened(request, {move.name: move.old for move in far if "." in move.old}, major)


def _widened(request: Request, pins: dict[str, str], prefix: Callable[[str], object]) -> _Mended:
    """Let each pinned pip package take any release that shares a prefix of its version."""
    wider = {name: f"{prefix(version)}.*" for name, version in pins.items()}
    remarks = [_WIDENED.format(f"{n}=={each}", f"{n}=={pins[n]}") for n, each in wider.items()]
    return repinned(request, wider), remarks


def _renamed(request: Request, error: Misnamed) -> _Mended:
    """Give a linked package the name that it declares, which `init` could only guess."""

    def renamed(wanted: Requirement) -> Requirement:
        copy = Requirement(str(wanted))
        if wanted.url and canonicalize_name(wanted.name) == error.given:
            copy.name = error.declared
        return copy

    pip = tuple(map(renamed, request.pip))
    remark = f"the link of {error.given} leads to {error.declared}, which is locked"
    return replace(request, pip=pip), [remark] * (pip != request.pip)
