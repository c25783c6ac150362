"""Text as words of a bash script, so that it stays text."""

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path


def quote(text: str) -> str:
    """One word, on one line: sbatch rejects a carriage return, and JSON a stray byte."""
    if text.isprintable():
        return shlex.quote(text)
    plain = (
        chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}"
        for b in os.fsencode(text)
    )
    return f"$'{''.join(plain)}'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def own_command() -> list[str]:
    """How a script starts this very gpuimage."""
    if bundled := os.environ.get("GPUIMAGE_LAUNCHER"):
        return [bundled]
    started = Path(sys.argv[0]).absolute()
    return (
        [str(started)] if started.name == "gpuimage" else [sys.executable, "-P", "-m", "gpuimage"]
    )
