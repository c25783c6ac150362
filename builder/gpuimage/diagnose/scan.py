"""Find the signatures in a log of any size, whatever its bytes and the length of its lines."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from gpuimage.diagnose import (
    aftermath,
    ending,
    inference,
    last_error,
    predecessors,
    repairs,
    runs,
    signatures,
    stops,
)
from gpuimage.diagnose.matching import ERROR_WORDS, Matches, counts, index
from gpuimage.diagnose.progress import progress, went_on
from gpuimage.diagnose.sections import MARGIN, Window, windows
from gpuimage.diagnose.signatures import Phrase, Signature
from gpuimage.diagnose.tracebacks import REACH

_TAIL = 1 << 19  # the bytes at the end of a log in which progress is looked for
# What a program adds to an error that it has caught.
_GOES_ON = re.compile(
    rb"[.,;!-] (?:falling back|retrying|skipping|ignoring|ignored|continuing|proceeding|accepting"
    rb"|(?:starting|training) from scratch|(?:using|will use) [^.]{1,60} instead)\b"
    rb"|failed to import triton kernels|could not load the custom kernel"
)
# R prints a warning below a heading. With "In addition:" before that, it belongs to an error.
_WARNING_OF_R = re.compile(
    rb"^(?:Warning messages?:\r?\n(?:.*\n(?:(?:  |\d+: ).*\n)*(?:  |\d+: )|(?!Error))"
    rb"|Warning in .* :\r?\n  ).*\Z",
    re.MULTILINE,
)


def scan(blocks: Iterable[bytes]) -> Matches:
    """Return where each signature first matches, and the last error that none does."""
    sections = windows(blocks)
    first = next(sections)
    matches = _read(chain([first], sections))
    tail = matches.tail
    if not _is_precise(matches):
        matches = _repaired(matches)
        tail = matches.tail
    if (offset := next(progress(tail.text), None)) is not None:
        matches.last_progress = tail.quote(offset).line
    last_run, failed_run = runs.starts(first.text[: runs.HEAD], tail.text)
    matches.last_run = tail.quote(last_run).line if last_run else 0
    outlived = went_on(tail.text if last_run else aftermath.without_late_output(tail.text))
    matches.last_outlived = tail.quote(outlived).line if outlived else 0
    run = _from(failed_run, tail) if failed_run > (outlived or 0) else None
    if run and runs.failed_by_itself(run, tail.text, failed_run):
        matches.ending = run
    elif outlived is not None:
        matches.ending = _from(outlived, tail)
    return matches


def _is_precise(matches: Matches) -> bool:
    vague = {name for name in matches.first if signatures.known()[name].broad}
    return matches.has_cause(besides=vague | matches.inferred.keys()) and not matches.is_doubtful


def _repaired(matches: Matches) -> Matches:
    """Take another reading of the log's tail only if it shows more than the log as it is."""
    tail = matches.tail
    earlier = {name: at for name, at in matches.first.items() if at.line < tail.first_line}
    for text in repairs.readings(tail.text):
        other = _from(0, replace(tail, text=text))
        for name in earlier.keys() - other.first.keys():
            other.first[name] = earlier[name]
            other.warned += Counter({name: matches.warned[name]})
        if _is_precise(other):
            return other
        if other.has_cause() and not matches.has_cause():
            matches = other
    return matches


def _from(offset: int, tail: Window) -> Matches:
    rest = repairs.untangled(tail.text[offset:])
    return _read([Window(rest, 0, len(rest), tail.quote(offset).line)])


def _read(sections: Iterable[Window]) -> Matches:
    matches = _search(sections)
    predecessors.look(matches, lambda above: _search([above]))
    return matches


def _search(sections: Iterable[Window]) -> Matches:
    phrases, matches = index(), Matches()
    pending, tail = list(phrases.owners), bytearray()
    for section in sections:
        window = replace(section, earlier=bytes(tail[-REACH:]))
        tail += memoryview(window.text)[window.start : window.stop]
        del tail[:-_TAIL]
        errors = []
        for hit, offset in phrases.hits(window.text):
            if not window.start <= offset < window.stop:
                continue
            if hit < len(ERROR_WORDS):
                errors.append(offset)
            if not pending[hit]:
                continue
            line = window.around(offset).lower()
            for signature, phrase in pending[hit]:
                if not matches.is_settled(signature) and counts(signature, phrase, line):
                    _note(signature, _is_outlived(signature, phrase, line), window, offset, matches)
            pending[hit] = [each for each in pending[hit] if not matches.is_settled(each[0])]
        last_error.find(window, errors, matches)
    first_line = window.first_line + window.text.count(b"\n") - tail.count(b"\n")
    end = Window(bytes(tail), 0, len(tail), first_line)
    matches.tail = end
    matches.lines = first_line + tail.count(b"\n")
    ending.look(end, matches)
    stops.look(end, matches)
    inference.look(end, matches)
    return matches


def _note(kind: Signature, is_outlived: bool, window: Window, at: int, matches: Matches) -> None:
    traceback = None if is_outlived or not kind.is_fatal else window.traceback(at)
    if kind.is_fatal and not (traceback or kind.mismatch or kind.external):
        is_outlived = is_outlived or _says_it_goes_on(window.around(at).lower())
        is_outlived = is_outlived or _is_warning_of_r(window, at)
    if is_outlived or (traceback and traceback.is_ignored):
        if kind.id not in matches.first:
            matches.first[kind.id] = window.quote(at)
        matches.warned[kind.id] += 1
    else:
        place = traceback.place if traceback else None
        matches.first[kind.id] = replace(window.quote(at), where=place)
        del matches.warned[kind.id]
        if traceback and not traceback.is_caught:
            matches.uncaught.add(kind.id)
        if traceback and traceback.script:
            matches.scripts[kind.id] = traceback.script


def _says_it_goes_on(line: bytes) -> bool:
    return bool(_GOES_ON.search(line)) and b"cpu" not in line


def _is_warning_of_r(window: Window, at: int) -> bool:
    """`require` only warns of a missing package, but the script may then fail for lack of it."""
    end = at + len(window.around(at, before=0))
    is_warning = _WARNING_OF_R.search(window.text, max(0, at - MARGIN), end)
    return bool(is_warning) and b"could not find function" not in window.text[end : end + MARGIN]


def _is_outlived(signature: Signature, phrase: Phrase, line: bytes) -> bool:
    """A warning that the build does not suit the card or the driver foretells the failure."""
    if not signature.is_fatal:
        return False
    goes_on_cpu = b"cuda initialization: " in line
    return goes_on_cpu or (not signature.mismatch and phrase.is_warned_of(line))
