"""Read what a program printed last, above a launcher's report that it gave up."""

import re
from dataclasses import replace
from itertools import islice

from gpuimage.diagnose import caught, families, last_lines, messages, tone
from gpuimage.diagnose.matching import Matches
from gpuimage.diagnose.progress import progress
from gpuimage.diagnose.sections import Line, Window

_ABORT = re.compile(rb"MPI_ABORT was invoked on rank|application called MPI_Abort\(")
# The first lines of the reports of torchrun, DeepSpeed and Open MPI.
_REPORT = re.compile(
    _ABORT.pattern + rb"|Sending process \d+ closing signal|failed \(exitcode: \d"
    rb"|sigkill_handler\] Killing subprocess|Primary job +terminated normally"
    rb"|(?:mpirun|mpiexec|prterun) detected that one or more processes exited"
)
_SKIPPED = re.compile(
    last_lines.CLOSING.pattern + rb"|[\s*=-]*$|.*destroy_process_group\(\) was not called"
)
_LATE = 2  # the lines of progress that other ranks may print below the report


def look(tail: Window, matches: Matches) -> None:
    if not all(map(matches.is_minor, matches.first.keys() - {"cause-elsewhere"})):
        return
    start = next(islice(progress(tail.text), _LATE, None), 0)
    if not (report := _REPORT.search(tail.text, start)):
        return
    above = replace(tail, text=tail.text[: tail.text.rfind(b"\n", 0, report.start()) + 1])
    if note_reason(above, matches, last_lines.COUNT):
        return
    if abort := _ABORT.search(tail.text, start):
        matches.first["cause-elsewhere"] = tail.quote(abort.start())


def note_reason(output: Window, matches: Matches, count: int, start: int = 0) -> bool:
    """Look for the reason in the last `count` lines of a program that is known to have failed."""
    for line in islice(output.last_first(_SKIPPED, start), count):
        if not output.traceback_of(line) and (name := _reason(line, matches.last_error)):
            matches.first.pop("cause-elsewhere", None)
            matches.conclude(name, line)
            del matches.warned[name]
            return True
    return False


def _reason(line: Line, last_error: Line | None) -> str | None:
    """Return the kind of a line that is known to precede a failure, unless it is only a remark."""
    if tone.is_remark(line.text):
        return None
    name = (
        messages.as_last_line(line)
        or caught.kind(line.text)
        or messages.as_exception(f"RuntimeError: {line.text}".encode())
    )
    is_last_error = last_error and last_error.line == line.line
    is_error = is_last_error or tone.reports_failure(line.text) or families.of(line.text)
    return name or ("stopped-itself" if is_error else None)
