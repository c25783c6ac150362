"""Choose the layers, and lock them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from gpuimage import conda, console, hub, layers
from gpuimage.compat import facts, versions
from gpuimage.compat.verdict import Gpu
from gpuimage.errors import Conflict, Failure
from gpuimage.layers import nvidia
from gpuimage.layers.base import code_from
from gpuimage.resolve import candidates
from gpuimage.resolve.packages import PackageSolver, Solution, WantsCondaBuild
from gpuimage.resolve.request import Request, understand
from gpuimage.resolve.wheels import Unreachable, WheelResolver
from gpuimage.sources import Sources
from gpuimage.spec import local
from gpuimage.spec.lock import Lock, Stack
from gpuimage.spec.recipe import Recipe

if TYPE_CHECKING:
    from gpuimage.resolve.catalog import Indexes

_MOST_STACKS = 40


class Resolver:
    """Finds the newest layers that suit the recipe and the GPUs, and keeps every pin it can."""

    def __init__(
        self,
        recipe: Recipe,
        gpus: Sequence[Gpu],
        origin: Sources,
        previous: Lock | None = None,
        folder: Path = Path(),
    ) -> None:
        self._folder = folder
        self._recipe = recipe
        self._gpus = gpus
        self._origin = origin
        self._previous = previous if previous and previous.as_of == recipe.as_of else None
        self._channel = conda.Channel(origin)
        self._uv = WheelResolver(origin, recipe.as_of)
        self._remarks: list[str] = []

    def lock(self) -> Lock:
        inputs = local.digests(self._recipe, self._folder)
        request = understand(self._recipe, self._folder, inputs)
        earlier = self._previous.models if self._previous else ()
        models = tuple(hub.pin(model, earlier, self._origin) for model in self._recipe.models)
        stack, solution = self._resolve(request)
        # A package that depends on a framework gets that framework's layer, and with it CUDA.
        needed = [name for name in solution.frameworks if name not in request.frameworks]
        for name in needed:
            request = request.with_framework(name)
        if needed:
            stack, solution = self._resolve(request)
        if late := [p.name for p in solution.pip if p.name in self._uv.undated]:
            self._remarks.append(f"later than as_of, as nothing earlier will do: {', '.join(late)}")
        for remark in self._remarks:
            console.say(remark)
        compiled = any(not package.is_wheel for package in solution.pip)
        capabilities = {gpu.capability for gpu in self._gpus if gpu.capability and compiled}
        return Lock(
            recipe=self._recipe.digest,
            stack=_as_installed(stack, solution),
            conda=solution.conda,
            pip=solution.pip,
            conda_request=solution.conda_request,
            requested=(*request.names, *(p.name for p in solution.pip if p.source == "local")),
            inputs=inputs,
            models=models,
            as_of=self._recipe.as_of,
            architectures=tuple(sorted(capabilities, key=versions.numbers)),
        )

    @cached_property
    def _catalog(self) -> "Indexes":
        from gpuimage.resolve.catalog import Indexes  # slow to import, and often not needed

        return Indexes(self._origin, self._channel, self._uv)

    def _resolve(self, request: Request) -> tuple[Stack, Solution]:
        self._remarks = []
        if kept := self._kept_stack(request):
            try:
                return kept, self._solver(request, kept).solve()
            except Conflict:
                pass  # the layers have to move too
        stacks = candidates.pinned(request, self._catalog)
        fitting = candidates.fitting(stacks, self._gpus)
        if not fitting:
            raise candidates.nothing_fits(request, stacks, self._gpus, self._catalog)
        conflicts: list[Conflict] = []
        for stack in islice(self._worth_trying(request, fitting, conflicts), _MOST_STACKS):
            try:
                solved = self._solve(request, stack, conflicts)
            except Unreachable as error:
                if not stack.index:
                    raise
                if conflicts:  # a build on the usual indexes fits, so its conflict is the news
                    break
                raise self._without_index(request, stack, stacks[0], error) from None
            if solved:
                self._remarks = list(self._explain(solved[0], stacks[0], conflicts))
                return solved
        raise Conflict(conflicts[0].message, conflicts[0].hint or "loosen or drop one of the pins")

    def _solve(
        self, request: Request, stack: Stack, conflicts: list[Conflict]
    ) -> tuple[Stack, Solution] | None:
        for solver in self._by_python(request, stack, conflicts):
            try:
                return solver.stack, solver.solve()
            except Conflict as conflict:
                conflicts.append(conflict)
        return None

    def _without_index(
        self, request: Request, stack: Stack, newest: Stack, error: Unreachable
    ) -> Failure:
        verdict = candidates.objection(newest, self._gpus)
        why = f"{verdict.sentence(str(newest))}. " if verdict else ""
        other = candidates.nearest(request, [newest], self._gpus, self._catalog, any_index=False)
        return Failure(
            f"{why}{stack} is only on PyTorch's own index, and {error.message}",
            f"set `pytorch` under [mirrors] in the site file. Without that index, {other}",
        )

    def _kept_stack(self, request: Request) -> Stack | None:
        stack = self._previous and self._previous.stack
        if stack and candidates.satisfies(stack, request):
            return None if candidates.objection(stack, self._gpus, allow_jit=True) else stack
        return None

    def _worth_trying(
        self, request: Request, stacks: Sequence[Stack], conflicts: Sequence[Conflict]
    ) -> Iterator[Stack]:
        """The locked versions first. After a failure, those that the other packages ask for."""
        first, *rest = _preferring(
            stacks, self._previous.stack.frameworks if self._previous else {}
        )
        yield first
        for stack in _preferring(rest, self._asked_for_by_packages(request, stacks)):
            from_conda = any(layers.claiming(conda.name_of(spec)) for spec in stack.conda)
            if from_conda or not any(isinstance(each, WantsCondaBuild) for each in conflicts):
                yield stack

    def _asked_for_by_packages(self, request: Request, stacks: Sequence[Stack]) -> dict[str, str]:
        """`torchvision==0.15.1` settles torch's version, far down the list."""
        pythons = {python for stack in stacks for python in stack.pythons}
        for python in sorted(pythons, key=versions.numbers, reverse=True):
            try:
                resolved = self._uv.resolve(list(map(str, request.pip)), python, own=request.own)
            except Conflict:
                continue
            return {p.name: p.version for p in resolved if p.name in request.frameworks}
        return {}

    def _by_python(
        self, request: Request, stack: Stack, conflicts: list[Conflict]
    ) -> Iterator[PackageSolver]:
        """The locked Python, else the newest for which the fewest packages lack a wheel."""
        locked = self._previous and self._previous.python
        incomplete = []
        for python in sorted(
            stack.pythons, key=lambda each: (each != locked, self._lateness(each))
        ):
            solver = self._solver(request, replace(stack, pythons=(python,)))
            try:
                sources = sum(not package.is_wheel for package in solver.wheels_alone)
            except Conflict as conflict:
                conflicts.append(conflict)
                continue
            if sources and python != locked:
                incomplete.append((sources, solver))
            else:
                yield solver
        yield from (solver for _, solver in sorted(incomplete, key=lambda pair: pair[0]))

    def _lateness(self, python: str) -> int:
        """The years by which a Python is too new for the recipe's date. 3.9 was usual by 2021."""
        year = int((self._recipe.as_of or "9999")[:4])
        return max(0, 2012 + versions.numbers(python)[1] - year)

    def _solver(self, request: Request, stack: Stack) -> PackageSolver:
        return PackageSolver(request, stack, self._previous, self._channel, self._uv)

    def _explain(
        self, chosen: Stack, newest: Stack, conflicts: Sequence[Conflict]
    ) -> Iterator[str]:
        yield f"chose {chosen.describe()}"
        verdict = candidates.objection(newest, self._gpus)
        if verdict and chosen.needs != newest.needs:
            yield f"nothing newer, because {verdict.sentence(str(newest))}"
        elif chosen.frameworks != newest.frameworks and conflicts:
            yield f"not {newest}, because {' '.join(conflicts[0].message.split())[:300]}"
        for name, version in chosen.frameworks.items():
            if layers.LAYERS[name].is_newer_than_tables(version):
                yield (
                    f"warning: {name} {version} is newer than gpuimage's tables, so it was judged "
                    "from its package metadata; the build reads its real GPU targets"
                )


def _as_installed(stack: Stack, solution: Solution) -> Stack:
    installed = {package.name: package.version for package in solution.conda + solution.pip}
    cuda, cudnn = nvidia.installed(installed)
    code = tuple(each for each in stack.code if each.name in stack.frameworks)
    for row in facts.table("extensions"):
        if stack.cuda and installed.get(row["package"]) == row["version"]:
            code += code_from(row["package"], row)
    return replace(stack, cuda=stack.cuda or cuda, cudnn=cudnn or stack.cudnn, code=code)


def _preferring(stacks: Sequence[Stack], frameworks: Mapping[str, str]) -> list[Stack]:
    def changes(stack: Stack) -> int:
        return sum(frameworks.get(name, own) != own for name, own in stack.frameworks.items())

    return sorted(stacks, key=changes)
