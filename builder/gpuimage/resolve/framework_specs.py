"""Read a framework as a recipe spells it: under `frameworks`, for pip or for conda."""

import re
from itertools import filterfalse
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage import layers
from gpuimage.fetch import conda
from gpuimage.host.errors import Error, choices

_SPEC = re.compile(r"([\w.-]*)\s*(\[[^\]]*\])?\s*(.*?)(?:\+cu(\d+)(\d))?", re.DOTALL)
_BUILT_FOR = re.compile(r"cuda(1\d)(\d)?", re.IGNORECASE)  # cuda12x, cuda118
_EXTRA_FOR_DEVICE = re.compile("cuda|[cgt]pu|rocm", re.IGNORECASE)


class FrameworkSpec(NamedTuple):
    layer: str
    versions: SpecifierSet
    cuda: str | None
    """The CUDA that it names, as `torch==2.1.0+cu118`, `jax[cuda12]` and `cupy-cuda12x` do."""


def parse(text: str) -> FrameworkSpec:
    """Read an entry of `frameworks`, where `==2.3` is a series."""
    match = _SPEC.fullmatch(text)
    assert match  # each part may be empty
    name, extras, versions, cuda_major, cuda_minor = match.groups("")
    layer = layers.LAYERS.get(name.lower()) or layers.claiming(canonicalize_name(name))
    if layer is None:
        raise Error(f"unknown framework '{name or text}'", choices(name, layers.LAYERS))
    if other := re.search(r"\+(cpu|rocm|xpu).*", versions):
        raise Error(f"{name}{versions} is not a CUDA build", f"drop its {other[0]}")
    cuda = f"{cuda_major}.{cuda_minor}" if cuda_major else _cuda_in(name + extras)
    if pinned := re.fullmatch(r"={0,2}\s*(\d+(\.\d+)?)(\.\*)?|=?\s*(\d[\w.*]*)", versions):
        versions = f"=={pinned[1]}.*" if pinned[1] else f"=={pinned[4]}"
    try:
        return FrameworkSpec(layer.name, SpecifierSet(versions), cuda)
    except InvalidSpecifier:
        raise Error(f"'{text}' has no valid version", f"write it like {name}==2.3") from None


def of_pip(wanted: Requirement) -> FrameworkSpec:
    return parse(f"{wanted.name}[{','.join(sorted(wanted.extras))}]{wanted.specifier}")


def further_extras(wanted: Requirement) -> list[Requirement]:
    """Return a requirement for the extras that a layer does not supply, such as `jax[k8s]`.

    The other frameworks' layers may install a wheel of another name.
    """
    extras = ",".join(sorted(filterfalse(_EXTRA_FOR_DEVICE.search, wanted.extras)))
    is_layers_wheel = canonicalize_name(wanted.name) in ("jax", "torch")
    return [Requirement(f"{wanted.name}[{extras}]")] if extras and is_layers_wheel else []


def of_conda(spec: str) -> FrameworkSpec | None:
    """Return None for another package. `pytorch-cuda` is how PyTorch's channel pins CUDA."""
    name, parsed = conda.name_of(spec), conda.parse_spec(spec)
    versions = str(parsed.version or "*")
    if name == "pytorch-cuda":
        pinned = re.match(r"=*(\d+(\.\d+)?)", versions)
        return FrameworkSpec("torch", SpecifierSet(), pinned and pinned[1])
    if not layers.claiming(name):
        return None
    if "|" in versions:
        raise Error(
            f"'{spec}' offers alternatives, which a framework's version cannot have",
            f"write one range, like {name}>=2.1,<2.3",
        )
    clauses = ("==" * each[0].isdigit() + each for each in versions.split(",") if each != "*")
    built = _cuda_in(str(parsed.build or ""))  # `cuda120` serves all of CUDA 12
    return parse(name + ",".join(clauses))._replace(cuda=built and built.partition(".")[0])


def _cuda_in(text: str) -> str | None:
    match = _BUILT_FOR.search(text)
    return match and ".".join(filter(None, match.groups()))
