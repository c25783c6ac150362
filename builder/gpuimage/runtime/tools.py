"""The Apptainer that gpuimage fetched into the user's store, and whether it is still whole."""

import json
import os
from pathlib import Path

from gpuimage.host import paths, purges
from gpuimage.host.errors import Error
from gpuimage.runtime.apptainer import TOOLS

_RECORD = ".stock.json"
_UNUSED = ("conda-meta", "include", "man", "share")


def directory() -> Path:
    return paths.home() / TOOLS


def require_runnable(kind: type[Error] = Error) -> None:
    """Raise this kind of error if no program can run from the store."""
    nearest = next(filter(os.path.exists, directory().parents))
    if os.statvfs(nearest).f_flag & os.ST_NOEXEC:
        raise kind(
            f"Apptainer cannot run from {paths.home()}: its file system is mounted noexec",
            "load the site's apptainer module, or set GPUIMAGE_HOME to another file system",
        )


def has_lost_files() -> bool:
    """Tell, as quickly as a launch requires, whether a purge has been at it."""
    record = directory() / _RECORD
    return record.exists() and not purges.is_whole(directory(), record)


def is_whole() -> bool:
    """Tell whether it is there and whole. Without a record of ours, go by conda's."""
    if (directory() / _RECORD).exists():
        return not has_lost_files()
    records = list(directory().glob("conda-meta/*.json"))
    names = (name for record in records for name in json.loads(record.read_bytes())["files"])
    used = (name for name in names if name.partition("/")[0] not in _UNUSED)
    return bool(records) and all(os.path.lexists(directory() / name) for name in used)


def take_stock() -> None:
    if not (directory() / _RECORD).exists() and os.access(directory(), os.W_OK):
        purges.take_stock(directory(), directory() / _RECORD, skipped=_UNUSED)
