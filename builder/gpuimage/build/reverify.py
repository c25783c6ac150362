"""Whether a framework that passed verification needs it again, now that the image has more in it.

Importing a framework takes most of a small rebuild's time. The result stands if every part of the
verified image is still there, and the new parts hold only modules that the framework never looked
for. Anything else, and any doubt, means a full verification.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from gpuimage import __version__, files, paths
from gpuimage.image.parts import Part
from gpuimage.render.contents import Contents

_IN_SITE = re.compile(r"opt/env/lib/python[\d.]+/site-packages/(?:__pycache__/)?([^/.]+)(.*)")
_HARMLESS = re.compile(
    r"opt(/env(/(bin|etc|include|share)(/.*)?|/lib(/python[\d.]+(/site-packages)?)?)?)?"
)


def framework_stands(contents: Contents, pieces: Sequence[Part]) -> bool:
    try:
        record = json.loads(_record(contents, pieces).read_text())
    except (OSError, ValueError):
        return False
    if not set(record["parts"]) <= {piece.path.name for piece in pieces}:
        return False
    looked_for = set(record["modules"])
    new = (entry.path for p in pieces if p.path.name not in record["parts"] for entry in p.entries)
    return all(_is_apart(path, looked_for) for path in new)


def remember(contents: Contents, pieces: Sequence[Part], looked_for: Sequence[str]) -> None:
    """Record a full verification, without the parts that the framework had no use for."""
    modules = set(looked_for)
    used = [p.path.name for p in pieces if not all(_is_apart(e.path, modules) for e in p.entries)]
    files.write_text(_record(contents, pieces), json.dumps({"parts": used, "modules": looked_for}))


def _is_apart(path: str, looked_for: set[str]) -> bool:
    if module := _IN_SITE.fullmatch(path):
        return module[1] not in looked_for and module[2] != ".pth" and "customize" not in module[1]
    return _HARMLESS.fullmatch(path) is not None


def _record(contents: Contents, pieces: Sequence[Part]) -> Path:
    stack = contents.lock.stack
    key = [__version__, pieces[0].path.name, stack.frameworks, stack.libraries, contents.variables]
    return paths.cache() / "parts" / f"verified-{files.fingerprint(key)[:32]}.json"
