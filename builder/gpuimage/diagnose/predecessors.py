"""Look above the last traceback for an earlier failure from which it follows."""

import re
from collections.abc import Callable
from dataclasses import replace

from gpuimage.diagnose import aftermath, caught, exceptions, last_lines, signatures, tone
from gpuimage.diagnose.matching import Matches
from gpuimage.diagnose.progress import has_progress
from gpuimage.diagnose.sections import Window

# Code fails in these ways if it goes on without what it could not load.
_OF_NOTHING = {"empty-tensor", "empty-dataset", "division-by-zero", "missing-item"}
_OF_NOTHING |= {"none-value", "undefined-name"}
# What stands before the heading of a thread's traceback, and of a data loader's worker's.
_OF_WORKER = re.compile(rb"(?:Exception in thread .*\n|Original )\Z")
_PREAMBLE = 300


def look(matches: Matches, search: Callable[[Window], Matches]) -> None:
    """Add the earlier failure. `search` reads the part of the log that ends with it."""
    tail, known = matches.tail, signatures.known()
    errors = {name: at for name, at in matches.first.items() if not matches.is_minor(name)}
    if not errors:
        return
    name = min(errors, key=lambda each: errors[each].line)
    traceback = tail.traceback_of(errors[name])
    if not traceback or traceback.is_chained:
        return
    above = _above_traceback(tail, tail.offset(errors[name]))
    if name in _OF_NOTHING:
        _note_caught(name, above, matches)
    elif known[name].downstream and _ended_step(above, traceback.script):
        _note_step(search(above), matches)


def _above_traceback(tail: Window, offset: int) -> Window:
    start = max(0, tail.text.rfind(b"Traceback (", 0, offset))
    text = tail.text[: tail.text.rfind(b"\n", 0, start) + 1]
    return replace(tail, text=text, stop=len(text))


def _note_caught(consequence: str, above: Window, matches: Matches) -> None:
    line = next(last_lines.closing(above), None)
    if line and not tone.is_remark(line.text) and (name := caught.kind(line.text)):
        del matches.first[consequence]
        matches.conclude(name, line)
        del matches.warned[name]


def _ended_step(above: Window, script: str | None) -> bool:
    """Return whether an exception ended another script or a worker, and no work followed."""
    raised = exceptions.last_raised(above.text, aftermath.is_consequence)
    if not raised or has_progress(above.text[raised.offset :]):
        return False
    heading = max(0, above.text.rfind(b"Traceback (", 0, raised.offset))
    is_of_worker = _OF_WORKER.search(above.text, max(0, heading - _PREAMBLE), heading)
    has_died = not raised.traceback.is_caught or (raised.traceback.place and is_of_worker)
    return bool(has_died) and raised.traceback.script != script


def _note_step(step: Matches, matches: Matches) -> None:
    """Prefer the step's own reading of a line, which could examine its traceback."""
    found = {name: at for name, at in step.first.items() if step.is_error(name)}
    lines = {at.line for at in found.values()}
    matches.first = {name: at for name, at in matches.first.items() if at.line not in lines} | found
    for name in found:
        del matches.warned[name]
    if matches.last_error and matches.last_error.line in lines:
        matches.last_error = None
