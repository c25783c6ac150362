"""Taking images out of the user's store, but never from under a job."""

import fcntl
import re

from gpuimage import files
from gpuimage.cluster import schedulers
from gpuimage.image.store import POINTERS, Store


def wanted(store: Store) -> set[str]:
    """The images that a name, a project or the default leads to."""
    default = {sha256 for sha256 in store.digests() if store.default == str(store.path(sha256))}
    return {*store.pointers("names").values(), *store.projects().values(), *default}


def user_of(store: Store, sha256: str) -> str | None:
    """The job that needs an image, in words."""
    for job, held in store.pointers("holds").items():
        if held == sha256 and schedulers.is_queued(job):
            return f"{job.replace('-', ' job ', 1)} needs it"
    for job, script in schedulers.waiting_scripts().items():
        if any(map(sha256.startswith, re.findall(r"\b[0-9a-f]{6,64}\b", script))):
            return f"slurm job {job} needs it"
    with store.path(sha256).open("rb") as file:
        return (
            None
            if files.try_lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            else "a running job has it open"
        )


def may_ask_for(name: str) -> list[str]:
    """The queued jobs whose scripts call gpuimage with this name, or leave it the choice."""
    named = rf"(?<![\w.+-]){re.escape(name)}(?![\w.+-])"
    return [
        job
        for job, script in schedulers.waiting_scripts().items()
        if re.search(r"\bgpuimage\b", script)
        and (re.search(named, script) or not re.search(r"--image[= ]+\w", script))
    ]


def delete(store: Store, sha256: str) -> int:
    """Delete an image with the pointers to it, and return the bytes freed."""
    for kind in POINTERS:
        for key, target in store.pointers(kind).items():
            if target == sha256:
                (store.root / kind / key).unlink()
    path = store.path(sha256)
    size = path.stat().st_size
    path.unlink()
    path.with_suffix(".json").unlink(missing_ok=True)
    return size
