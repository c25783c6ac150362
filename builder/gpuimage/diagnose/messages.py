"""Name the error that ended a job from its message, with wordings that the scan cannot use."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import attrgetter, itemgetter

from gpuimage.diagnose import signatures
from gpuimage.diagnose.matching import index
from gpuimage.diagnose.sections import QUOTED, Line
from gpuimage.diagnose.signatures import Phrase, Signature
from gpuimage.diagnose.tracebacks import REACH

_METRIC = re.compile(rb"error: -?\d+\.\d")
_INTRODUCES = re.compile(
    r":$|validation errors? for \w+$|root error\(s\) found|encountered when calling "
    r"|[')] panicked at "
)
_CONTINUED = 3  # the lines below an error's own that are read as its message
_NODE = b"[[{{node "  # TensorFlow puts this below the message, and a stack above it
# Hydra prints no traceback for an object that it could not build, only the exception's repr.
_HYDRA = re.compile(rb"Error in call to target '[^\n]{1,300}':\r?\n(\w+)\([\"']?([^\n]{0,1000})")


def kind(error: Line, below: bytes) -> tuple[str, Line] | None:
    """Return the id of the error's kind, and the line of its message that shows it."""
    own = _common(error.text.encode())
    for line in _continuation(error, below):
        text = f"{error.text.partition(': ')[0].rstrip(':')}: {line.text}".encode()
        if (name := as_exception(text)) and name != own:
            return name, line
    return (own, error) if own else None


def as_exception(text: bytes) -> str | None:
    """Return the most precise kind of a message that was put into an exception's form."""
    return min(filter(_is_fatal, index().kinds(text)), key=_breadth, default=_common(text))


def as_last_line(line: Line) -> str | None:
    """Return the kind that a line shows if the log ends with it."""
    return _common(f"^{line.text}$".encode(), attrgetter("last_lines"))


def _is_fatal(name: str) -> bool:
    return signatures.known()[name].severity == "fatal"


def _breadth(name: str) -> tuple[bool, bool, str]:
    return signatures.known()[name].broad, signatures.known()[name].symptom, name


def _continuation(error: Line, below: bytes) -> Iterator[Line]:
    """Yield the lines that hold the message, if the error's own line only introduces it."""
    if not _INTRODUCES.search(error.text):
        return
    lines = [each for each in enumerate(below[:REACH].split(b"\n"), 1) if each[1].strip()]
    nodes = [n for n, (_, text) in enumerate(lines) if n and _NODE in text]
    for distance, text in [lines[nodes[0] - 1]] if nodes else lines[:_CONTINUED]:
        quoted = text.strip()[:QUOTED].decode(errors="replace")
        yield replace(error, line=error.line + distance, text=quoted)


def _common(
    line: bytes, phrases: Callable[[Signature], Iterable[Phrase]] = attrgetter("last_errors")
) -> str | None:
    """Return the kind that has the longest of these phrases in the line, broad ones last."""
    text = line.lower()
    if _METRIC.search(text):
        return None
    fitting = [
        ((not each.broad, sum(map(len, phrase.parts))), each.id)
        for each in signatures.known().values()
        for phrase in phrases(each)
        if phrase.is_in(text) and not phrase.is_warned_of(text)
        if not any(other.is_in(text) for other in each.unless)
    ]
    return max(fitting, key=itemgetter(0))[1] if fitting else None


def from_hydra(text: bytes) -> tuple[int, bytes] | None:
    """Return the offset of the last exception that Hydra reports, and it as Python prints one."""
    start = text.rfind(b"Error in call to target '")
    match = _HYDRA.match(text, start) if start >= 0 else None
    return (match.start(1), match[1] + b": " + match[2]) if match else None
