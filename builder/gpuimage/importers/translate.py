"""From what a file says to a recipe. Each decision on the way is a note in the draft."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage import layers, sources
from gpuimage.compat.versions import series
from gpuimage.importers import advice, evidence, rules, text
from gpuimage.importers.draft import Draft, Entry
from gpuimage.resolve.packages import PYPI_NAMES
from gpuimage.spec.recipe import VARIABLE, Recipe, name_from

_LINUX = {
    **{"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux", "extra": ""},
    **{"platform_machine": "x86_64", "platform_release": "5", "platform_version": "5"},
    **{"implementation_name": "cpython", "platform_python_implementation": "CPython"},
}
_OF_THE_BUILD = re.compile(
    r"(.*_)?(PATH|VERSION|PROXY|PREFIX|HOME)|(CONDA|MAMBA|NVIDIA|NV|PIP|UV|POETRY|DEBIAN|LD|LC)_.*"
    r"|CUDA_VISIBLE_DEVICES|LANG(UAGE)?|USER|SHELL|TERM",
    re.IGNORECASE,
)
_SECRET = re.compile(r"TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|(^|_)KEY", re.IGNORECASE)


def to_recipe(draft: Draft, python: str | None = None) -> Recipe:
    """`python` outranks the file's own, in deciding which of its packages apply."""
    for entry in draft.entries:
        if entry.marker is None:
            evidence.of_python(draft, entry)
    stated = evidence.settle(draft, "python")
    entries = list(_applying(draft, _constrained(draft), python or stated))
    pythons = SpecifierSet(
        ",".join(str(each.versions) for each in entries if each.name == "python")
    )
    frameworks = _frameworks(draft, [each for each in entries if _layer(each)])
    others = [each for each in entries if each.name != "python" and not _layer(each)]
    for entry in others:
        evidence.of_cuda(draft, entry)
    translated = (_available(draft, new) for each in others for new in _translated(draft, each))
    packages = _merged(draft, translated)
    cuda = evidence.settle(draft, "cuda")
    recipe = Recipe(
        name=name_from(_without_accents(draft.name or draft.folder.name)),
        frameworks=frameworks,
        python=stated,
        cuda=cuda,
        cudnn=evidence.settle(draft, "cudnn"),
        as_of=draft.as_of,
        pip=tuple(_spelt(each) for each in packages if each.source == "pip"),
        conda=tuple(_spelt(each) for each in packages if each.source == "conda"),
        editable=tuple(dict.fromkeys(draft.editable)),
        local=tuple(path for path in dict.fromkeys(draft.local) if path not in draft.editable),
        env=dict(_variables(draft)),
    )
    return recipe if python else advice.with_python(draft, recipe, pythons)


def _without_accents(name: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))


def _constrained(draft: Draft) -> Iterator[Entry]:
    """The entries, and what the files of `-c` say of them."""
    listed = {entry.name for entry in draft.entries}
    for entry in draft.constraints:
        if entry.name not in listed:
            draft.note(_spelt(entry), "dropped: a constraint on a package that is not listed")
    for entry in (*draft.entries, *(each for each in draft.constraints if each.name in listed)):
        if not text.can_hold(entry.versions):
            draft.note(_spelt(entry), "it contradicts itself, so its version is left open")
            entry = replace(entry, versions=SpecifierSet())
        yield entry


def _applying(draft: Draft, entries: Iterable[Entry], python: str | None) -> Iterator[Entry]:
    """The entries that hold on Linux. A marker stays only if it turns on an open Python."""
    for entry in entries:
        if entry.marker is None:
            yield entry
            continue
        holds = [_holds(entry, each) for each in ([python] if python else advice.pythons())]
        if _layer(entry):  # a layer has no marker, and the newest Python is the likeliest
            holds = holds[:1]
        if any(holds):
            yield replace(entry, marker=None) if all(holds) else entry
        else:
            draft.note(_spelt(entry), "dropped: its marker does not hold in the image")


def _holds(entry: Entry, python: str) -> bool:
    full = f"{series(python)}.99"
    version = {"python_version": series(python), "python_full_version": full}
    try:
        return entry.marker is None or entry.marker.evaluate(
            _LINUX | version | {"implementation_version": full}
        )
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
        return True


def _layer(entry: Entry) -> str | None:
    layer = entry.source != "apt" and layers.claiming(entry.name)
    return layer.name if layer else rules.renamed("frameworks", entry.name)


def _frameworks(draft: Draft, entries: list[Entry]) -> tuple[str, ...]:
    """One line for each framework. Of two statements that clash, the later one wins."""
    kept: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda each: (each.name == "jax", each.source == "pip")):
        name, entry = _layer(entry) or "", _released(draft, entry)
        if not text.can_hold(_together([*kept.setdefault(name, []), entry])):
            for earlier in kept[name]:
                draft.note(_spelt(earlier), f"dropped: it contradicts {_spelt(entry)}")
            kept[name] = []
        kept[name].append(entry)
    found = []
    for name, own in kept.items():
        versions = _together(own)
        is_exact = any(each.operator == "==" for each in versions)
        found.append(f"{name}=={text.pinned(versions)}" if is_exact else f"{name}{versions}")
        for entry in own:
            evidence.of_framework(draft, entry)
            subject = _spelt(entry) + f" ({entry.build})" * bool(entry.build)
            if re.search("cpu|rocm|tpu", subject):
                draft.note(subject, f"not a CUDA build; replaced by that of {found[-1]}")
            elif subject != found[-1] or entry.source == "conda":
                draft.note(subject, f"translated to the framework {found[-1]}")
    return tuple(found)


def _together(entries: Iterable[Entry]) -> SpecifierSet:
    return SpecifierSet(",".join(str(entry.versions) for entry in entries))


def _released(draft: Draft, entry: Entry) -> Entry:
    """A nightly or a release candidate stands for the release that it led to."""
    version = text.pinned(entry.versions) or ""
    release = re.match(r"[\d.]*\d", version)
    if release is None or re.fullmatch(r"[\d.]+(post\d+)?", version):
        return entry
    draft.note(_spelt(entry), f"a pre-release; {release[0]} is taken")
    return replace(entry, versions=SpecifierSet(f"=={release[0]}"))


def _translated(draft: Draft, entry: Entry) -> Iterator[Entry]:
    if why := rules.dropping(entry.source, entry.name, exported=entry.exported):
        draft.note(_spelt(entry), f"dropped: {why}")
    elif entry.channel == "bioconda" or _is_part_of_cuda_11(entry):
        draft.note(_spelt(entry), f"dropped: {sources.CHANNEL}, the only channel in use, lacks it")
    elif entry.source == "apt":
        yield from _from_apt(draft, entry)
    elif entry.source == "conda":
        yield _from_conda(draft, entry)
    elif entry.url and re.search(r"(win_amd64|win32|macosx\w+)\.whl", entry.url):
        draft.note(entry.name, "taken from PyPI: its wheel is for another platform")
        yield replace(entry, url=None)
    else:
        if entry.build and not entry.url:
            draft.note(f"{_spelt(entry)}+{entry.build}", "the label after + is left to the layers")
        yield entry


def _available(draft: Draft, entry: Entry) -> Entry:
    if version := rules.renamed("replacements", _spelt(entry)):
        draft.note(_spelt(entry), f"withdrawn from PyPI; {version} is its replacement")
        return replace(entry, versions=SpecifierSet(f"=={version}"))
    return entry


def _is_part_of_cuda_11(entry: Entry) -> bool:
    is_part = entry.source == "conda" and re.match("cuda-(?!python)", entry.name) is not None
    return is_part and ("cuda-11" in entry.channel or str(entry.versions).startswith("==11"))


def _from_apt(draft: Draft, entry: Entry) -> Iterator[Entry]:
    same = entry.name if rules.is_in("same_on_conda_forge", entry.name) else None
    if names := rules.renamed("from_apt", entry.name) or same:
        draft.note(entry.name, f"taken from {sources.CHANNEL}" + ("" if same else f", as {names}"))
        yield from (Entry("conda", name) for name in names.split())
    else:
        draft.note(
            entry.name, "dropped: a distribution's package; if it matters, list it under `apt`"
        )


def _from_conda(draft: Draft, entry: Entry) -> Entry:
    is_python = re.search(r"(?<![a-z])py(\d|h|_|$)", entry.build)
    if rules.is_in("built_on_a_framework", entry.name) or (entry.exported and is_python):
        name = rules.renamed("on_pypi", entry.name) or PYPI_NAMES.get(entry.name, entry.name)
        new = Entry("pip", canonicalize_name(name), entry.versions)
        version = text.pinned(entry.versions)
        if name in ("opencv-python", "pyqt5") and version:  # their wheels are numbered otherwise
            new = replace(new, versions=SpecifierSet(f"=={series(version)}.*"))
        elif entry.exported and version and _is_limited(draft, new.name):
            new = replace(new, versions=SpecifierSet(f"<={version}"))
        changed = (
            "" if _spelt(new) == _spelt(replace(entry, source="pip")) else f", as {_spelt(new)}"
        )
        draft.note(_spelt(entry), f"taken from PyPI{changed}")
        return new
    if entry.exported and entry.build:
        draft.note(_spelt(entry), "its version is left open, as channels keep different ones")
        return Entry("conda", entry.name)
    if entry.build or entry.channel not in ("", sources.CHANNEL):
        draft.note(_spelt(entry), f"taken from {sources.CHANNEL}, in whichever build fits")
    return entry


def _is_limited(draft: Draft, name: str) -> bool:
    frameworks = (each for each in draft.entries if each.source == "conda" and _layer(each))
    return rules.is_in("limited_by_wheels", name) and any(frameworks)


def _merged(draft: Draft, entries: Iterable[Entry]) -> list[Entry]:
    """One entry for each package. As in a real install, pip wins over conda, then the later one."""
    kept: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        key = (canonicalize_name(entry.name), str(entry.marker))
        earlier = kept.setdefault(key, entry)
        if _spelt(earlier) == _spelt(entry) and earlier.source == entry.source:
            continue
        loser, winner = sorted((earlier, entry), key=lambda each: each.source == "pip")
        if text.can_hold(versions := _together((loser, winner))):
            extras = tuple(sorted({*loser.extras, *winner.extras}))
            kept[key] = replace(
                winner, versions=versions, extras=extras, url=winner.url or loser.url
            )
            draft.note(entry.name, f"it is listed twice; merged as {_spelt(kept[key])}")
        else:
            kept[key] = winner
            draft.note(_spelt(loser), f"dropped: it contradicts {_spelt(winner)}")
    return list(kept.values())


def _variables(draft: Draft) -> Iterator[tuple[str, str]]:
    for name, value in draft.env.items():
        if _SECRET.search(name) or sources.redact(value) != value:
            draft.note(name, "dropped: a secret must not be in an image; use `run --env`")
        elif (
            _OF_THE_BUILD.fullmatch(name)
            or not VARIABLE.fullmatch(name)
            or re.match(r"/|.*\$", value)
        ):
            draft.note(name, "dropped: this variable describes the old environment")
        else:
            yield name, value


def _spelt(entry: Entry) -> str:
    """As a recipe has it."""
    if entry.source == "conda":
        return entry.name + re.sub(r"^==([\d.]+?)(\.\*)?$", r"=\1", str(entry.versions))
    extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
    version = f" @ {entry.url}" if entry.url else str(entry.versions)
    return f"{entry.name}{extras}{version}" + (f" ; {entry.marker}" if entry.marker else "")
