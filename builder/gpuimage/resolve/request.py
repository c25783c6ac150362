"""A recipe's text, understood: which layers it wishes for, and which packages besides."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage import conda, layers
from gpuimage.errors import Failure, choices
from gpuimage.layers.base import Wish
from gpuimage.resolve.wheels import Own
from gpuimage.spec.recipe import Recipe


@dataclass(frozen=True)
class Request:
    frameworks: Mapping[str, SpecifierSet]
    python: str | None
    cuda: str | None
    cudnn: str | None
    pip: tuple[Requirement, ...]
    conda: tuple[str, ...]
    own: tuple[Own, ...] = ()
    julia: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        from_pip = (canonicalize_name(each.name) for each in self.pip)
        return tuple(sorted({*from_pip, *map(conda.name_of, self.conda)}))

    def wish(self, framework: str) -> Wish:
        return Wish(self.frameworks[framework], self.cuda, self.cudnn)

    def with_framework(self, name: str) -> "Request":
        return replace(self, frameworks={name: SpecifierSet(), **self.frameworks})


def understand(recipe: Recipe, folder: Path, digests: Mapping[str, str]) -> Request:
    """A framework listed as a plain package is a layer too: else it might be a CPU build."""
    named = [framework(text) for text in recipe.frameworks]
    pip, others = [], []
    for each in map(requirement, recipe.pip):
        if layers.claiming(canonicalize_name(each.name)) and not each.url:
            named.append(framework(f"{each.name}{each.specifier}"))
        else:
            pip.append(each)
    for spec in recipe.conda:
        if layers.claiming(name := conda.name_of(spec)):
            named.append(framework(name + str(conda.parse_spec(spec).version or "")))
        else:
            others.append(spec)
    frameworks: dict[str, SpecifierSet] = {}
    for name, wanted, _ in named:
        frameworks[name] = frameworks.get(name, SpecifierSet()) & wanted
    cuda = recipe.cuda or next((cuda for _, _, cuda in named if cuda), None)
    own = tuple(
        Own(kind, path, (folder / path).resolve(), digests[path])
        for kind in ("local", "editable")
        for path in getattr(recipe, kind)
    )
    julia = bool(recipe.julia or recipe.julia_packages or recipe.julia_project)
    others += [f"julia={recipe.julia}" if recipe.julia else "julia"] * julia
    return Request(
        frameworks, recipe.python, cuda, recipe.cudnn, tuple(pip), tuple(others), own, julia
    )


def framework(text: str) -> tuple[str, SpecifierSet, str | None]:
    """A layer's name, its versions, and the CUDA of a `+cu118`. `==2.3` means the 2.3 series."""
    match = re.fullmatch(r"([\w.-]*)\s*(?:\[[^\]]*\])?\s*(.*?)(?:\+cu(\d+)(\d))?", text, re.DOTALL)
    name, versions = (match[1], match[2]) if match else (text, "")
    layer = layers.LAYERS.get(name.lower()) or layers.claiming(canonicalize_name(name))
    if layer is None:
        raise Failure(f"unknown framework '{name or text}'", choices(name, layers.LAYERS))
    if pinned := re.fullmatch(r"={0,2}\s*(\d+(\.\d+)?)(\.\*)?|=?\s*(\d[\w.*]*)", versions):
        versions = f"=={pinned[1]}.*" if pinned[1] else f"=={pinned[4]}"
    try:
        return layer.name, SpecifierSet(versions), match and match[3] and f"{match[3]}.{match[4]}"
    except InvalidSpecifier:
        raise Failure(f"'{text}' has no valid version", f"write it like {name}==2.3") from None


def pip_name(text: str) -> str:
    return canonicalize_name(requirement(text).name)


def conda_name(text: str) -> str:
    return conda.name_of(text)


def requirement(text: str) -> Requirement:
    try:
        if "\n" not in text:
            return Requirement(text)
    except InvalidRequirement:
        pass
    raise Failure(
        f"'{text}' is not a pip requirement",
        "write it like scipy>=1.5, or NAME @ git+https://HOST/REPO@TAG",
    )
