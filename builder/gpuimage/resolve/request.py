"""A parsed recipe: the layers that it asks for, and its other packages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage import layers
from gpuimage.compat import facts
from gpuimage.fetch import conda
from gpuimage.host.errors import Error, choices
from gpuimage.host.secrets import redact
from gpuimage.layers.base import Layer, Pins
from gpuimage.resolve.pylock import LocalPackage
from gpuimage.spec.recipe import NETRC_HINT, Recipe, has_credentials

_NAMES_CUDA = re.compile(r"(?!nvidia-cutlass).*-cu1\d")  # CUTLASS comes for several at once
_EXTRA_FOR_CUDA = re.compile(r"cu(da)?1\d")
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
    named = [framework(text) for text in recipe.frameworks]
    pip, others = [], []
    for each in map(requirement, recipe.pip):
        layer = layers.claiming(canonicalize_name(each.name))
        if layer and not each.url and layer.name not in recipe.cpu_only:
            named.append(framework(f"{each.name}{each.specifier}"))
        else:
            pip.append(each)
    for spec in recipe.conda:
        if layers.claiming(name := conda.name_of(spec)):
            named.append(framework(name + _as_specifiers(spec)))
        else:
            others.append(spec)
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
    pip = [each for each in pip if canonicalize_name(each.name) not in doubles]
    others = [spec for spec in others if conda.name_of(spec) not in doubles]
    cuda = recipe.cuda or next((cuda for _, _, cuda in named if cuda), None)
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


def _as_specifiers(spec: str) -> str:
    """Return the versions of a conda spec as pip writes them. A layer chooses the build."""
    versions = str(conda.parse_spec(spec).version or "*")
    if "|" in versions:
        raise Error(
            f"'{spec}' offers alternatives, which a framework's version cannot have",
            f"write one range, like {conda.name_of(spec)}>=2.1,<2.3",
        )
    return ",".join("==" * each[0].isdigit() + each for each in versions.split(",") if each != "*")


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


def framework(text: str) -> tuple[str, SpecifierSet, str | None]:
    """Return a layer's name, its versions, and the CUDA of a `+cu118`. `==2.3` is a series."""
    match = re.fullmatch(r"([\w.-]*)\s*(?:\[[^\]]*\])?\s*(.*?)(?:\+cu(\d+)(\d))?", text, re.DOTALL)
    name, versions = (match[1], match[2]) if match else (text, "")
    layer = layers.LAYERS.get(name.lower()) or layers.claiming(canonicalize_name(name))
    if layer is None:
        raise Error(f"unknown framework '{name or text}'", choices(name, layers.LAYERS))
    if pinned := re.fullmatch(r"={0,2}\s*(\d+(\.\d+)?)(\.\*)?|=?\s*(\d[\w.*]*)", versions):
        versions = f"=={pinned[1]}.*" if pinned[1] else f"=={pinned[4]}"
    try:
        return layer.name, SpecifierSet(versions), match and match[3] and f"{match[3]}.{match[4]}"
    except InvalidSpecifier:
        raise Error(f"'{text}' has no valid version", f"write it like {name}==2.3") from None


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
