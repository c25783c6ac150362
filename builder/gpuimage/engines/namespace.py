"""namespace.py PROGRAM [ARGS]: run it in a user namespace that has all of this one's users.

Root in a container often lacks a capability, and Apptainer then refuses to run `%post`. In a new
user namespace root has them all. `unshare -r` would map root alone, which fails on any base that
has a file of another owner, and in most of apt's packages.
"""

import ctypes
import os
import sys
from pathlib import Path

_NEW_USER = 0x10000000
_LAST_REQUESTED = 37  # CAP_AUDIT_READ: Apptainer asks for every capability up to this one
_MOST_USERS = 2**31  # Apptainer takes a namespace with every possible user for the host


def wrapper() -> list[str]:
    """The words to put before `apptainer build`. Ordinary users and full root need none."""
    if os.getuid() != 0:
        return []
    lines = Path("/proc/self/status").read_text().splitlines()
    held = next(int(line.split()[1], 16) for line in lines if line.startswith("CapEff:"))
    wanted = (2 << _LAST_REQUESTED) - 1
    return [] if held & wanted == wanted else [sys.executable, "-I", __file__]


def main(command: list[str]) -> None:
    parent = Path(f"/proc/{os.getpid()}")
    wait, entered = os.pipe()
    if (child := os.fork()) == 0:  # only a process outside the namespace may map other users
        os.close(entered)
        if os.read(wait, 1):
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                rows = (f"{at} {at} {min(int(count), _MOST_USERS)}\n" for at, _, count in ranges)
                (parent / name).write_text("".join(rows))
        os._exit(0)
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_USER):
        sys.exit(f"cannot enter a user namespace: {os.strerror(ctypes.get_errno())}")
    os.write(entered, b"!")
    if os.waitpid(child, 0)[1]:
        sys.exit("cannot map users into a user namespace")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
