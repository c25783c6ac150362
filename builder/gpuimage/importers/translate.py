"""Translate a draft to a recipe, and record each decision as a note in the draft."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage.compat.versions import series
from gpuimage.fetch import sources
from gpuimage.host import secrets
from gpuimage.importers import (
    advice,
    compiler,
    cpu_builds,
    evidence,
    frameworks,
    indexes,
    rules,
    text,
)
from gpuimage.importers.draft import Dependency, Draft, intersection, spec_of
from gpuimage.importers.locks import pins
from gpuimage.layers import LAYERS
from gpuimage.resolve import platform
from gpuimage.resolve.packages import PYPI_NAMES
from gpuimage.spec.names import VARIABLE, name_from
from gpuimage.spec.recipe import Recipe

_SPACY_MODELS = "https://github.com/explosion/spacy-models"
_NOT_CUDA = ("cpu", "rocm", "xpu")
_BUILD_VARIABLE = re.compile(
    r"(.*_)?(PATH|VERSION|PROXY|PREFIX|HOME)|(CONDA|MAMBA|NVIDIA|NV|PIP|UV|POETRY|DEBIAN|LD|LC)_.*"
    r"|CUDA_VISIBLE_DEVICES|LANG(UAGE)?|USER|SHELL|TERM",
    re.IGNORECASE,
)


def to_recipe(draft: Draft, python: str | None = None) -> Recipe:
    """Return the draft's recipe. `python` overrides the file's own when evaluating markers."""
    for lock in draft.locks:
        pins.resolve(draft, lock, python)
    draft.entries[:] = _with_one_tensorflow(draft)
    draft.entries[:] = frameworks.without_needless(draft)
    draft.entries[:] = frameworks.with_required_torch(draft)
    for entry in draft.entries:
        if entry.marker is None:
            evidence.of_python(draft, entry)
    stated = evidence.choose(draft, "python")
    entries = list(_applicable(draft, _constrained(draft), python or stated))
    pythons = SpecifierSet(
        ",".join(str(each.versions) for each in entries if each.name == "python")
    )
    index_urls = indexes.listed(draft, draft.indexes, "indexes")
    find_links = indexes.listed(draft, draft.find_links, "find_links")
    draft.indexes[:], draft.find_links[:] = index_urls, find_links
    required = frameworks.requirements(
        draft, [_replace_withdrawn(draft, each) for each in entries if frameworks.layer_of(each)]
    )
    others = [each for each in entries if each.name != "python" and not frameworks.layer_of(each)]
    for entry in others:
        evidence.of_cuda(draft, entry)
    translated = (
        _replace_withdrawn(draft, new) for each in others for new in _translated(draft, each)
    )
    packages = _merged(draft, translated)
    cuda = evidence.choose(draft, "cuda")
    recipe = Recipe(
        name=name_from(_without_accents(draft.name or draft.directory.name)),
        frameworks=required,
        python=stated,
        cuda=cuda,
        cudnn=evidence.choose(draft, "cudnn"),
        as_of=draft.as_of,
        pip=tuple(spec_of(each) for each in packages if each.source == "pip"),
        conda=tuple(spec_of(each) for each in packages if each.source == "conda"),
        indexes=index_urls,
        find_links=find_links,
        editable=tuple(dict.fromkeys(draft.editable)),
        local=tuple(path for path in dict.fromkeys(draft.local) if path not in draft.editable),
        env=dict(_variables(draft)),
    )
    recipe = advice.with_implied_torch(draft, advice.with_jax_page(draft, recipe))
    recipe = cpu_builds.with_cpu_builds(draft, recipe, entries)
    recipe = advice.with_fitting_cudnn(draft, advice.with_fitting_cuda(draft, recipe))
    recipe = compiler.with_nvcc(draft, recipe)
    recipe = replace(recipe, loose_pins=_has_unchecked_pins(draft, packages))
    return recipe if python else advice.with_python(draft, recipe, pythons)


def _has_unchecked_pins(draft: Draft, packages: list[Dependency]) -> bool:
    """Return whether `lock` could mend a list that no resolver may have checked."""
    has_pins = any(text.pinned(each.versions) for each in packages)
    has_code = any(draft.imports[name] for name in LAYERS)
    if draft.is_from_lock or not (has_pins or (packages and has_code)):
        return False
    draft.note(
        "loose_pins",
        "set: `lock` moves a pin that cannot be kept, leaves out an unused package that cannot "
        "be had, and warns",
    )
    return True


def _with_one_tensorflow(draft: Draft) -> list[Dependency]:
    """Return the entries, without tensorflow-cpu if another package installs the same files."""
    names = {each.name for each in draft.entries if _holds_on_linux(each)}
    if names.isdisjoint(("tensorflow", "tensorflow-gpu")):
        return draft.entries
    return [
        replace(each, name="tensorflow") if each.name == advice.CPU_TENSORFLOW else each
        for each in draft.entries
    ]


def _holds_on_linux(entry: Dependency) -> bool:
    return any(platform.holds(entry.marker, python) for python in advice.pythons())


def _without_accents(name: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))


def _constrained(draft: Draft) -> Iterator[Dependency]:
    """Yield the entries, and the constraints (`-c`) on them."""
    listed = {entry.name for entry in draft.entries}
    for entry in draft.constraints:
        if entry.name not in listed:
            draft.note(spec_of(entry), "dropped: a constraint on a package that is not listed")
    for entry in (*draft.entries, *(each for each in draft.constraints if each.name in listed)):
        if not text.is_satisfiable(entry.versions):
            draft.note(spec_of(entry), "it contradicts itself, so it is left unpinned")
            entry = replace(entry, versions=SpecifierSet())
        yield entry


def _applicable(
    draft: Draft, entries: Iterable[Dependency], python: str | None
) -> Iterator[Dependency]:
    """Yield the entries for Linux. Keep a marker only if it depends on an unpinned Python."""
    for entry in entries:
        if entry.marker is None:
            yield entry
            continue
        holds = [
            platform.holds(entry.marker, each)
            for each in ([python] if python else advice.pythons())
        ]
        if frameworks.layer_of(
            entry
        ):  # a layer has no marker, and the newest Python is the likeliest
            holds = holds[:1]
        if any(holds):
            yield replace(entry, marker=None) if all(holds) else entry
        else:
            draft.note(spec_of(entry), "dropped: its marker does not hold in the image")


def _translated(draft: Draft, entry: Dependency) -> Iterator[Dependency]:
    """Yield the packages that replace an entry in the recipe: none if it is dropped."""
    has_index = entry.source == "pip" and bool(entry.url or draft.indexes or draft.find_links)
    if entry.name == advice.CPU_TENSORFLOW:
        draft.note(entry.name, "kept as a plain package: TensorFlow will not use the GPU")
    if compiler.provides_nvcc(entry) and not _is_for_xla(draft, entry):
        draft.nvcc_sources.append(spec_of(entry))
    elif why := rules.reason_to_drop(
        entry.source, entry.name, exported=entry.exported, has_index=has_index
    ):
        draft.note(spec_of(entry), f"dropped: {why}")
    elif entry.channel == "bioconda" or _is_part_of_cuda_11(entry):
        draft.note(spec_of(entry), f"dropped: {sources.CHANNEL}, the only channel in use, lacks it")
    elif entry.source == "apt":
        yield from _from_apt(draft, entry)
    elif entry.source == "conda" and rules.is_in("only_a_module", entry.name):
        yield from _translated(draft, replace(entry, source="pip", build="", channel=""))
    elif entry.source == "conda":
        yield _from_conda(draft, entry)
    elif not entry.url and (name := rules.renamed("misnamed", entry.name)):
        draft.note(spec_of(entry), f"replaced by {name}, the name of that package on PyPI")
        is_stub = any(each.version.startswith(("0.0", "0.1.")) for each in entry.versions)
        yield replace(entry, name=name, versions=SpecifierSet() if is_stub else entry.versions)
    elif not entry.url and (name := rules.renamed("namesakes", entry.name)):
        draft.note(spec_of(entry), f"replaced by {name}, which scripts mean by that name")
        yield replace(entry, name=name, versions=SpecifierSet())
    elif entry.name.endswith("-nightly") and text.pinned(entry.versions) and not has_index:
        name = rules.renamed("nightlies", entry.name) or entry.name.removesuffix("-nightly")
        draft.note(spec_of(entry), f"replaced by {name}, as nightly builds are not kept")
        yield replace(entry, name=name, versions=SpecifierSet())
    elif not has_index and (repository := rules.renamed("repositories", entry.name)):
        draft.note(spec_of(entry), f"taken from the newest commit of {repository}, not from PyPI")
        yield replace(entry, url=f"git+{repository}", versions=SpecifierSet())
    elif not has_index and (url := _spacy_model(entry)):
        draft.note(
            spec_of(entry), "taken from spaCy's own releases, as PyPI has none of its models"
        )
        yield replace(entry, url=url, versions=SpecifierSet())
    elif entry.url and re.search(r"(win_amd64|win32|macosx\w+)\.whl", entry.url):
        draft.note(entry.name, "taken from PyPI: its wheel is for another platform")
        yield replace(entry, url=None)
    elif entry.url and entry.name in indexes.TORCH_PACKAGES and entry.build.startswith(_NOT_CUDA):
        draft.note(
            entry.name, "its URL is of no CUDA build; replaced by the one for the image's torch"
        )
        yield replace(entry, url=None, build="")
    elif not entry.url and len(wheels := indexes.local_wheels(draft, entry)) == 1:
        draft.add_local(wheels[0], editable=False)
    elif has_index and _has_own_build(entry):
        yield replace(entry, versions=SpecifierSet(f"{entry.versions}+{entry.build}"))
    else:
        if not entry.url and indexes.local_wheels(draft, entry):
            draft.note(entry.name, "several local wheels fit; list one under `local` instead")
        if entry.build and not entry.url:
            draft.note(
                f"{spec_of(entry)}+{entry.build}",
                "the label after + is dropped: `lock` chooses the build",
            )
        yield entry


def _spacy_model(entry: Dependency) -> str | None:
    """Return the URL of a pinned model of spaCy's. Before spaCy 3 they had no wheels."""
    version = text.pinned(entry.versions) or ""
    is_model = re.fullmatch(r"[a-z]{2}-(core|dep|ent)-(web|news|wiki)-(sm|md|lg|trf)", entry.name)
    if not (is_model and version.count(".") == 2):
        return None
    release = f"{entry.name.replace('-', '_')}-{version}"
    suffix = ".tar.gz" if version.startswith("2.") else "-py3-none-any.whl"
    return f"{_SPACY_MODELS}/releases/download/{release}/{release}{suffix}"


def _is_for_xla(draft: Draft, entry: Dependency) -> bool:
    """Return whether this is the wheel of nvcc that JAX and TensorFlow require themselves."""
    return entry.source == "pip" and any(
        frameworks.layer_of(each) in ("jax", "tensorflow") for each in draft.entries
    )


def _has_own_build(entry: Dependency) -> bool:
    """Return whether a `+label` names a wheel of the project's own index, not one of PyTorch's."""
    is_exact = re.fullmatch(r"==[^,*=]+", str(entry.versions)) is not None
    is_torch = entry.name in indexes.TORCH_PACKAGES or "cpu" in entry.build
    return bool(entry.build) and is_exact and not is_torch and not entry.url


def _replace_withdrawn(draft: Draft, entry: Dependency) -> Dependency:
    if version := rules.renamed("replacements", f"{entry.name}{entry.versions}"):
        draft.note(spec_of(entry), f"withdrawn from PyPI; {version} is its replacement")
        return replace(entry, versions=SpecifierSet(f"=={version}"))
    return entry


def _is_part_of_cuda_11(entry: Dependency) -> bool:
    is_part = entry.source == "conda" and re.match("cuda-(?!python)", entry.name) is not None
    return is_part and ("cuda-11" in entry.channel or str(entry.versions).startswith("==11"))


def _from_apt(draft: Draft, entry: Dependency) -> Iterator[Dependency]:
    same = entry.name if rules.is_in("same_on_conda_forge", entry.name) else None
    if names := rules.renamed("from_apt", entry.name) or same:
        draft.note(entry.name, f"taken from {sources.CHANNEL}" + ("" if same else f", as {names}"))
        yield from (Dependency("conda", name) for name in names.split())
    else:
        draft.note(
            entry.name, "dropped: a distribution's package; if it matters, list it under `apt`"
        )


def _from_conda(draft: Draft, entry: Dependency) -> Dependency:
    is_python = re.search(r"(?<![a-z])py(\d|h|_|$)", entry.build)
    is_on_pypi = entry.exported and is_python and not rules.is_in("only_on_conda", entry.name)
    if rules.is_in("built_on_a_framework", entry.name) or is_on_pypi:
        name = rules.renamed("on_pypi", entry.name) or PYPI_NAMES.get(entry.name, entry.name)
        new = Dependency("pip", canonicalize_name(name), entry.versions)
        version = text.pinned(entry.versions)
        if (
            name in ("opencv-python", "pyqt5") and version
        ):  # their wheels have other version numbers
            new = replace(new, versions=SpecifierSet(f"=={series(version)}.*"))
        elif entry.exported and version and _is_capped_by_wheels(draft, new.name):
            new = replace(new, versions=SpecifierSet(f"<={version}"))
        changed = (
            "" if spec_of(new) == spec_of(replace(entry, source="pip")) else f", as {spec_of(new)}"
        )
        if rules.is_in("source_only_on_pypi", new.name):
            changed += ", which has only its source; to avoid compiling it, set `find_links`"
        if new.name == "dgl" and "cu" in entry.name + entry.build + entry.channel:
            changed += ", which is a CPU BUILD; for the GPU, list DGL's own page in `find_links`"
        draft.note(spec_of(entry), f"to be taken from PyPI{changed}")
        return new
    if entry.exported and entry.build:
        draft.note(spec_of(entry), "left unpinned, as channels keep different versions")
        return Dependency("conda", entry.name)
    if entry.build or entry.channel not in ("", sources.CHANNEL):
        draft.note(spec_of(entry), f"taken from {sources.CHANNEL}, in whichever build fits")
    return entry


def _is_capped_by_wheels(draft: Draft, name: str) -> bool:
    """Return whether a framework's wheel may need an older version than conda's did."""
    from_conda = (
        each for each in draft.entries if each.source == "conda" and frameworks.layer_of(each)
    )
    return rules.is_in("limited_by_wheels", name) and any(from_conda)


def _merged(draft: Draft, entries: Iterable[Dependency]) -> list[Dependency]:
    """Return one entry for each package. As in an install, pip beats conda, and later wins."""
    kept: dict[tuple[str, str], Dependency] = {}
    for entry in entries:
        key = (canonicalize_name(entry.name), str(entry.marker))
        earlier = kept.setdefault(key, entry)
        if spec_of(earlier) == spec_of(entry) and earlier.source == entry.source:
            continue
        loser, winner = sorted((earlier, entry), key=lambda each: each.source == "pip")
        if text.is_satisfiable(versions := intersection((loser, winner))):
            extras = tuple(sorted({*loser.extras, *winner.extras}))
            kept[key] = replace(
                winner, versions=versions, extras=extras, url=winner.url or loser.url
            )
            draft.note(entry.name, f"it is listed twice; merged as {spec_of(kept[key])}")
        else:
            kept[key] = winner
            draft.note(spec_of(loser), f"dropped: it contradicts {spec_of(winner)}")
    return list(kept.values())


def _variables(draft: Draft) -> Iterator[tuple[str, str]]:
    """Yield the variables that belong in the image: no secrets, paths or build settings."""
    for name, value in draft.env.items():
        if secrets.is_secret(name, value) or secrets.MASK in value:
            draft.note(name, "dropped: a secret must not be in an image; use `run --env`")
        elif (
            _BUILD_VARIABLE.fullmatch(name)
            or not VARIABLE.fullmatch(name)
            or re.match(r"/|.*\$", value)
        ):
            draft.note(name, "dropped: this variable describes the old environment")
        else:
            yield name, value
