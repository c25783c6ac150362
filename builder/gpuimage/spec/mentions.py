"""Find the files that a command or a script names, without running it."""

import os
import re
from pathlib import Path

SCRIPTS = (".py", ".sh", ".jl", ".R")
_SETTINGS = (".cfg", ".in", ".json", ".toml", ".txt", ".yaml", ".yml")
_SCRIPT_BYTES = 1_000_000  # a larger file is data


def named_files(
    root: Path, text: str, suffixes: tuple[str, ...] = SCRIPTS + _SETTINGS
) -> list[str]:
    """Return the small files that a command names, and those that they name in turn."""
    found: list[str] = []
    unread = [("", text)]
    while unread:
        directory, text = unread.pop()
        words = {word for word in re.findall(r"[\w./-]+", text) if word.endswith(suffixes)}
        words |= {f"{name.replace('.', '/')}.py" for name in re.findall(r"-m ([\w.]+)", text)}
        names = {os.path.normpath(os.path.join(top, w)) for w in words for top in ("", directory)}
        for name in sorted(names.difference(found)):
            if name.endswith(suffixes) and not os.path.isabs(name) and _is_script(root / name):
                found.append(name)
                unread.append((os.path.dirname(name), (root / name).read_text(errors="replace")))
    return sorted(found)


def _is_script(path: Path) -> bool:
    is_ours = path.name.startswith("gpuimage.")
    return not is_ours and os.path.isfile(path) and path.stat().st_size <= _SCRIPT_BYTES
