"""Run other programs and wait for them."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuimage.host.errors import Error

Argv = Sequence[str | Path]

_running: set["subprocess.Popen[str]"] = set()


class ProgramFailed(Error):
    """A program exited with an error. A caller can parse `output` for a better message."""

    def __init__(self, doing: str, output: str, returncode: int) -> None:
        plain = re.sub(r"\x1b\[[0-9;]*m", "", output)  # Apptainer colours even a pipe
        tail = "\n".join(f"  {line}" for line in plain.strip().splitlines()[-25:])
        super().__init__(f"{doing} failed" + (f":\n{tail}" if tail else f" (status {returncode})"))
        self.output = output
        self.returncode = returncode


def run(
    command: Argv,
    doing: str,
    *,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    cwd: Path | None = None,
    timeout: float | None = None,
) -> str:
    """Run a program and return its stdout, or raise `ProgramFailed`.

    `doing` completes the sentence "... failed".
    """
    try:
        child = subprocess.Popen(
            [os.fspath(argument) for argument in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except OSError as error:
        raise Error(f"{doing} failed: cannot run {command[0]}: {error.strerror}") from None
    _running.add(child)
    with child:
        try:
            out, err = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            raise Error(f"{doing} did not finish within {timeout:.0f} s") from None
        finally:
            _running.discard(child)
            child.terminate()
    if child.returncode:
        raise ProgramFailed(doing, out + err, child.returncode)
    return out


def stop_all() -> None:
    """Terminate the programs that other threads are waiting for."""
    for child in list(_running):
        child.terminate()
