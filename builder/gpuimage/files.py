"""Writing files so that a crash, or a second process, never sees half of one."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuimage import paths
from gpuimage.errors import Failure

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # Lustre mounted without `flock`


def unique_name() -> str:
    return os.urandom(6).hex()


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A failed write names no file, but the user has to learn which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling of `path` that takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:100]}.{unique_name()}")
    try:
        with blaming(path):
            yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, executable: bool = False) -> None:
    """Replace a file's content. A symbolic link, and the file's permissions, stay."""
    path = path.resolve()
    with replacing(path) as draft:
        draft.touch(0o777 if executable else 0o666)
        draft.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")
        if path.exists() and not executable:
            draft.chmod(stat.S_IMODE(path.stat().st_mode))


def try_lock(descriptor: int, how: int) -> bool:
    """Take a `flock`. Where the filesystem has none, carry on without."""
    try:
        fcntl.flock(descriptor, how)
    except OSError as error:
        return error.errno in _NO_LOCKS
    return True


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Keep other processes out of the block. The kernel frees the lock of one that dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try_lock(file.fileno(), fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


@contextmanager
def using(folder: Path) -> Iterator[None]:
    """Keep `prune` away from the unfinished work in a folder."""
    with locked(folder / ".in-use", shared=True):
        yield


@contextmanager
def unused(folder: Path) -> Iterator[bool]:
    """Whether nobody is `using` a folder. If so, nobody starts to during the block."""
    with (folder / ".in-use").open("a") as file:
        yield try_lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)


def private_tmp() -> Path:
    """The user's temporary folder. Others can write beside it, so it is checked, not trusted."""
    folder = paths.tmp()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    info = folder.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid():
        raise Failure(f"{folder} is not a folder of yours", "set GPUIMAGE_TMPDIR to another place")
    return folder


@contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """A folder for one piece of work. Those that killed processes left in `parent` are removed."""
    sweep(parent)
    with locked(parent / ".work.lock"):
        folder = parent / f"work-{unique_name()}"
        folder.mkdir()
        owner = (folder / ".owner").open("w")
        try_lock(owner.fileno(), fcntl.LOCK_EX)
    try:
        with owner:
            yield folder
    finally:
        remove_tree(folder)


def sweep(parent: Path) -> int:
    """Remove the workspaces in `parent` whose process is gone, and return the bytes freed."""
    freed = 0
    for folder in parent.glob("work-" + "[0-9a-f]" * 12):
        # The outer lock waits for a folder that has been made but not yet claimed.
        with suppress(OSError), locked(parent / ".work.lock"), (folder / ".owner").open("a") as own:
            fcntl.flock(own, fcntl.LOCK_EX | fcntl.LOCK_NB)
            freed += tree_size(folder)
            remove_tree(folder)
    return freed


def remove_tree(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # packages and foreign images hold read-only folders
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def tree_size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            total += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
    return total


def sha256(path: Path) -> str:
    import hashlib

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """A digest of plain data that does not depend on the order of its keys."""
    import hashlib
    import json

    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
