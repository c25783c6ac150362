"""The stacks that a request could have, best first, and what to say when none will do."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuimage.compat import versions
from gpuimage.compat.verdict import Gpu, Verdict, judge
from gpuimage.errors import Failure, choices
from gpuimage.layers import LAYERS, flux, nvidia
from gpuimage.layers.base import Catalog, Wish
from gpuimage.resolve.request import Request
from gpuimage.spec.lock import Stack


class NothingFits(Failure):
    """No stack serves every GPU."""

    served_by_pins: Sequence[Gpu] = ()
    """If the recipe pins its versions: the GPUs that those do serve."""


def pinned(request: Request, catalog: Catalog) -> list[Stack]:
    """Every stack that has what the request pins. There is at least one."""
    stacks = _combinations(request, catalog)
    for layer in ("cuda", "cudnn", "python"):
        value = getattr(request, layer)
        if value is None or (layer == "cudnn" and not any(stack.cudnn for stack in stacks)):
            continue
        fitting = [stack for stack in stacks if _has(stack, layer, value)]
        if not fitting:
            raise _unavailable(request, layer, value, stacks)
        stacks = fitting
    return [_narrowed(stack, request) for stack in stacks]


def satisfies(stack: Stack, request: Request) -> bool:
    return (
        stack.frameworks.keys() == request.frameworks.keys()
        and all(stack.frameworks[name] in wanted for name, wanted in request.frameworks.items())
        and bool(stack.cuda)
        == bool(request.frameworks or request.cuda or request.cudnn or request.julia)
        and all(
            _has(stack, layer, value)
            for layer in ("cuda", "cudnn", "python")
            if (value := getattr(request, layer))
        )
    )


def objection(stack: Stack, gpus: Iterable[Gpu], *, allow_jit: bool = False) -> Verdict | None:
    """The worst verdict, if it stands in the way."""
    verdicts = (judge(stack.needs, gpu) for gpu in gpus)
    bad = [v for v in verdicts if v.fails or (v.outcome == "jit" and not allow_jit)]
    return max(bad, key=lambda verdict: verdict.rank, default=None)


def fitting(stacks: Sequence[Stack], gpus: Sequence[Gpu]) -> list[Stack]:
    """Those with machine code for every GPU, then those that need a JIT on some."""
    possible = [stack for stack in stacks if not objection(stack, gpus, allow_jit=True)]
    return sorted(possible, key=lambda stack: objection(stack, gpus) is not None)


def nothing_fits(
    request: Request, stacks: Sequence[Stack], gpus: Sequence[Gpu], catalog: Catalog
) -> NothingFits:
    verdicts = [judge(stacks[0].needs, gpu) for gpu in gpus]
    worst = max(verdicts, key=lambda verdict: verdict.rank)
    names = " and ".join(dict.fromkeys(gpu.name for gpu in gpus))
    error = NothingFits(
        f"no build of {_subject(request)} runs on {names}. {worst.sentence(str(stacks[0]))}",
        nearest(request, stacks, gpus, catalog),
    )
    if request.cuda or all(request.frameworks.values()):
        error.served_by_pins = [verdict.gpu for verdict in verdicts if not verdict.fails]
    return error


def nearest(
    request: Request,
    stacks: Sequence[Stack],
    gpus: Sequence[Gpu],
    catalog: Catalog,
    *,
    any_index: bool = True,
) -> str:
    """Advice: what comes closest to these stacks, and does run on the GPUs."""
    unpinned = Request(dict.fromkeys(request.frameworks, SpecifierSet()), None, None, None, (), ())
    every = _combinations(unpinned, catalog, bare_cuda=True)
    every = [stack for stack in every if any_index or not stack.index]
    if near := fitting(every, gpus):
        best = min(near, key=lambda stack: _distance(stack, stacks[0], gpus))
        return f"{best} runs there: gpuimage build {_flags(best)}"
    each = {gpu.name: fitting(stacks, [gpu]) or fitting(every, [gpu]) for gpu in gpus}
    if not any(each.values()):
        return "no release does, whatever its version: ask the admin for a newer driver"
    return "build one image per GPU type:\n" + "\n".join(
        f"  {name}: " + (f"gpuimage build {_flags(found[0])}" if found else "none with this driver")
        for name, found in each.items()
    )


def _combinations(request: Request, catalog: Catalog, *, bare_cuda: bool = False) -> list[Stack]:
    if not request.frameworks:
        wish = Wish(cuda=request.cuda, cudnn=request.cudnn)
        with_cuda = bare_cuda or request.cuda or request.cudnn
        bare = nvidia.toolkit_stacks(wish) if with_cuda else [Stack()]
        bare = flux.julia_stacks() if request.julia else bare
        return [replace(stack, pythons=catalog.pythons) for stack in bare]
    stacks: list[Stack] = []
    for name, wanted in request.frameworks.items():
        own = list(LAYERS[name].stacks(request.wish(name), catalog))
        if not own:
            every = LAYERS[name].stacks(Wish(), catalog)
            known = (versions.series(stack.frameworks[name]) for stack in every)
            raise Failure(
                f"{name}{wanted} has no CUDA build that can be installed", choices("", known)
            )
        both = list(_combine(stacks, own)) if stacks else own
        if not both:
            raise Failure(
                f"{stacks[0]} and {own[0]} cannot go together: no CUDA and Python suit both",
                "leave their versions open, or build one image for each",
            )
        stacks = both
    return stacks


def _combine(firsts: Sequence[Stack], seconds: Sequence[Stack]) -> Iterator[Stack]:
    for one, other in itertools.product(firsts, seconds):
        if (one.cuda, one.supplier) != (other.cuda, other.supplier):
            continue
        cudnns = [cudnn for cudnn in (one.cudnn, other.cudnn) if cudnn]
        pythons = tuple(python for python in one.pythons if python in other.pythons)
        if pythons and (len(cudnns) < 2 or versions.agree(*cudnns)):
            yield replace(
                one,
                frameworks={**one.frameworks, **other.frameworks},
                pythons=pythons,
                cudnn=max(cudnns, key=len, default=None),
                index=one.index or other.index,
                pip=_union(one.pip, other.pip),
                conda=_union(one.conda, other.conda),
                bounds=_union(one.bounds, other.bounds),
                libraries=_union(one.libraries, other.libraries),
                code=one.code + other.code,
                env={**one.env, **other.env},
            )


def _union(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one + other))


def _offered(stack: Stack, layer: str) -> tuple[str, ...]:
    return stack.pythons if layer == "python" else tuple(filter(None, [getattr(stack, layer)]))


def _has(stack: Stack, layer: str, value: str) -> bool:
    # A bare major cuDNN stands for its newest release, which is not the one that was pinned.
    newest = layer == "cudnn" and "." in value and "." not in (stack.cudnn or "")
    return not newest and any(versions.agree(each, value) for each in _offered(stack, layer))


def _narrowed(stack: Stack, request: Request) -> Stack:
    pythons = [p for p in stack.pythons if not request.python or versions.agree(p, request.python)]
    stack = replace(stack, pythons=tuple(pythons))
    if not (request.cudnn and stack.cuda and not stack.cudnn):
        return stack
    # The framework has no use for cuDNN, but the recipe asks for it.
    wheel = f"{nvidia.wheel('cudnn', stack.cuda)}=={request.cudnn}.*"
    return replace(
        stack,
        cudnn=request.cudnn,
        pip=stack.pip + ((wheel,) if stack.supplier == "wheels" else ()),
        conda=stack.conda + ((f"cudnn={request.cudnn}",) if stack.supplier == "conda" else ()),
        libraries=stack.libraries + nvidia.libraries(stack.cuda, request.cudnn, ()),
    )


def _unavailable(request: Request, layer: str, value: str, stacks: Sequence[Stack]) -> Failure:
    label = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python"}[layer]
    valid = sorted({each for s in stacks for each in _offered(s, layer)}, key=versions.numbers)
    subject = _subject(request)
    if layer != "cuda" and request.cuda:
        subject += f" with CUDA {request.cuda}"
    return Failure(
        f"{label} {value} cannot go with {subject}", f"valid {label}: {', '.join(valid)}"
    )


def _subject(request: Request) -> str:
    named = (name + str(wanted).removesuffix(".*") for name, wanted in request.frameworks.items())
    return " and ".join(named) or "this recipe"


def _flags(stack: Stack) -> str:
    flags = [f"--framework {name}=={version}" for name, version in stack.frameworks.items()]
    cudnn = [f"--cudnn {stack.cudnn}"] if stack.cudnn == "9.10" else []
    return " ".join([*flags, f"--cuda {stack.cuda}", *cudnn])


def _distance(stack: Stack, asked: Stack, gpus: Sequence[Gpu]) -> tuple[object, ...]:
    """How far a stack is from the one that was asked for: a JIT, another index, other versions."""

    def series_gap(name: str) -> int:
        (a, b), (c, d) = (versions.numbers(s.frameworks[name])[:2] for s in (stack, asked))
        return abs(100 * (a - c) + b - d)

    return (
        objection(stack, gpus) is not None,
        bool(stack.index),
        sum(map(series_gap, asked.frameworks)),
    )
