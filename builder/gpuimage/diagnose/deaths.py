"""Find the end of a process in a log's last lines, where a level or a wrapper's words hide it."""

import re
from itertools import islice

from gpuimage.diagnose import exits, messages, signatures
from gpuimage.diagnose.matching import Matches
from gpuimage.diagnose.progress import progress
from gpuimage.diagnose.sections import Window

_LAST_WORDS = 3
_SKIPPED = re.compile(rb"\s|$|frame #\d|wandb: ")
# The shell writes onto the end of a line that the program had not finished.
_OF_SHELL = re.compile(
    r"(?:Segmentation fault|Bus error|Illegal instruction|Floating point exception)"
    r" +\(core dumped\)$|(?:^|(?<=[a-z\d.%]))(?:Killed|Segmentation fault)$"
)
# Another thread's record may cut into C++'s last words. TensorFlow logs a failed operation as a
# warning, and a failed thread as information.
_FAILURE = re.compile(
    r"terminate called .*?\[(?:warning|info|debug)\] (?P<cut>.+)"
    r"|(?:OP_REQUIRES failed at \S+ :|BaseCollectiveExecutor::StartAbort) (?P<status>.+)"
    r"|Error reported to Coordinator: (?:<class '(?:\w+\.)*(?P<type>\w+)'>, )?(?P<message>.+)"
)
_STATUS = re.compile(r"([A-Za-z]+(?:[ _][A-Za-z]+)?): ")
# An input pipeline ends with these, and TensorFlow tries another algorithm after the last.
_ORDINARY = re.compile(r"(?i)out.?of.?range(?:error)?(?::|'>)|cancelled|end of sequence|autotun")


def look(tail: Window, matches: Matches) -> None:
    """No progress may follow the line: a job can outlive one of its processes or operations."""
    lines = tail.last_first(_SKIPPED, start=next(progress(tail.text), 0))
    for distance, line in enumerate(islice(lines, _LAST_WORDS)):
        name = _of_shell(line.text, distance, matches) or _of_failure(line.text, distance)
        if name and signatures.known()[name].is_fatal:
            matches.conclude(name, line)
            del matches.warned[name]
            return


def _of_shell(text: str, distance: int, matches: Matches) -> str | None:
    """An error of no known kind may follow it, as a wrapper's does, but nothing else."""
    match, error = _OF_SHELL.search(text), matches.last_error
    if not match or (distance and not error):
        return None
    return exits.of_word(match[0])


def _of_failure(text: str, distance: int) -> str | None:
    match = _FAILURE.search(text)
    if not match or _ORDINARY.search(text) or (distance and not match["cut"]):
        return None
    message = match["cut"] or match["status"] or match["message"]
    types = filter(None, (match["type"] or "RuntimeError", _exception_for(match["status"] or "")))
    kinds = (messages.as_exception(f"{each}: {message}".encode()) for each in types)
    return min(filter(None, kinds), key=lambda name: signatures.known()[name].broad, default=None)


def _exception_for(status: str) -> str | None:
    """TensorFlow raises `Not found: ` and `NOT_FOUND: ` as a `NotFoundError`."""
    code = _STATUS.match(status)
    return re.sub("[ _]", "", code[1].title()) + "Error" if code else None
