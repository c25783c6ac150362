"""The stacks that a request could have, best first, and what to say when none will do."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuimage.compat import versions
from gpuimage.compat.verdict import Gpu
from gpuimage.host.errors import Error
from gpuimage.layers import LAYERS, flux, nvidia, torch
from gpuimage.layers.base import Catalog, Pins
from gpuimage.resolve import review
from gpuimage.resolve.request import Request
from gpuimage.resolve.target import Target
from gpuimage.spec.lock import Stack

_MAX_TRIALS = 4


class NothingFits(Error):
    """No stack serves every GPU."""

    served_by_pins: Sequence[Gpu] = ()
    """If the recipe pins its versions: the GPUs that those do serve."""


def pinned(request: Request, catalog: Catalog) -> list[Stack]:
    """Return every stack that has what the request pins, or raise if there is none."""
    stacks = _combinations(request, catalog)
    for layer in ("cuda", "cudnn", "python"):
        value = getattr(request, layer)
        if value is None or (layer == "cudnn" and not any(stack.cudnn for stack in stacks)):
            continue
        fitting = [stack for stack in stacks if _has(stack, layer, value)]
        if not fitting:
            raise _unavailable(request, layer, value, stacks)
        stacks = fitting
    suited = [stack for stack in stacks if not request.for_another_cuda(stack.cuda)]
    # For a version, the resolver finds the conflict at once. Without one it would try them all.
    loose = (
        [] if suited else [r for r in request.for_another_cuda(stacks[0].cuda) if not r.specifier]
    )
    if loose:
        raise Error(
            f"{loose[0].name} is for another CUDA than {stacks[0]}",
            "take its build for this CUDA, or loosen the recipe's pins",
        )
    return [_narrowed(stack, request) for stack in suited or stacks]


def satisfies(stack: Stack, request: Request) -> bool:
    """Tell whether a locked stack still has what the request pins."""
    return (
        stack.frameworks.keys() == request.frameworks.keys()
        and all(stack.frameworks[name] in wanted for name, wanted in request.frameworks.items())
        and bool(stack.cuda) == bool(request.frameworks or request.needs_toolkit or request.julia)
        and all(
            _has(stack, layer, value)
            for layer in ("cuda", "cudnn", "python")
            if (value := getattr(request, layer))
        )
    )


def nothing_fits(
    request: Request,
    stacks: Sequence[Stack],
    target: Target,
    catalog: Catalog,
    locks: Callable[[Stack], bool],
) -> NothingFits:
    """Return the error for stacks that all fail, with the nearest one that does not."""
    verdicts = target.verdicts(stacks[0])
    worst = max(verdicts, key=lambda verdict: verdict.rank)
    names = " and ".join(dict.fromkeys(gpu.name for gpu in target.gpus))
    error = NothingFits(
        f"no build of {_subject(request)} runs on {names}. {worst.sentence(str(stacks[0]))}",
        nearest(request, stacks, target, catalog, locks),
    )
    if request.cuda or all(request.frameworks.values()):
        error.served_by_pins = [verdict.gpu for verdict in verdicts if not verdict.fails]
    return error


def nearest(
    request: Request,
    stacks: Sequence[Stack],
    target: Target,
    catalog: Catalog,
    locks: Callable[[Stack], bool],
    *,
    any_index: bool = True,
) -> str:
    """Return a hint that names the stack closest to these which does run on the GPUs.

    `locks` tells whether the recipe's other packages resolve with a stack.
    """
    unpinned = Request(dict.fromkeys(request.frameworks, SpecifierSet()), None, None, None, (), ())
    every = _combinations(unpinned, catalog, bare_cuda=True)
    every = [stack for stack in every if any_index or not stack.index]
    if near := target.fitting(every):
        near.sort(key=lambda stack: _distance(stack, stacks[0], target))
        releases = {str(stack.frameworks): stack for stack in reversed(near)}
        trials = [stack for stack in near if stack in releases.values()][:_MAX_TRIALS]
        best = next(filter(locks, trials), None)
        flags = _flags(best or near[0], request)
        if best:
            return f"{best} runs there: gpuimage build {flags}"
        return f"{near[0]} runs there, once the other packages allow it: gpuimage build {flags}"
    singles = {gpu.name: replace(target, gpus=[gpu]) for gpu in target.gpus}
    each = {name: one.fitting(stacks) or one.fitting(every) for name, one in singles.items()}
    if not any(each.values()):
        if catalog.as_of:
            return f"no release of {catalog.as_of} or earlier does: set a later as_of"
        return "no release does, whatever its version: ask the admin for a newer driver"
    return "build one image per GPU type:\n" + "\n".join(
        f"  {name}: "
        + (f"gpuimage build {_flags(found[0], request)}" if found else "none with this driver")
        for name, found in each.items()
    )


def _combinations(request: Request, catalog: Catalog, *, bare_cuda: bool = False) -> list[Stack]:
    if not request.frameworks:
        pins = Pins(cuda=request.cuda, cudnn=request.cudnn)
        with_cuda = bare_cuda or request.needs_toolkit
        bare = nvidia.version_stacks() if request.conda_brings_cuda else iter([Stack()])
        bare = nvidia.toolkit_stacks(pins) if with_cuda else bare
        bare = nvidia.wheel_stacks(with_libraries=with_cuda) if request.wheels_bring_cuda else bare
        bare = flux.julia_stacks() if request.julia else bare
        return [replace(stack, pythons=catalog.pythons) for stack in bare]
    stacks: list[Stack] = []
    for name, wanted in request.frameworks.items():
        own = list(LAYERS[name].stacks(request.pins(name), catalog))
        if not own:
            raise _no_build(name, wanted, catalog)
        both = list(_combine(stacks, own)) if stacks else own
        if not both:
            raise _apart(stacks, own)
        stacks = both
    return stacks


def _no_build(name: str, wanted: SpecifierSet, catalog: Catalog) -> Error:
    if len(pins := sorted(str(each) for each in wanted if each.operator == "==")) > 1:
        return Error(f"{name} is pinned more than once: {' and '.join(pins)}", "keep one pin")
    found = {stack.frameworks[name] for stack in LAYERS[name].stacks(Pins(), catalog)}
    known = sorted(found, key=versions.numbers)
    newest = {versions.series(version): version for version in known}
    hint = "check that the package index has it"
    if known:
        hint = f"take {known[0]} or later, such as {', '.join(newest.values())}"
    if error := LAYERS[name].missing(wanted):
        return Error(error.message, "; or ".join(filter(None, (error.hint, hint))))
    return Error(f"{name}{wanted} has no CUDA build on PyPI or conda-forge", hint)


def _apart(firsts: Sequence[Stack], seconds: Sequence[Stack]) -> Error:
    """Return the error for frameworks that have no stack in common, from their closest pair."""
    pairs = itertools.product(firsts, seconds)
    one, other = max(pairs, key=lambda pair: (_obstacle(*pair) or (0, ""))[0])
    _, cause = _obstacle(one, other) or (0, "")
    hint = "leave their versions open, or build one image for each"
    hint += review.cpu_only_advice({*one.frameworks, *other.frameworks})
    return Error(f"{one} and {other} cannot go together: {cause}", hint)


def _obstacle(one: Stack, other: Stack) -> tuple[int, str] | None:
    """Return what keeps two stacks apart, after the number of things on which they agree."""
    if one.cuda != other.cuda:
        return 0, "they have no CUDA in common"
    if one.supplier != other.supplier and not any(map(torch.has_own_cuda, (one, other))):
        return 1, "one takes CUDA from conda-forge, and the other from wheels"
    if one.cudnn and other.cudnn and not versions.agree(one.cudnn, other.cudnn):
        return 2, f"the first requires cuDNN {one.cudnn}, and the second cuDNN {other.cudnn}"
    if set(one.pythons).isdisjoint(other.pythons):
        return 3, "they have no Python in common"
    together = {**one.frameworks, **other.frameworks}
    if "jax" in together and together.get("tensorflow", "").startswith("2.15."):
        return 4, "TensorFlow 2.15 pins NCCL 2.16.5, and JAX requires 2.18 or newer"
    return None


def _combine(firsts: Sequence[Stack], seconds: Sequence[Stack]) -> Iterator[Stack]:
    for one, other in itertools.product(firsts, seconds):
        if not _obstacle(one, other):
            yield replace(
                one,
                frameworks={**one.frameworks, **other.frameworks},
                pythons=tuple(python for python in one.pythons if python in other.pythons),
                cudnn=max(filter(None, (one.cudnn, other.cudnn)), key=len, default=None),
                supplier=other.supplier if torch.has_own_cuda(one) else one.supplier,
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


def _unavailable(request: Request, layer: str, value: str, stacks: Sequence[Stack]) -> Error:
    label = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python"}[layer]
    valid = sorted({each for s in stacks for each in _offered(s, layer)}, key=versions.numbers)
    subject = _subject(request)
    if layer != "cuda" and request.cuda:
        subject += f" with CUDA {request.cuda}"
    return Error(f"{label} {value} cannot go with {subject}", f"valid {label}: {', '.join(valid)}")


def _subject(request: Request) -> str:
    named = (name + str(wanted).removesuffix(".*") for name, wanted in request.frameworks.items())
    return " and ".join(named) or "this recipe"


def _flags(stack: Stack, request: Request) -> str:
    flags = [f"--framework {name}=={version}" for name, version in stack.frameworks.items()]
    flags.append(f"--cuda {stack.cuda}")
    if stack.cudnn and (stack.cudnn == "9.10" or request.cudnn):
        flags.append(f"--cudnn {stack.cudnn}")
    if request.python and not _has(stack, "python", request.python):
        flags.append(f"--python {stack.pythons[0]}")
    return " ".join(flags)


def _distance(stack: Stack, asked: Stack, target: Target) -> tuple[object, ...]:
    """Return a sort key for closeness to `asked`: no JIT, then the usual index, then versions."""

    def series_gap(name: str) -> int:
        (a, b), (c, d) = (versions.numbers(s.frameworks[name])[:2] for s in (stack, asked))
        return abs(100 * (a - c) + b - d)

    return (
        target.objection(stack) is not None,
        bool(stack.index),
        # With no target, the CUDA that was asked for is the only word on the user's cards.
        not target.gpus and versions.major(stack.cuda or "0") < versions.major(asked.cuda or "0"),
        sum(map(series_gap, asked.frameworks)),
    )
