"""Room on the disks: whether there will be enough, and where it ran out."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuimage import console, paths
from gpuimage.errors import Failure

_estimates: dict[Path, float] = {}
"""A user's quota does not show in a disk's free space, so it is met only on the way."""


def require(needs: Mapping[Path, float]) -> None:
    """Fail now, not halfway, if these folders cannot take these bytes."""
    _estimates.update(needs)
    by_device: dict[int, list[Path]] = {}
    for folder in needs:
        folder.mkdir(parents=True, exist_ok=True)
        by_device.setdefault(folder.stat().st_dev, []).append(folder)
    for folders in by_device.values():
        need, free = sum(needs[each] for each in folders), shutil.disk_usage(folders[0]).free
        if need > free:
            folder = max(folders, key=lambda each: needs[each])
            raise Failure(
                f"{folder} needs about {console.size(need)}, and has {console.size(free)} free",
                used_up(folder).hint,
            )


def is_lacking(report: object) -> bool:
    """Whether an error, or a program's output, tells of a full disk or quota."""
    return re.search("no space left|quota exceeded", str(report), re.IGNORECASE) is not None


def used_up(path: Path | None) -> Failure:
    """The failure for a write to `path`. If that is unknown, the fullest disk takes the blame."""
    settings = {
        paths.home(): "GPUIMAGE_HOME",
        paths.cache(): "GPUIMAGE_CACHE",
        paths.tmp(): "GPUIMAGE_TMPDIR",
    }
    existing = filter(Path.exists, settings)
    path = path or min(existing, key=lambda f: shutil.disk_usage(f).free, default=paths.home())
    folder = max(filter(path.is_relative_to, settings), default=None)  # one may hold another
    if folder is None:
        return Failure(f"no room is left for {path}", "free some, or choose another place")
    message = f"no room is left in {folder}: the disk or your quota is full"
    if need := sum(size for each, size in _estimates.items() if each.is_relative_to(folder)):
        message += f", and this needs about {console.size(need)} there"
    return Failure(
        message, f"free some with `gpuimage prune`, or set {settings[folder]} to a larger place"
    )
