"""The one place that starts other programs and waits for them."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuimage.errors import Failure

Command = Sequence[str | Path]

_running: set["subprocess.Popen[str]"] = set()


class ProgramFailed(Failure):
    """A program ended with an error. Callers that know better read its output and say more."""

    def __init__(self, doing: str, output: str, returncode: int) -> None:
        tail = "\n".join(f"  {line}" for line in output.strip().splitlines()[-25:])
        super().__init__(f"{doing} failed" + (f":\n{tail}" if tail else f" (status {returncode})"))
        self.output = output
        self.returncode = returncode


def run(
    command: Command,
    doing: str,
    *,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    cwd: Path | None = None,
    timeout: float | None = None,
    show: bool = False,
) -> str:
    """Run a program to its end and return its stdout; with `show`, its output goes to stderr.

    `doing` completes the sentence "... failed".
    """
    try:
        child = subprocess.Popen(
            [os.fspath(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__ if show else subprocess.PIPE,
            stderr=None if show else subprocess.PIPE,
            env=env,
            cwd=cwd,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except OSError as error:
        raise Failure(f"{doing} failed: cannot run {command[0]}: {error.strerror}") from None
    _running.add(child)
    with child:
        try:
            out, err = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            raise Failure(f"{doing} did not finish within {timeout:.0f} s") from None
        finally:
            _running.discard(child)
            child.terminate()
    if child.returncode:
        raise ProgramFailed(doing, (out or "") + (err or ""), child.returncode)
    return out or ""


def stop_all() -> None:
    """End the programs that other threads are waiting for."""
    for child in list(_running):
        child.terminate()
