"""Name the reason in a log's very last lines, if nothing above them shows why the job ended."""

import re

from gpuimage.diagnose import caught, last_lines, messages, tone
from gpuimage.diagnose.matching import Matches
from gpuimage.diagnose.sections import Line, Window

_FATAL = re.compile(r"(?:^|[]:] )F\d{4} [\d:. ]+\S+:\d+\] ")
_TASK_FAILED = re.compile(rb"srun: error: [^\n]{1,200}: Exited with exit code")


def look(tail: Window, matches: Matches) -> None:
    """Name the reason that a program printed as it stopped, even if not as an error."""
    has_failed = not matches.last_error and _TASK_FAILED.search(tail.text)
    for line in last_lines.closing(tail):
        if any(each.line == line.line for each in matches.first.values()):
            return
        if (traceback := tail.traceback_of(line)) and traceback.is_ignored:
            return
        is_fatal = has_failed or _FATAL.search(line.text)
        named = messages.kind(line, b"") if is_fatal else None
        name = messages.as_last_line(line) or (named and named[0]) or _as_caught(line, tail)
        is_error = tone.has_level(line.text)
        if not name and (is_error or _stands_alone(line, tail)):
            name = messages.as_message(line)
            matches.is_doubtful = bool(name and not is_error)
        if name:
            matches.first.setdefault(name, line)
            matches.last_error = None
            return
        if not matches.last_error and tone.reports_failure(line.text):
            matches.last_error = line
        if matches.last_error and matches.last_error.line == line.line:
            return


def _as_caught(line: Line, tail: Window) -> str | None:
    is_last = next(last_lines.closing(tail)) == line
    return caught.kind(line.text) if is_last and not tone.is_remark(line.text) else None


def _stands_alone(line: Line, tail: Window) -> bool:
    is_alone = tail.first_line == 1 and tail.text.strip().count(b"\n") < last_lines.COUNT
    return is_alone and not tone.is_remark(line.text)
