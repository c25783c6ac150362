"""Mount an image so that the mount outlives the job's signals.

A scheduler signals every process of a job. When Apptainer mounts a SIF through FUSE, that kills
the FUSE server, and the program dies of SIGBUS before its handler can save a checkpoint. So the
server is started here with its signals blocked. The mount is in a private namespace, and the
server is outside it: when the job's last process ends, the kernel unmounts, and the server exits.
"""

import ctypes
import os
import signal
from collections.abc import Callable
from pathlib import Path

from gpuimage.host.errors import Refusal

_CLONE_NEWUSER, _CLONE_NEWNS = 0x10000000, 0x00020000
_MS_RDONLY, _MS_NOSUID, _MS_NODEV = 1, 2, 4
_MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


_ID_MAP_HINT = (
    "Ubuntu 24.04's AppArmor does that. Ask the admin to install Apptainer, whose package has a "
    "profile, or to set kernel.apparmor_restrict_unprivileged_userns=0"
)


class IdMapDenied(Refusal):
    """A user namespace was entered, but is of no use. The process cannot leave it."""

    def __init__(self) -> None:
        super().__init__(
            "this machine creates a user namespace, but denies its ID map", _ID_MAP_HINT
        )


def has_user_namespaces() -> bool:
    """Return whether this user can enter a user namespace. A child process tries it."""
    return _succeeds_in_child(enter_user_namespace)


def denies_id_map() -> bool:
    """Return whether a user namespace can be created, but not used."""
    creates = _succeeds_in_child(lambda: _check(_libc.unshare(_CLONE_NEWUSER)))
    return creates and not has_user_namespaces()


def is_restricted() -> bool:
    """Return whether AppArmor allows user namespaces only to programs that have a profile."""
    setting = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    return setting.exists() and setting.read_text().strip() == "1" and denies_id_map()


def has_fuse() -> bool:
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


def enter_user_namespace() -> None:
    """Move this process, which must have one thread, to a namespace where it may mount."""
    user, group = os.getuid(), os.getgid()
    _check(_libc.unshare(_CLONE_NEWUSER))
    try:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    except OSError:
        raise IdMapDenied from None


def mount(image: int, offset: int, point: Path, server: Path) -> None:
    """Mount the squashfs in the open file `image`, for this process and those that it starts."""
    device = os.open("/dev/fuse", os.O_RDWR)
    wait, mounted = os.pipe()
    if (child := os.fork()) == 0:
        os.close(mounted)
        _serve(server, image, offset, device, wait)
    try:
        _check(_libc.unshare(_CLONE_NEWNS))
        options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
        flags = ctypes.c_ulong(_MS_RDONLY | _MS_NOSUID | _MS_NODEV)
        _check(_libc.mount(b"gpuimage", bytes(point), b"fuse.squashfuse", flags, options.encode()))
        os.write(mounted, b"!")
    finally:
        for descriptor in (device, wait, mounted):
            os.close(descriptor)
    try:
        os.stat(point)  # waits for the server, and fails if it has exited
    except OSError:
        _libc.umount2(bytes(point), _MNT_DETACH)
        os.waitpid(child, 0)
        raise


def keep_namespace() -> None:
    """Keep this mount namespace until the job ends. Call it after the last `mount`.

    Apptainer leaves for a namespace of its own, and only then looks for its files beside
    /proc/self/exe. Had this one ended, that link would lack the mount point of the file system
    that holds Apptainer, such as /home.
    """
    os.set_inheritable(os.open("/proc/self/ns/mnt", os.O_RDONLY), True)


def _serve(server: Path, image: int, offset: int, device: int, wait: int) -> None:
    """Exec the FUSE server once the parent has mounted. Call this only in a forked child."""
    try:
        os.setsid()
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(null, descriptor)
        os.set_inheritable(image, True)  # it also holds the lock that stops `prune` deleting it
        os.set_inheritable(device, True)
        if os.read(wait, 1):
            operands = (f"/proc/self/fd/{image}", f"/dev/fd/{device}")
            os.execve(server, [str(server), "-f", "-o", f"offset={offset}", *operands], {})
    finally:
        os._exit(1)


def _succeeds_in_child(action: Callable[[], None]) -> bool:
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
