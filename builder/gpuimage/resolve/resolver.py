"""Choose the layers, and lock them."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuimage.compat import facts, forward, versions
from gpuimage.compat.verdict import Gpu, judge, on_forward_driver
from gpuimage.fetch import conda, hub
from gpuimage.fetch.sources import Sources
from gpuimage.host import console
from gpuimage.host.errors import Conflict
from gpuimage.layers import nvidia
from gpuimage.layers.base import code_from
from gpuimage.resolve import borrowed_cuda, caps, dates, gpu_extras, old_builds, programs, review
from gpuimage.resolve.adjusting import Adjuster
from gpuimage.resolve.attempts import Solved
from gpuimage.resolve.mending import Mender, Outcome
from gpuimage.resolve.packages import Solution
from gpuimage.resolve.request import Request, added_since, names_added_since, parse_recipe
from gpuimage.resolve.search import StackSearch
from gpuimage.resolve.source_packages import Outline, outlines
from gpuimage.resolve.target import FOLLOWS_CUDA, Target
from gpuimage.resolve.toolchain import ToolchainSolver
from gpuimage.resolve.wheels import WheelResolver
from gpuimage.spec import local
from gpuimage.spec.code import ProjectCode
from gpuimage.spec.lock import Lock, Stack
from gpuimage.spec.recipe import AS_OF_PINS, Recipe

_FORTRAN_RUNTIME = "libgfortran5"


class Resolver:
    """Finds the newest layers that suit the recipe and the GPUs, and keeps every pin it can."""

    def __init__(
        self,
        recipe: Recipe,
        gpus: Sequence[Gpu],
        sources: Sources,
        previous: Lock | None = None,
        directory: Path = Path(),
    ) -> None:
        self._directory = directory
        self._code = ProjectCode(directory)
        self._recipe = recipe
        self._sources = sources
        self._previous = previous if previous and _keeps_date(recipe, previous, gpus) else None
        self._channel = conda.Channel(sources)
        own = replace(sources, indexes=recipe.indexes, find_links=recipe.find_links)
        self._uv = WheelResolver(own, recipe.as_of)
        self._search = StackSearch(
            Target(gpus), self._channel, self._uv, self._previous, "pytorch" in sources.mirrors
        )
        mender = Mender(
            self._channel,
            self._uv.pypi,
            self._search,
            self._code,
            may_move_pins=recipe.loose_pins,
            has_only_pypi=not (recipe.indexes or recipe.find_links),
            just_added=names_added_since(recipe, previous.recipe) if previous else (),
        )
        self._adjuster = Adjuster(
            recipe, self._previous, self._uv, self._search, mender, self._code
        )

    def lock(self) -> Lock:
        """Resolve the recipe, or raise if the result would be of no use on the GPUs."""
        with closing(self._uv), closing(self._channel):
            return self._checked_lock()

    def _checked_lock(self) -> Lock:
        review.require_possible(self._gpus)
        inputs = local.digests(self._recipe, self._directory)
        request = self._prepared(parse_recipe(self._recipe, self._directory, inputs))
        earlier = self._previous.models if self._previous else ()
        models = tuple(hub.pin(model, earlier, self._sources) for model in self._recipe.models)
        outcome = self._adjuster.solved(request)
        unbuilt = self._outlines(outcome)
        if moved := self._adjuster.with_nvcc(outcome, unbuilt):
            outcome, unbuilt = moved, self._outlines(moved)
        request, solved, changes = outcome
        request, additions = self._with_undeclared(request, self._lock(request, *solved), unbuilt)
        if additions:
            solved = self._search.resolve(request)
        request, solved = borrowed_cuda.matched(self._search, request, solved, self._previous)
        request, solved = self._with_gpu_builds(request, solved)
        request, (stack, solution) = gpu_extras.added(self._search, request, solved, self._code)
        lock = self._lock(request, stack, solution)
        if (retry := self._corrected(request, stack, lock)) is not None:
            lock = self._lock(retry, *self._search.resolve(retry))
        review.require_useful(self._recipe.name, lock, self._gpus)
        remarks = [*self._search.remarks, *changes, *additions, *caps.overridden(request, stack)]
        remarks += [*review.cpu_builds(request.cpu_only, lock), *review.cpu_companions(lock)]
        if late := [p.name for p in lock.pip if p.name in self._uv.undated]:
            remarks.append(f"later than as_of, as nothing earlier will do: {', '.join(late)}")
        for remark in remarks:
            console.say(remark)
        tools = ToolchainSolver(
            self._channel, self._uv, self._sources, self._directory, self._previous
        )
        repaired = old_builds.needing_repair(unbuilt)
        return tools.complete(replace(lock, inputs=inputs, models=models, repaired=repaired))

    @property
    def _gpus(self) -> Sequence[Gpu]:
        return self._search.target.gpus

    def _outlines(self, outcome: Outcome) -> dict[str, Outline]:
        return outlines(outcome.solved[1].pip, self._directory, self._sources)

    def _prepared(self, request: Request) -> Request:
        """Settle the target and the date, and return the request that the search starts from."""
        if self._previous:
            request = replace(request, added=added_since(self._recipe, self._previous.recipe))
        request = self._with_forward_driver(request) if self._recipe.cuda_compat else request
        self._search.target = Target(self._gpus, FOLLOWS_CUDA.intersection(request.names))
        if not self._previous:  # else the layers seldom move
            self._channel.prefetch()
        if request.needs_toolkit and request.cudas_by_name:
            request = replace(request, wheels_bring_cuda=True)
        self._adjuster.choose_day(request)
        if not self._previous:
            self._search.prefetch(request)
        if explicit := programs.requiring_gpu(request.conda, self._channel):
            return replace(request, gpu_builds=explicit, conda_brings_cuda=True)
        return request

    def _with_undeclared(
        self, request: Request, lock: Lock, unbuilt: Mapping[str, Outline]
    ) -> tuple[Request, list[str]]:
        """Add what the packages need in the image without requiring it, with a remark on each."""
        remarks = []
        if not old_builds.has_old_setuptools(lock) and (
            why := self._why_old_setuptools(request, unbuilt)
        ):
            bound = Requirement(old_builds.SETUPTOOLS)
            request = replace(request, pip=(*request.pip, bound), added=())
            remarks.append(f"{bound}, {why}")
        in_fortran = [name for name, each in unbuilt.items() if "gfortran" in each.other_compilers]
        if in_fortran and _FORTRAN_RUNTIME not in (each.name for each in lock.conda):
            request = replace(request, conda=(*request.conda, _FORTRAN_RUNTIME), added=())
            remarks.append(f"{_FORTRAN_RUNTIME}, for the Fortran code of {in_fortran[0]}")
        return request, remarks

    def _why_old_setuptools(self, request: Request, unbuilt: Mapping[str, Outline]) -> str | None:
        if builds := old_builds.needing_old_setuptools(unbuilt):
            return f"for the build of {builds[0]}"
        if "setuptools" in request.names or not (self._recipe.loose_pins or self._uv.as_of):
            return None
        day = old_builds.TAKEN_FOR_GRANTED
        is_old = (self._uv.as_of or "9999") < day.isoformat()
        if is_old or dates.pinned_before(day, request, self._uv.pypi):
            return "since old releases import its pkg_resources without requiring it"
        return None

    def _with_forward_driver(self, request: Request) -> Request:
        """Add the forward-compatibility driver that serves most GPUs, and aim at its CUDA there."""
        gpus, released = self._gpus, forward.released()
        locked = self._previous.needs.forward if self._previous else None

        def merit(version: str) -> tuple[int, bool]:
            each = released[version]
            return sum(on_forward_driver(each, gpu) != gpu for gpu in gpus), each == locked

        version = max(reversed(released), key=merit)
        raised = [on_forward_driver(released[version], gpu) for gpu in gpus]
        if gpus and raised == list(gpus):
            console.warn(
                "cuda_compat helps none of these GPUs",
                "it requires a named data-centre card, on an older driver of branch "
                + ", ".join(sorted({b for each in released.values() for b in each.branches})),
            )
        self._search.target = replace(self._search.target, gpus=raised)
        return replace(request, conda=(*request.conda, f"{forward.PACKAGE}=={version}"))

    def _with_gpu_builds(self, request: Request, solved: Solved) -> tuple[Request, Solved]:
        """Move each conda program to its GPU build, or warn that it stays on the CPU."""
        wanted = programs.left_on_cpu(request.conda, solved[1].conda, self._channel)
        for name, specs in wanted.items():
            stack = solved[0]
            if not (self._gpus or stack.cuda):
                console.warn(f"{name} is a CPU build", "for its GPU build, give --gpu or --cuda")
                continue
            trial = replace(request, gpu_builds=request.gpu_builds + specs, conda_brings_cuda=True)
            try:
                if request.frameworks or request.julia:  # a program does not move the framework
                    solved = stack, self._search.solver(trial, stack).solve()
                else:
                    solved = self._search.resolve(trial)
                request = trial
            except programs.NoGpuBuild as error:
                console.warn(f"{name} is a CPU build: {error.message}", error.hint)
            except Conflict:
                console.warn(
                    f"{name} is a CPU build: its GPU builds conflict with the other packages",
                    f"to require one, or to see the conflict, write '{specs[0]}'",
                )
        return request, solved

    def _corrected(self, request: Request, stack: Stack, lock: Lock) -> Request | None:
        """Return a request to resolve again, if dependencies brought a CUDA that does not suit."""
        verdicts = [judge(lock.needs, gpu) for gpu in self._gpus]
        names = {package.name for package in lock.conda + lock.pip}
        by_conda = not stack.cuda and not names.isdisjoint({"cuda-version", "cudatoolkit"})
        by_wheels = not stack.cuda and not by_conda and bool(lock.stack.cuda)
        is_unforeseen = (
            by_conda or by_wheels or FOLLOWS_CUDA & names != self._search.target.packages
        )
        if not (is_unforeseen and any(verdict.fails or verdict.limits for verdict in verdicts)):
            return None
        self._search.target = Target(self._gpus, FOLLOWS_CUDA & names)
        if by_wheels:
            return replace(request, wheels_bring_cuda=True)
        return replace(request, conda_brings_cuda=by_conda or request.conda_brings_cuda)

    def _lock(self, request: Request, stack: Stack, solution: Solution) -> Lock:
        compiled = any(not package.is_wheel for package in solution.pip)
        capabilities = {gpu.capability for gpu in self._gpus if gpu.capability and compiled}
        return Lock(
            recipe=self._recipe.digest,
            stack=_as_installed(stack, solution),
            conda=solution.conda,
            pip=solution.pip,
            conda_request=solution.conda_request,
            requested=(*request.names, *(p.name for p in solution.pip if p.source == "local")),
            as_of=self._uv.as_of,
            architectures=tuple(sorted(capabilities, key=versions.numbers)),
        )


def _keeps_date(recipe: Recipe, previous: Lock, gpus: Sequence[Gpu]) -> bool:
    """Tell whether a lock has the recipe's date. A day that was taken from the pins stays."""
    if recipe.first_day:
        is_allowed = previous.as_of in set(dates.onward(recipe.first_day))
        return is_allowed and not any(judge(previous.needs, gpu).fails for gpu in gpus)
    if recipe.as_of != AS_OF_PINS:
        return recipe.as_of == previous.as_of
    return replace(recipe, as_of=previous.as_of).digest != previous.recipe


def _as_installed(stack: Stack, solution: Solution) -> Stack:
    """Return the stack with the CUDA, cuDNN and known extensions that were resolved."""
    installed = {package.name: package.version for package in solution.conda + solution.pip}
    code = tuple(each for each in stack.code if each.name in stack.frameworks)
    for row in facts.table("extensions"):
        if stack.cuda and installed.get(row["package"]) == row["version"]:
            code += code_from(row["package"], row)
    return replace(nvidia.as_installed(stack, installed), code=code)
