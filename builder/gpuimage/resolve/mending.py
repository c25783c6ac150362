"""Mend a request whose packages do not resolve, or say how it could be mended."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuimage.compat.versions import major, series
from gpuimage.fetch import conda
from gpuimage.fetch.index import Index
from gpuimage.host.errors import Conflict, Error
from gpuimage.layers import torch
from gpuimage.resolve import caps, from_pypi
from gpuimage.resolve.attempts import Solved, Unsolved
from gpuimage.resolve.loosening import Loosening, Move, repinned
from gpuimage.resolve.packages import Overruled
from gpuimage.resolve.request import Request
from gpuimage.resolve.search import StackSearch
from gpuimage.resolve.uv_errors import Misnamed, NotFound, PipConflict, lacking
from gpuimage.spec.code import ProjectCode
from gpuimage.spec.lock import Package, Stack

_MAX_TRIALS, _MAX_ROUNDS = 3, 30
_YEAR_AS_MAJOR = 2000  # certifi and pytz
_WIDENED = "took {} in place of {}, of which conda-forge has no fitting build"
_NOT_ON_CHANNEL = (
    "conda-forge has no {}, and is the only channel: check its spelling, or look for it on PyPI"
)

_Mended = tuple[Request, list[str]]
"""A changed request, and a remark on each change."""


@dataclass(frozen=True)
class Mender:
    channel: conda.Channel
    index: Index
    search: StackSearch
    code: ProjectCode
    may_move_pins: bool

    def solved(self, request: Request) -> tuple[Request, Solved, list[str]]:
        """Return the request that resolves, its solution, and a remark on each change to it."""
        remarks: list[str] = []
        for _ in range(_MAX_ROUNDS):
            try:
                return request, self.search.resolve(request), remarks
            except (Unsolved, NotFound, Misnamed) as error:
                request, changes = self._mended(replace(request, added=()), error)
                if not changes:
                    raise
                remarks += [f"warning: {each}" for each in changes]
        return request, self.search.resolve(request), remarks

    def _mended(self, request: Request, error: Unsolved | NotFound | Misnamed) -> _Mended:
        if isinstance(error, Misnamed):
            return _renamed(request, error)
        if isinstance(error, NotFound):
            name = error.package
            if name in request.names and not self.code.may_use(name):
                error.hint = f"{error.hint}. Your code does not name it: gpuimage remove {name}"
            return self._without(request, name)
        if isinstance(first := error.failures[0][1], conda.CondaConflict):
            if first.absent and not self.channel.records([first.absent]):
                error.hint = _NOT_ON_CHANNEL.format(first.absent)
            return self._with_other_conda(request, first)
        if isinstance(first, Overruled) and self.may_move_pins:
            return _with_condas_versions(request, first)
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

    def _without(self, request: Request, package: str | None) -> _Mended:
        """Leave out a package that the index lacks, unless the project may use it."""
        rest = tuple(each for each in request.pip if canonicalize_name(each.name) != package)
        if (
            not (self.may_move_pins and package)
            or rest == request.pip
            or self.code.may_use(package)
        ):
            return request, []
        why = "the index lacks it, and the project's code does not name it"
        return replace(request, pip=rest), [f"left out {package}: {why}"]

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
        fewer, remarks = self._without(request, lacking(last))
        if not remarks and last.message != error.message:
            # The first conflict is one that would have given way.
            raise Error(last.message, last.hint or "loosen or drop one of the pins")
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
