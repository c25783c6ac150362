"""The bounds that gpuimage adds to a recipe's pip packages, and how they meet its pins."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuimage.compat.versions import numbers, series
from gpuimage.fetch.index import Index
from gpuimage.host.errors import Conflict, Error
from gpuimage.layers import LAYERS, nvidia
from gpuimage.resolve import cpu_twins
from gpuimage.resolve.request import Request, pip_name
from gpuimage.spec.lock import Package, Stack

# Beyond these caps some features fail. Beyond the others, the framework does not start.
_ADVISORY = frozenset(
    {"numpy<1.20", "h5py<3", "setuptools<70", "pillow<7", "torchvision==0.2.2.post3"}
)
# From these releases on, each requires one release of torch. Earlier ones declare that they take
# any, so a resolver that cannot have the newest would go back years instead of failing.
TIED_TO_TORCH = {"vllm": "0.3", "torchvision": "0.4", "xformers": "0.0.16"}
_PLACEHOLDER_BYTES = 4096
# These reserved their names with a later version than 0.0.
_ABOVE_PLACEHOLDERS = (f"{nvidia.PTXAS_OF_CUDA_11}>=11", "mxnet-cu117>=1.9")
_TWINS = (r"opencv(-contrib)?-python(-headless)?", "tensorflow(-cpu)?", r"openmm(-cuda-\d+)?")


class BeyondCap(Conflict):
    """The recipe pins a release with which the framework does not work."""


def in_force(request: Request, stack: Stack) -> tuple[str, ...]:
    """Return the stack's bounds, less those that yield to a pin. Raise if one cannot yield."""
    for bound, pin in _crossed(request, stack).items():
        if bound not in _ADVISORY:
            raise BeyondCap(
                f"gpuimage requires {bound} for {stack}, and the recipe pins {pin}",
                "loosen or drop that pin, or take another release of the framework",
            )
    return unyielding(request, stack)


def unyielding(request: Request, stack: Stack) -> tuple[str, ...]:
    yielding = _ADVISORY.intersection(_crossed(request, stack))
    return tuple(bound for bound in stack.bounds if bound not in yielding)


def overridden(request: Request, stack: Stack) -> list[str]:
    """Return a warning for each cap that yields to a pin."""
    return [
        f"warning: the recipe's {pin} is kept, although parts of {stack} require {bound}"
        for bound, pin in _crossed(request, stack).items()
    ]


def floors(request: Request, stack: Stack) -> list[str]:
    """Return lower bounds for the unversioned packages whose early releases are of no use."""
    unversioned = (canonicalize_name(r.name) for r in request.pip if not (r.specifier or r.url))
    tied = TIED_TO_TORCH.keys() - {Requirement(bound).name for bound in stack.bounds}
    bounds = [f"{name}>={TIED_TO_TORCH[name]}" for name in unversioned if name in tied]
    return [*bounds, *_ABOVE_PLACEHOLDERS]


def for_cpu_builds(request: Request) -> list[str]:
    """Return the upper bounds of pinned `cpu_only` frameworks, less those on pinned packages."""
    pins = exact_pins(request)
    found = [
        (LAYERS[name], pins.get(name) or pins.get(LAYERS[name].cpu_package_of(None)))
        for name in request.cpu_only
    ]
    bounds = (bound for layer, version in found if version for bound in layer.bounds(version))
    return [bound for bound in bounds if Requirement(bound).name not in pins]


def exact_pins(request: Request) -> dict[str, str]:
    """Return the versions to which the recipe pins pip packages."""
    return {
        canonicalize_name(each.name): pin.version
        for each in request.pip
        for pin in each.specifier
        if pin.operator == "==" and "*" not in pin.version and not each.marker
    }


def named_releases(request: Request) -> dict[str, str]:
    """Return the exact pins, and the releases at which `~=1.2.3` and `==1.2.*` start."""
    return {
        canonicalize_name(each.name): pin.version.removesuffix(".*")
        for each in request.pip
        for pin in each.specifier
        if pin.operator in ("==", "~=") and not each.marker
    }


def excludes(request: Request, name: str, version: str) -> bool:
    """Tell whether the recipe's pip packages rule out this release."""
    named = (r for r in request.pip if canonicalize_name(r.name) == name and not r.marker)
    return not all(each.specifier.contains(version, prereleases=True) for each in named)


def above_placeholders(request: Request, found: Sequence[Package], index: Index) -> list[str]:
    """Return lower bounds for the requested packages that resolved to an empty first release.

    Such a release only reserves the name. It requires nothing, so it ends every conflict.
    """
    unversioned = {canonicalize_name(each.name) for each in request.pip if not each.specifier}
    return [
        f"{each.name}>=0.1.dev0"
        for each in found
        if each.name in unversioned and each.source == "pypi" and _is_early(each.version)
        if each.size < _PLACEHOLDER_BYTES
        and not all(_is_early(file.version or "0.0") for file in index.files(each.name))
    ]


def absent(request: Request, index: Index) -> list[str]:
    """Return the pip packages that the index lacks, or of which it lacks the pinned MAJOR.MINOR."""
    names = [pip_name(each.name) for each in request.pip if not (each.url or each.marker)]
    index.prefetch(names)
    pins, found = exact_pins(request), []
    for name in names:
        with suppress(Error):  # uv says why a page cannot be read
            offered = {series(file.version or "") for file in index.files(name, yanked=True)}
            if not offered or (name in pins and series(pins[name]) not in offered):
                found.append(name)
    return found


def for_twins(request: Request, found: Sequence[Package]) -> list[str]:
    """Return pins that give one version to the wheels that write into the same directory."""
    pins = []
    for twins in _TWINS:
        own = {each.name: each.version for each in found if re.fullmatch(twins, each.name)}
        pinned = [own[name] for name in own.keys() & named_releases(request)]
        version = min(pinned or own.values(), key=numbers, default=None)
        pins += [f"{name}=={version}" for name in own if own[name] != version]
    return pins


def has_both_builds(found: Iterable[Package]) -> bool:
    """Tell whether a wheel is here beside the CPU build that would overwrite it."""
    names = {each.name for each in found}
    frameworks = ({name, layer.cpu_package} <= names for name, layer in LAYERS.items())
    return any(frameworks) or bool(cpu_twins.displaced(names))


def with_one_build(request: Request, found: Sequence[Package]) -> tuple[Package, ...]:
    """Of two builds with the same files, leave out one that is only required.

    That is a framework whose CPU build the recipe lists, or another package's CPU build.
    """
    versions = {each.name: each.version for each in found}
    served = {
        (name, versions.get(layer.cpu_package or ""))
        for name, layer in LAYERS.items()
        if layer.cpu_package in request.names and name not in request.frameworks
    }
    served |= {(n, versions[n]) for n in cpu_twins.displaced(versions).difference(request.names)}
    return tuple(each for each in found if (each.name, each.version) not in served)


def _is_early(version: str) -> bool:
    return version.split(".")[:2] == ["0", "0"]


def ties_torch(request: Request) -> bool:
    """Tell whether a pip package is known to decide torch's version."""
    return any(canonicalize_name(each.name) in TIED_TO_TORCH for each in request.pip)


def _crossed(request: Request, stack: Stack) -> dict[str, str]:
    """Return the recipe's exact pins that lie outside a bound, by that bound."""
    pins, found = exact_pins(request), {}
    for bound in stack.bounds:
        parsed = Requirement(bound)
        pin = pins.get(canonicalize_name(parsed.name))
        if pin and not parsed.specifier.contains(pin, prereleases=True):
            found[bound] = f"{parsed.name}=={pin}"
    return found
