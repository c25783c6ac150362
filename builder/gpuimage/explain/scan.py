"""Find the signatures in a log of any size, whatever its bytes and the length of its lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpuimage.explain import signatures
from gpuimage.explain.sieve import Clue, Vocabulary
from gpuimage.explain.signatures import EVIDENCE, Phrase, Signature

BLOCK = 1 << 20
"""A good size for the blocks that `scan` is given."""

_MARGIN = 1024  # more than a phrase can span; as much of a line is read on each side of a match
_BEFORE, _QUOTED = 120, 320  # the bytes of a line that are quoted before a match, and in all
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,30}[mK]")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str
    line: int
    """Where it first shows, counted from 1 as `grep -n` does."""
    text: str
    cause: str
    fix: str


@dataclass(frozen=True)
class _Window:
    """A stretch of the log. Matches that begin outside `start:stop` belong to its neighbours."""

    text: bytes
    start: int
    stop: int
    first_line: int


def scan(blocks: Iterable[bytes]) -> list[Finding]:
    """One finding for each kind of failure that the log shows, in the log's order."""
    pending = [
        (signature, [(phrase, Clue.of(phrase)) for phrase in signature.phrases])
        for signature in signatures.known()
    ]
    found: dict[str, Finding] = {}
    for window in _windows(blocks):
        vocabulary, lowered = Vocabulary(window.text), b""
        for signature, clues in pending:
            if possible := [phrase for phrase, clue in clues if vocabulary.admits(clue)]:
                lowered = lowered or window.text.lower()
                places = (_first(phrase, signature, lowered, window) for phrase in possible)
                if (
                    place := min((at for at in places if at is not None), default=None)
                ) is not None:
                    found[signature.id] = _finding(signature, window, place)
        pending = [each for each in pending if each[0].id not in found]
    reported = (
        found[each.id]
        for each in signatures.known()
        if each.id in found and each.severity != EVIDENCE and not found.keys() & each.yields_to
    )
    return sorted(reported, key=lambda finding: finding.line)


def _windows(blocks: Iterable[bytes]) -> Iterator[_Window]:
    text, start, line = b"", 0, 1
    for block in blocks:
        text += block
        if b"\x1b" in text:
            text = text[:start] + _COLOUR.sub(b"", text[start:])
        if len(text) > 3 * _MARGIN:
            yield _Window(text, start, len(text) - _MARGIN, line)
            line += text.count(b"\n", 0, -2 * _MARGIN)
            text, start = text[-2 * _MARGIN :], _MARGIN
    yield _Window(text, start, len(text), line)


def _first(phrase: Phrase, signature: Signature, lowered: bytes, window: _Window) -> int | None:
    for match in phrase.pattern.finditer(lowered, window.start):
        if match.start() >= window.stop:
            break
        begin, end = _line_around(lowered, match.start(), _MARGIN, _MARGIN)
        if not any(each.pattern.search(lowered, begin, end) for each in signature.unless):
            return match.start()
    return None


def _line_around(text: bytes, place: int, before: int, after: int) -> tuple[int, int]:
    """The line's bounds, within reach. Progress bars end their lines with a carriage return."""
    begin, end = max(0, place - before), place + after
    for mark in (b"\n", b"\r"):
        begin = max(begin, text.rfind(mark, begin, place) + 1)
        end = at if (at := text.find(mark, place, end)) >= 0 else end
    return begin, end


def _finding(signature: Signature, window: _Window, place: int) -> Finding:
    begin, _ = _line_around(window.text, place, _BEFORE, 0)
    _, end = _line_around(window.text, place, 0, begin + _QUOTED - place)
    return Finding(
        id=signature.id,
        severity=signature.severity,
        line=window.first_line + window.text.count(b"\n", 0, place),
        text=window.text[begin:end].decode(errors="replace").strip(),
        cause=signature.cause,
        fix=signature.fix,
    )
