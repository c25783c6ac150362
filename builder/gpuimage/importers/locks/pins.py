"""Choose the Python for a lock file, and add the packages that it pins for that Python."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from gpuimage.compat.faults.torch import newest_python_for_compile
from gpuimage.compat.versions import at_least, series
from gpuimage.host.errors import Error
from gpuimage.importers import advice, indexes, markers, pip_files, text
from gpuimage.importers.draft import Draft, LockFile, Pin, Rank
from gpuimage.importers.section import Section
from gpuimage.resolve import platform, wheel_tags
from gpuimage.spec.document import read_text

REWRITE_HINT = "write the file again with its own tool"


def resolve(draft: Draft, lock: LockFile, python: str | None) -> None:
    """Add a lock file's packages for `python`, or for the Python that suits them best."""
    if python and not any(markers.allows(each, python) for each in lock.pythons):
        raise Error(
            f"{lock.path} is not locked for Python {python}",
            f"it requires Python {' or '.join(map(str, lock.pythons))}",
        )
    if not python:
        python, reason = _best_python(lock)
        draft.claim("python", python, Rank.PIN, reason)
    pins = lock.pins(python)
    if pins is None:
        raise _not_for_linux(lock)
    seen: dict[str, Pin] = {}
    for pin in pins:
        if seen.setdefault(pin.name, pin) != pin:
            raise Error(
                f"{lock.path} has two versions of {pin.name} for Linux with Python {python}",
                "name extras that go together, as in --from 'FILE[cu124]'",
            )
    if not pins:
        draft.note(lock.path.name, "it pins no package for Linux x86-64")
    for pin in seen.values():
        if _lacks_wheel(pin, python):
            if not pin.has_source and not any("linux" in name for name in pin.wheels):
                draft.note(pin.name, "dropped: it has files only for other platforms")
                continue
            draft.note(pin.name, f"the lock file has no Linux wheel of it for Python {python}")
        add(draft, lock.document, pin)


def add(draft: Draft, document: Section, pin: Pin) -> None:
    """Add one package of a lock file, with the index that it comes from."""
    reader = pip_files.PipReader(draft, pip_files.relative_to(document.path))
    if "://" in pin.index:
        indexes.add(draft, pin.index, package=pin.name)
    elif pin.index:
        indexes.add_links(draft, pin.index, document.path.parent)
    with document.at_line_of(pin.name):
        if pin.link.startswith("file:"):  # a missing directory is not PyPI's package of that name
            path = document.path.parent / re.sub(r"^file:(//)?", "", pin.link)
            draft.add_local(path, editable=pin.editable)
        elif pin.link:
            reader.link(pin.link, pin.name)
        else:
            draft.add(
                pip_files.parse_requirement(pin.name + f"=={pin.version}" * bool(pin.version))
            )


def git_link(url: str, commit: str, subdirectory: str = "") -> str:
    """Return pip's URL for a commit of a repository."""
    link = f"git+{url.removeprefix('git+')}" + f"@{commit}" * bool(commit)
    return in_subdirectory(link, subdirectory)


def in_subdirectory(link: str, subdirectory: str) -> str:
    """Return pip's URL for a package that may lie below the top of a repository or an archive."""
    return link + f"#subdirectory={subdirectory}" * bool(subdirectory)


def git_link_from_uv(url: str) -> str:
    """Convert uv's `URL?subdirectory=DIRECTORY&tag=TAG#COMMIT` to pip's URL."""
    url, _, commit = url.partition("#")
    url, _, query = url.partition("?")
    settings = dict(part.partition("=")[::2] for part in query.split("&"))
    return git_link(url, commit, settings.get("subdirectory", "").replace("%2F", "/"))


def file_name(location: str) -> str:
    return re.split(r"[?#]", location)[0].rpartition("/")[2].replace("%2B", "+")


def require_version(document: Section, written: object, known: Sequence[str]) -> None:
    """Refuse a lock file whose major format version is not among those that are known."""
    if str(written).partition(".")[0] not in known:
        raise Error(
            f"{document.path} has format version {str(written)[:20]}, which is not read",
            "upgrade gpuimage, or export the file as requirements.txt",
        )


def _best_python(lock: LockFile) -> tuple[str, str]:
    """Return the project's own Python, or the newest for which most is built. Say which."""
    allowed = [p for p in advice.pythons() if any(markers.allows(e, p) for e in lock.pythons)]
    if not allowed:
        raise Error(
            f"{lock.path} requires Python {' or '.join(map(str, lock.pythons))}",
            f"an image has Python {advice.pythons()[-1]} to {advice.pythons()[0]}",
        )
    options = {python: pins for python in allowed if (pins := lock.pins(python)) is not None}
    if not options:
        raise _not_for_linux(lock)
    if os.path.isfile(path := lock.path.parent / ".python-version"):
        stated = re.search(r"^[^#\d\n]*(3\.\d+)", read_text(path), re.MULTILINE)
        if stated and stated[1] in options:
            return stated[1], path.name
    best = min(options, key=lambda python: _obstacles(options[python], python))
    return best, f"{lock.path.name}, as the newest that suits its packages"


def _not_for_linux(lock: LockFile) -> Error:
    return Error(
        f"{lock.path} is not locked for Linux x86-64",
        "lock it for that platform, or name the file that it was made from",
    )


def _obstacles(pins: Sequence[Pin], python: str) -> tuple[int, int, bool]:
    """Return a sort key: frameworks without a build, missing wheels, a broken `torch.compile`."""
    versions = {pin.name: pin.version.partition("+")[0] for pin in pins if pin.version}
    unbuilt = sum(
        python not in advice.pythons_of(name, versions[name])
        for name in ("torch", "jaxlib", "tensorflow", "tensorflow-gpu")
        if name in versions
    )
    torch = text.release(versions.get("torch", ""))
    newest = torch and newest_python_for_compile(torch)
    lacking = sum(
        _lacks_wheel(pin, python) or not any(markers.allows(e, python) for e in pin.pythons)
        for pin in pins
    )
    return unbuilt, lacking, bool(newest and not at_least(newest, python))


def _lacks_wheel(pin: Pin, python: str) -> bool:
    suiting = (wheel_tags.suits(_tags(name), series(python)) for name in pin.wheels)
    return bool(pin.wheels) and not any(suiting)


@lru_cache(maxsize=50_000)
def _tags(wheel: str) -> frozenset[Tag]:
    try:
        # The tags of a name multiply, so a very long one is left unread.
        return parse_wheel_filename(wheel)[3] if len(wheel) < 256 else frozenset()
    except InvalidWheelFilename:
        return frozenset()


def pythons_in(section: Section, key: str = "requires-python") -> tuple[SpecifierSet, ...]:
    with section.at_line_of(written := section.get(str, key)):
        return (markers.python_range(written),)


def holds(section: Section, written: str, python: str, *selected: set[str]) -> bool:
    """Evaluate a marker of a lock file, with the extras and groups in `selected`."""
    with section.at_line_of(written[:40]):
        return _holds(written, python, *map(frozenset, selected))


@lru_cache(maxsize=50_000)
def _holds(written: str, python: str, *selected: frozenset[str]) -> bool:
    return platform.holds(markers.parse(written), python, *selected)
