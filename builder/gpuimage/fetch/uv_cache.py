"""Keep uv from trusting its cache where that is damaged or out of date."""

import configparser
import csv
import os
import tomllib
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuimage.host import files, paths


def drop_purged() -> bool:
    """Delete the unpacked wheels that have lost files, and tell whether there were any.

    After a scratch purge, uv takes a wheel for whole if its directory is there.
    """
    wheels = (paths.cache() / "uv").glob("archive-v*/*/")
    purged = [wheel for wheel in wheels if not _is_whole(wheel)]
    for wheel in purged:
        files.remove_tree(wheel)
    return not all(map(Path.exists, purged))


def name_of(root: Path) -> str:
    """Return the name by which `--refresh-package` knows a project's directory."""
    with suppress(KeyError, OSError, TypeError, ValueError):
        tables = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
        name = (tables.get("project") or tables["tool"]["poetry"])["name"]
        return canonicalize_name(name, validate=True)
    with suppress(configparser.Error, KeyError, ValueError):
        (settings := configparser.ConfigParser()).read(root / "setup.cfg", "utf-8-sig")
        return canonicalize_name(settings["metadata"]["name"], validate=True)
    return "unnamed"  # such a project is refreshed along with any package


def _is_whole(wheel: Path) -> bool:
    if not (record := next(wheel.glob("*.dist-info/RECORD"), None)):
        return False
    rows = csv.reader(record.read_text("utf-8", "replace").splitlines())
    return all(os.path.lexists(wheel / row[0]) for row in rows if row)
