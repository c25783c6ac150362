"""A parsed recipe: the layers that it asks for, and its other packages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage import layers
from gpuimage.compat import facts
from gpuimage.fetch import conda
from gpuimage.host.errors import Error
from gpuimage.host.secrets import redact
from gpuimage.layers import torch
from gpuimage.layers.base import Layer, Pins
from gpuimage.resolve import cpu_twins, framework_specs, platform
from gpuimage.resolve.framework_specs import FrameworkSpec
from gpuimage.resolve.pylock import LocalPackage
from gpuimage.spec.recipe import NETRC_HINT, Recipe, has_credentials

_NAMES_CUDA = re.compile(r"(?!nvidia-cutlass).*-cu1\d")  # CUTLASS comes for several at once
_EXTRA_FOR_CUDA = re.compile(r"cu(da)?1\d")
_PYTHONS = tuple(f"3.{minor}" for minor in range(6, 20))
_MAX_ADDED = 10


@dataclass(frozen=True)
class Request:
    frameworks: Mapping[str, SpecifierSet]
    python: str | None
    cuda: str | None
    cudnn: str | None
    pip: tuple[Requirement, ...]
    conda: tuple[str, ...]
    local: tuple[LocalPackage, ...] = ()
    julia: bool = False
    conda_brings_cuda: bool = False
    """True once a conda package has turned out to depend on CUDA, which the recipe leaves open."""
    wheels_bring_cuda: bool = False
    """True if pip packages depend on NVIDIA's wheels, which then supply an image's only CUDA."""
    gpu_builds: tuple[str, ...] = ()
    """Conda specs that only GPU builds match."""
    added: tuple[Requirement, ...] = ()
    """The end of `pip`, if the recipe has gained only that since it was locked."""
    find_links: tuple[str, ...] = ()
    cpu_only: tuple[str, ...] = ()
    """The frameworks that are plain packages under `pip`, and get no layer."""

    @property
    def names(self) -> tuple[str, ...]:
        from_pip = (canonicalize_name(each.name) for each in self.pip)
        return tuple(sorted({*from_pip, *map(conda.name_of, self.conda)}))

    @property
    def needs_toolkit(self) -> bool:
        """Tell whether the image has CUDA even with no framework."""
        users = facts.nvcc_users("own")
        has_user = any(canonicalize_name(each.name) in users for each in self.pip)
        return bool(self.cuda or self.cudnn or has_user)

    @property
    def cudas_by_name(self) -> dict[Requirement, str]:
        """Return the major CUDA of each pip package like `cudf-cu13` or `openmm[cuda12]`."""
        found = {}
        for each in self.pip:
            names = filter(_NAMES_CUDA.fullmatch, [canonicalize_name(each.name)])
            for word in (*filter(_EXTRA_FOR_CUDA.fullmatch, sorted(each.extras)), *names):
                found[each] = word[-2:]
        return found

    def for_another_cuda(self, cuda: str | None) -> list[Requirement]:
        """Return the pip packages that name a major CUDA, if none names this one."""
        named = self.cudas_by_name if cuda else {}
        return [] if (cuda or "").partition(".")[0] in named.values() else list(named)

    def pins(self, framework: str) -> Pins:
        return Pins(self.frameworks[framework], self.cuda, self.cudnn, self.find_links)

    def with_framework(self, name: str) -> "Request":
        return replace(self, frameworks={name: SpecifierSet(), **self.frameworks})


def parse_recipe(recipe: Recipe, directory: Path, digests: Mapping[str, str]) -> Request:
    """Parse a recipe. A framework among its packages becomes a layer, to avoid a CPU build."""
    named, pip, others = _sorted_out(recipe)
    frameworks: dict[str, SpecifierSet] = {}
    for name, wanted, _ in named:
        frameworks[name] = frameworks.get(name, SpecifierSet()) & wanted
    for name in recipe.cpu_only:
        if name in frameworks:
            raise Error(
                f"{name} is both a framework of the recipe and under `cpu_only`",
                f"list it under `pip` only; or, for its CUDA build, remove {name} from `cpu_only`",
            )
        pip = [_without_cuda(each, layers.LAYERS[name]) for each in pip]
    # Both builds of a framework would install the same files.
    doubles = {layers.LAYERS[name].cpu_package for name in frameworks}
    for name in (name for name, wanted in frameworks.items() if not wanted):
        twin = layers.LAYERS[name].cpu_package
        pins = (r.specifier for r in pip if canonicalize_name(r.name) == twin and not r.marker)
        frameworks[name] = next(pins, SpecifierSet())
    others = [spec for spec in others if conda.name_of(spec) not in doubles]
    doubles |= cpu_twins.displaced([canonicalize_name(r.name) for r in pip if not r.marker])
    pip = [each for each in pip if canonicalize_name(each.name) not in doubles]
    cuda = recipe.cuda or max((cuda for _, _, cuda in named if cuda), key=len, default=None)
    local = tuple(
        LocalPackage(kind, path, (directory / path).resolve(), digests[path])
        for kind in ("local", "editable")
        for path in getattr(recipe, kind)
    )
    julia = bool(recipe.julia or recipe.julia_packages or recipe.julia_project)
    others += [f"julia={recipe.julia}" if recipe.julia else "julia"] * julia
    if recipe.mpi and recipe.mpi not in map(conda.name_of, others):
        others.append(recipe.mpi)
    request = Request(
        frameworks, recipe.python, cuda, recipe.cudnn, tuple(pip), tuple(others), local, julia
    )
    return replace(request, find_links=recipe.find_links, cpu_only=recipe.cpu_only)


def _sorted_out(recipe: Recipe) -> tuple[list[FrameworkSpec], list[Requirement], list[str]]:
    """Return the frameworks from all three lists, and the other packages of pip and of conda."""
    named = list(map(framework_specs.parse, recipe.frameworks))
    pythons = [recipe.python] if recipe.python else _PYTHONS
    pip, others = [], []
    for each in map(requirement, recipe.pip):
        layer = layers.claiming(canonicalize_name(each.name))
        if not layer or each.url or layer.name in recipe.cpu_only:
            pip.append(_unlabelled(each))
        elif any(platform.holds(each.marker, python) for python in pythons):
            named.append(framework_specs.of_pip(each))
            pip += framework_specs.further_extras(each)
    for spec in recipe.conda:
        if found := framework_specs.of_conda(spec):
            named.append(found)
        else:
            others.append(spec)
    if named:  # unpinned, it asks only for some CUDA, and would allow none after 11
        others = [spec for spec in others if spec.strip() != "cudatoolkit"]
    return named, pip, others


def _unlabelled(wanted: Requirement) -> Requirement:
    """Drop the `+cu124` of torchvision and the like: they follow torch, and PyPI's have none."""
    if wanted.url or canonicalize_name(wanted.name) not in torch.COMPANIONS:
        return wanted
    return Requirement(re.sub(r"\+cu\d+", "", str(wanted)))


def _without_cuda(wanted: Requirement, layer: Layer) -> Requirement:
    """Replace a framework with its CPU build. Old releases of jax need the extra for jaxlib."""
    if canonicalize_name(wanted.name) != layer.name or wanted.url:
        return wanted
    # `~=2.0` and `==2.*` reach beyond one series.
    series = re.search(r"(?:==|~=(?=\d+\.\d+\.))(\d+\.\d+)", str(wanted.specifier))
    name = layer.cpu_package_of(series[1] if series else None)
    return Requirement(f"{name if layer.cpu_package else f'{name}[cpu]'}{wanted.specifier}")


def added_since(recipe: Recipe, digest: str) -> tuple[Requirement, ...]:
    """Return the pip packages that were appended to the recipe with this digest, if that is all."""
    added = tuple(map(requirement, _appended(recipe, "pip", digest)))
    return () if any(layers.claiming(canonicalize_name(each.name)) for each in added) else added


def names_added_since(recipe: Recipe, digest: str) -> set[str]:
    """Return the names of the packages that were appended to one of its lists."""
    from_conda = map(conda_name, _appended(recipe, "conda", digest))
    return {*map(pip_name, _appended(recipe, "pip", digest)), *from_conda}


def _appended(recipe: Recipe, key: str, digest: str) -> Sequence[str]:
    listed: Any = getattr(recipe, key)
    for count in range(1, min(len(listed), _MAX_ADDED) + 1):
        if replace(recipe, **{key: listed[:-count]}).digest == digest:
            return tuple(listed[-count:])
    return ()


@cache
def pip_name(text: str) -> str:
    return canonicalize_name(requirement(text).name)


def is_satisfied(wanted: Requirement, versions: Mapping[str, str]) -> bool:
    """Tell whether a package is among `versions`, in a release or pre-release that will do."""
    version = versions.get(canonicalize_name(wanted.name))
    return version is not None and wanted.specifier.contains(version, prereleases=True)


def conda_name(text: str) -> str:
    return conda.name_of(text)


def requirement(text: str) -> Requirement:
    if has_credentials(text):
        raise Error(f"the URL of '{redact(text)}' holds a password or token", NETRC_HINT)
    try:
        if "\n" not in text:
            return Requirement(text)
    except InvalidRequirement:
        pass
    raise Error(
        f"'{redact(text)}' is not a pip requirement",
        "write it like scipy>=1.5, or NAME @ git+https://HOST/REPO@TAG",
    )
