"""The source packages whose `setup.py` fails with today's tools."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date

from packaging.requirements import Requirement

from gpuimage.host.errors import Error
from gpuimage.resolve.request import pip_name
from gpuimage.resolve.source_packages import Outline
from gpuimage.spec.lock import Lock, Package

SETUPTOOLS = "setuptools<81"
"""The releases that have `pkg_resources`."""
TAKEN_FOR_GRANTED = date(2023, 10, 2)
"""Until Python 3.12 came out, every environment had it, so packages did not require it."""
_FAILURES = {
    "unexpected keyword argument 'strip_trailing_zero'": "setuptools<71",  # beside an old packaging
    "No module named 'pkg_resources'": SETUPTOOLS,
}


def setuptools_against(output: str) -> str | None:
    """Return the releases of setuptools that avoid a build script's failure, if some do."""
    return next((bound for failure, bound in _FAILURES.items() if failure in output), None)


def at_hand(requirements: Sequence[str]) -> set[str]:
    """Return what old scripts import without declaring it, as far as the image will have it."""
    return {"pip"} | {"cython", "numpy"}.intersection(map(pip_name, requirements))


def setup_scripts(lock: Lock, outline: Callable[[Package], Outline]) -> dict[str, str]:
    """Return the text of each source package's `setup.py`."""
    found = {}
    for package in (each for each in lock.pip if not each.is_wheel):
        with suppress(Error):  # the toolchain's solver reports it
            found[package.name] = outline(package).scripts.get("setup.py", "")
    return found


def has_pkg_resources(lock: Lock) -> bool:
    own = [each.version for each in lock.conda + lock.pip if each.name == "setuptools"]
    return bool(own) and own[0] in Requirement(SETUPTOOLS).specifier


def importing_pkg_resources(scripts: dict[str, str]) -> tuple[str, ...]:
    return _matching(r"^(import|from) pkg_resources\b", scripts)


def with_invalid_versions(scripts: dict[str, str]) -> tuple[str, ...]:
    """Return the packages that build only with the repair in `inside/source_build`."""
    return _matching(r"""[<>]=?\s*\d[\d.]*\.\*?\s*[,;"']""", scripts)


def _matching(pattern: str, scripts: dict[str, str]) -> tuple[str, ...]:
    return tuple(name for name, text in scripts.items() if re.search(pattern, text, re.MULTILINE))
