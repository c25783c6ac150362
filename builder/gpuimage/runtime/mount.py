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

_NEW_USER, _NEW_MOUNT = 0x10000000, 0x00020000
_READ_ONLY, _NO_SUID, _NO_DEVICES = 1, 2, 4
_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def has_user_namespaces() -> bool:
    return _succeeds_in_child(enter_user_namespace)


def has_fuse() -> bool:
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


def enter_user_namespace() -> None:
    """Move this process, which must have one thread, to a namespace where it may mount."""
    user, group = os.getuid(), os.getgid()
    _check(_libc.unshare(_NEW_USER))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def mount(image: int, offset: int, point: Path, server: Path) -> None:
    """Mount the squashfs in the open file `image`, for this process and those that it starts."""
    device = os.open("/dev/fuse", os.O_RDWR)
    wait, mounted = os.pipe()
    if (child := os.fork()) == 0:
        os.close(mounted)
        _serve(server, image, offset, device, wait)
    try:
        _check(_libc.unshare(_NEW_MOUNT))
        options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
        flags = ctypes.c_ulong(_READ_ONLY | _NO_SUID | _NO_DEVICES)
        _check(_libc.mount(b"gpuimage", bytes(point), b"fuse.squashfuse", flags, options.encode()))
        os.write(mounted, b"!")
    finally:
        for descriptor in (device, wait, mounted):
            os.close(descriptor)
    try:
        os.stat(point)  # waits for the server, and fails if that has given up
    except OSError:
        _libc.umount2(bytes(point), _DETACH)
        os.waitpid(child, 0)
        raise


def _serve(server: Path, image: int, offset: int, device: int, wait: int) -> None:
    try:
        os.setsid()
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        os.set_inheritable(image, True)  # it also carries the lock that keeps `prune` away
        os.set_inheritable(device, True)
        if os.read(wait, 1):
            where = (f"/proc/self/fd/{image}", f"/dev/fd/{device}")
            os.execve(server, [str(server), "-f", "-o", f"offset={offset}", *where], {})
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
