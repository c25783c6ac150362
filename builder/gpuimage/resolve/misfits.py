"""Keep a lock from releases that fail together, although their metadata allows it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuimage import layers
from gpuimage.compat import facts
from gpuimage.compat.faults import listed
from gpuimage.compat.faults.libraries import first_unfit_xgboost
from gpuimage.compat.verdict import Gpu
from gpuimage.compat.versions import at_least, numbers
from gpuimage.resolve import caps
from gpuimage.resolve.request import Request
from gpuimage.spec.lock import Package

# A framework is held back by another choice of layers, and so is what is tied to one.
_HELD_BY_BOUND = ("anndata", "av", "numba", "numpy", "setuptools", "transformers")
_HELD_BY_LAYER = ("torch", "jax")


def required_bounds(request: Request, versions: Mapping[str, str]) -> list[str]:
    """Return the upper bounds against faults that no verdict would name, or that leave no use.

    These do not give way to a Python that has no such release. A package that is neither named nor
    a framework may go unused, so its fault is only a limit.
    """
    fatal = (
        row
        for row in _unpinned_too_new(request, versions)
        if row["effect"] == "unusable"
        and (row["package"] in request.names or layers.providing(row["package"]))
    )
    return [*(b for b, reason in _unmet(request, versions) if not reason), *map(_below, fatal)]


def advisable_bounds(request: Request, versions: Mapping[str, str]) -> list[str]:
    """Return the upper bounds against faults that are a limit if they remain."""
    bounds = [bound for bound, reason in _unmet(request, versions) if reason]
    return [*bounds, *map(_below, _unpinned_too_new(request, versions))]


def bounds_for_gpus(versions: Mapping[str, str], gpus: Sequence[Gpu]) -> list[str]:
    """Return the upper bounds against wheels that are no framework and have dropped these GPUs."""
    if "xgboost" not in versions:
        return []
    unfit = (first_unfit_xgboost(g.capability, g.driver) for g in gpus if g.capability)
    first = min((release for release, _ in filter(None, unfit)), key=numbers, default=None)
    return [f"xgboost<{first}"] if first and at_least(versions["xgboost"], first) else []


def conda_limits(wheels: Sequence[Package]) -> list[str]:
    """Return the specs that hold conda's NumPy and the like below what these wheels fail beside."""
    return [
        f"{row['other']} <{row['other_since']}"
        for row in listed.pairs_of(_versions(wheels))
        if row["other"] in _HELD_BY_BOUND and row["other_since"] and not row["other_before"]
    ]


def forgotten(versions: Mapping[str, str]) -> list[str]:
    """Return the packages that one of these imports, and that none of them requires."""
    rows = listed.unmet_requirements(versions)
    return [row["requires"] for row in rows if _is_installable(row)]


def earlier_framework(request: Request, found: Sequence[Package]) -> tuple[Request, str] | None:
    """Return the request for a framework that none of these packages fails beside, and a remark."""
    versions = _versions(found)
    rows = _too_new([name for name in _HELD_BY_LAYER if name in request.frameworks], versions)
    if not rows:
        return None
    row = min(rows, key=lambda each: (each["other"], numbers(each["other_since"])))
    layer, bound, name = row["other"], f"<{row['other_since']}", row["package"]
    frameworks = {**request.frameworks, layer: request.frameworks[layer] & bound}
    why = f"{layer}{bound}, since {name} {versions[name]} fails beside later ones: {row['reason']}"
    return replace(request, frameworks=frameworks), why


def _unmet(request: Request, versions: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield a bound for each unpinned package whose undeclared requirement is broken, and why."""
    pins = caps.exact_pins(request)
    for row in listed.unmet_requirements(versions):
        if not _is_installable(row) and row["package"] not in pins:
            yield f"{row['package']}<{row['since']}", row["reason"]


def _is_installable(row: facts.Row) -> bool:
    return not row["reason"] and ">=" not in row["requires"]


def _unpinned_too_new(request: Request, versions: Mapping[str, str]) -> list[Mapping[str, str]]:
    named = caps.named_releases(request)
    return _too_new([name for name in _HELD_BY_BOUND if name not in named], versions)


def _below(row: Mapping[str, str]) -> str:
    return f"{row['other']}<{row['other_since']}"


def _too_new(names: Sequence[str], versions: Mapping[str, str]) -> list[Mapping[str, str]]:
    """Return the broken pairs that an earlier release of one of these packages would mend."""
    rows = listed.broken_pairs(versions)
    return [row for row in rows if row["other"] in names and row["other_since"]]


def _versions(found: Sequence[Package]) -> dict[str, str]:
    return {each.name: each.version for each in found}
