"""What becomes of particular packages. `data/packages.toml` holds the rules."""

import fnmatch
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _rules() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "data" / "packages.toml").read_text("utf-8"))


@cache
def _pattern(names: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, names.split())))


def dropping(source: str, name: str, *, exported: bool = False) -> str | None:
    """Why the package has no place in a recipe, if it has none."""
    kinds = {source, "export" if exported else source}
    rules = (rule for rule in _rules()["drop"] if kinds.intersection(rule["from"]))
    return next((rule["why"] for rule in rules if _pattern(rule["names"]).match(name)), None)


def is_in(group: str, name: str) -> bool:
    return _pattern(_rules()["groups"][group]).match(name) is not None


def renamed(table: str, name: str) -> str | None:
    found = (new for new, names in _rules()[table].items() if _pattern(names).match(name))
    return next(found, None)
