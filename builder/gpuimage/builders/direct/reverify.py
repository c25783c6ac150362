"""Remember which checks an image has passed, so that a rebuild repeats only those it may affect.

Imports take most of a small rebuild's time. A check's result holds while every part that it used is
still there, and the new parts contain only modules that it never tried to import. Any other change,
and any doubt, requires the check again.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from gpuimage import __version__
from gpuimage.host import files, paths
from gpuimage.image.parts import Part
from gpuimage.render.contents import Contents

_SITE_DEPTH = 5  # deeper files go with their directory
_IN_SITE_PACKAGES = re.compile(r"opt/env/lib/python[\d.]+/site-packages/([^/.]+)(.*)")
_UNRELATED_PATH = re.compile(
    r"opt(/env(/(bin|etc|include|share)(/.*)?|/lib(/python[\d.]+(/site-packages)?)?)?)?"
)


class Passed:
    """The recorded checks that bear on an image of these parts."""

    def __init__(self, contents: Contents, parts: Sequence[Part]) -> None:
        lock, stack = contents.lock, contents.lock.stack
        self._key = [__version__, parts[0].name, stack.frameworks, stack.libraries]
        self._key.append(contents.variables)
        self._modules = {part.name: modules_in(part) for part in parts}
        self._packages = {package.name: package for package in lock.pip}

    def covers(self, check: str) -> bool:
        if (package := self._packages.get(check)) and package.source == "editable":
            return False  # its sources are in no part
        try:
            record = json.loads(self._path(check).read_text())
        except (OSError, ValueError):
            return False
        return bool(record["parts"] == self._used(check, record["modules"]))

    def record(self, check: str, imported: Sequence[str]) -> None:
        """Record that a check passed, with the modules that it tried to import."""
        record = {"parts": self._used(check, imported), "modules": imported}
        files.write_text(self._path(check), json.dumps(record))

    def _used(self, check: str, imported: Sequence[str]) -> list[str]:
        """List the parts that can affect a check. A package's own may hold only programs."""
        wanted = set(imported)
        return [
            name
            for name, modules in self._modules.items()
            if modules is None or modules & wanted or name.rpartition("-")[0] == check
        ]

    def _path(self, check: str) -> Path:
        return (
            paths.cache() / "parts" / f"verified-{files.fingerprint([self._key, check])[:32]}.json"
        )


def modules_in(part: Part) -> set[str] | None:
    """Return a part's top-level modules, or None if it has a file that may affect any import."""
    found = set()
    for path in (entry.path for entry in part.entries if entry.path.count("/") <= _SITE_DEPTH):
        if module := _IN_SITE_PACKAGES.fullmatch(path):
            if module[2].endswith(".pth") or "customize" in module[1]:
                return None
            found.add(module[1])
        elif not _UNRELATED_PATH.fullmatch(path):
            return None
    return found
