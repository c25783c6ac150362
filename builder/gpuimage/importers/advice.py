"""Whether a recipe's layers can be built, what is nearest if not, and what suits their age."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuimage.compat.versions import agree, numbers
from gpuimage.errors import Failure
from gpuimage.importers import catalog, text
from gpuimage.importers.draft import Draft
from gpuimage.layers import LAYERS, nvidia
from gpuimage.layers.base import Wish
from gpuimage.resolve import candidates
from gpuimage.resolve.request import Request, understand
from gpuimage.spec.lock import Stack
from gpuimage.spec.recipe import Recipe

_CATALOG = catalog.Listed()
_IN_USE, _OLD = timedelta(days=180), timedelta(days=365)


def pythons() -> tuple[str, ...]:
    return _CATALOG.pythons


def request_of(recipe: Recipe) -> Request:
    return understand(replace(recipe, editable=(), local=()), Path(), {})


def with_python(draft: Draft, recipe: Recipe, wanted: SpecifierSet) -> Recipe:
    """A recipe has one Python or leaves it open, so a range with a top becomes its best member."""

    def fits(python: str) -> bool:
        return text.can_hold(wanted & f"=={python}.*")

    if not wanted or (text.pinned(wanted) and recipe.python):
        return recipe
    if recipe.python:
        if not fits(recipe.python):
            draft.note(f"python{wanted}", f"overruled: it contradicts {recipe.python}")
        return recipe
    offered = [python for stack in _stacks(request_of(recipe)) for python in stack.pythons]
    best = next(filter(fits, [*offered, *pythons()]), None)
    if best is None:
        draft.note(f"python{wanted}", f"dropped: an image has Python {pythons()[-1]} or later")
    elif fits(pythons()[0]) and (best in offered or not offered):
        draft.note(f"python{wanted}", "left open: the newest that the packages allow is taken")
    else:
        draft.note(f"python{wanted}", f"{best} is chosen")
        return replace(recipe, python=best)
    return recipe


def judge(draft: Draft, recipe: Recipe) -> None:
    request = request_of(recipe)
    for name, wanted in request.frameworks.items():
        if (version := text.pinned(wanted)) and LAYERS[name].is_newer_than_tables(version):
            draft.note(f"{name} {version}", "newer than gpuimage's tables; `lock` will judge it")
            return
    try:
        stacks = candidates.pinned(request, _CATALOG)
    except Failure as error:
        nearest = _nearest(request) or "one image for each framework"
        draft.note("CANNOT BE BUILT as stated", f"{error.message}. The nearest that can: {nearest}")
        return
    if all(stack.index for stack in stacks):
        other = _nearest(request, own_index=False) or "none"
        draft.note(stacks[0], f"it needs PyTorch's own index. The nearest that does not: {other}")


def dated(draft: Draft, recipe: Recipe) -> Recipe:
    """Today's packages rarely work with an old framework, and rarely say so in their metadata."""
    request = request_of(recipe)
    stack = next(iter(_stacks(request)), Stack())
    days = [catalog.release_day(*each) for each in stack.frameworks.items()]
    last = max(filter(None, days), default=catalog.last_day())
    unpinned = sum(not each.url and not text.pinned(each.specifier) for each in request.pip)
    unpinned += sum("=" not in spec or ">" in spec for spec in request.conda)
    is_old = date.fromisoformat(last) + _OLD < date.fromisoformat(catalog.last_day())
    if recipe.as_of or not is_old or not unpinned:
        return recipe
    day = (date.fromisoformat(last) + _IN_USE).isoformat()
    if unpinned < len(request.pip + request.conda) / 2:  # its pins may be of a later time
        draft.note("as_of", f'not set; if unpinned packages prove too new, try as_of = "{day}"')
        return recipe
    draft.note(f"as_of {day}", f"chosen, so that unpinned packages are of the time of {stack}")
    return replace(recipe, as_of=day)


def _stacks(request: Request) -> list[Stack]:
    try:
        return candidates.pinned(request, _CATALOG)
    except Failure:
        return []


def _nearest(request: Request, *, own_index: bool = True) -> str | None:
    unpinned = dict.fromkeys(request.frameworks, SpecifierSet())
    opened = replace(request, frameworks=unpinned, python=None, cuda=None, cudnn=None)
    if request.cuda and not unpinned:
        every = [replace(each, pythons=pythons()) for each in nvidia.toolkit_stacks(Wish())]
    else:
        every = _stacks(opened)
    every = [stack for stack in every if own_index or not stack.index]
    if not every:
        return None
    best = min(every, key=lambda stack: _distance(stack, request))
    python = min(best.pythons, key=lambda each: _gap(each, request.python))
    return replace(best, pythons=(python,)).describe()


def _distance(stack: Stack, request: Request) -> tuple[float, ...]:
    """Code depends on its framework most, and on cuDNN least."""

    def from_framework(name: str) -> int:
        wanted, version = request.frameworks[name], stack.frameworks[name]
        gaps = (_gap(version, each.version) for each in wanted)
        return 0 if version in wanted else 1 + min(gaps)

    return (
        sum(map(from_framework, request.frameworks)),
        _gap(stack.cuda, request.cuda),
        min(_gap(python, request.python) for python in stack.pythons),
        bool(stack.index),
        _gap(stack.cudnn, request.cudnn),
    )


def _gap(one: str | None, other: str | None) -> int:
    if not one or not other or agree(one, other):
        return 0
    left, right = ((*numbers(each), 0, 0)[:3] for each in (one, other))
    return abs(
        sum(unit * (a - b) for unit, a, b in zip((10_000, 100, 1), left, right, strict=True))
    )
