"""Resolve one stack's pip packages, and steer them clear of releases that are of no use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from gpuimage.compat.verdict import Gpu
from gpuimage.host.errors import Conflict
from gpuimage.resolve import backtracking, caps, misfits
from gpuimage.resolve.request import Request
from gpuimage.resolve.wheels import WheelResolver
from gpuimage.spec.lock import Package, Stack


@dataclass(frozen=True)
class PipSolver:
    request: Request
    stack: Stack
    uv: WheelResolver
    constraints: tuple[str, ...]
    prefer: Sequence[Package]
    locked: Mapping[str, str]
    """The versions of an earlier lock's Python packages."""
    only: tuple[Requirement, ...]
    """The requirements to resolve in place of the request's, where the locked packages stay."""
    gpus: Sequence[Gpu]

    def solve(self) -> tuple[Package, ...]:
        found = self.uv.resolve(
            [*map(str, self.only)] or [*self.stack.pip, *map(str, self.request.pip)],
            self.stack.pythons[0],
            constraints=self.constraints,
            index=self.stack.index,
            prefer=self.prefer,
            local=self.request.local,
        )
        versions = {**(self.locked if self.only else {}), **{p.name: p.version for p in found}}
        required = caps.above_placeholders(self.request, found, self.uv.pypi)
        required += misfits.required_bounds(self.request, versions)
        if not set(required) <= set(self.constraints):
            return self._within(required).solve()
        for wished in self._wishes(found, versions):
            if wished and set(wished).isdisjoint(self.constraints):
                with suppress(Conflict):  # then the verdict or the build shows what is left
                    return self._within(wished).solve()
        if lacking := tuple(map(Requirement, misfits.forgotten(versions))):
            request = replace(self.request, pip=self.request.pip + lacking)
            return replace(self, request=request, only=self.only and self.only + lacking).solve()
        return caps.with_one_build(self.request, found)

    def _wishes(self, found: Sequence[Package], versions: Mapping[str, str]) -> Iterator[list[str]]:
        """Yield the bounds that give way to a conflict, in groups that stand or fall together."""
        request, uv = self.request, self.uv
        new = [each for each in found if self.locked.get(each.name) != each.version]
        bounds = backtracking.past_prereleases(request, found, uv.pypi, uv.as_of)
        bounds += backtracking.floors(request, new, uv, self.stack.pythons[0])
        bounds += misfits.advisable_bounds(request, versions)
        bounds += misfits.bounds_for_gpus(versions, self.gpus)
        yield from ([each] for each in bounds)
        yield caps.for_twins(request, found)

    def _within(self, bounds: Sequence[str]) -> "PipSolver":
        return replace(self, constraints=(*self.constraints, *bounds))
