"""Tell from what follows an error whether it ended the job."""

import re
from itertools import takewhile

from gpuimage.diagnose import exceptions
from gpuimage.diagnose.matching import OF_OTHER_TASKS, index
from gpuimage.diagnose.progress import WENT_ON, has_progress
from gpuimage.diagnose.sections import Window
from gpuimage.diagnose.tracebacks import REACH, Traceback

_BUFFER = 9000  # Python's 8 KiB, and the exception's own lines
_PEER_CLOSED = re.compile(
    rb"BrokenPipeError|ConnectionResetError|EOFError$|http\.client\.RemoteDisc"
)
_CANCELLED = re.compile(rb"\*\*\* JOB \d+ ON \S+ CANCELLED")
CLEAN_UP = 30  # the lines that may follow a traceback which the program printed before it ended
_EPILOGUE = 60  # the lines, other than indented ones, that a scheduler may add below an error
LAST_WORDS = 3  # the lines that may follow an error which a library logged before the job ended
# These say only that something failed: a launcher's report on a task, or a traceback's heading.
REPORT = re.compile(
    rb"(srun|slurmstepd): error|ChildFailedError|CalledProcessError|ProcessRaisedException|Aborted"
    rb"|failed \(exitcode|exits with return code|See root cause above|subprocess-exited-with-error"
    rb"|EngineDeadError|EngineGenerateError|WorkerProc initialization failed|died unexpectedly"
    rb"|Engine process failed to start|died, exit code|DUE TO TASK FAILURE|ProcessExitedException"
    rb"|failed to be inspected|stack trace above for the root cause|sigkill_handler"
    rb"|Traceback \(most recent|CondaEnvException: Pip failed|`conda run .* failed|Caught \w+ in "
    rb"|DatasetGenerationError|An error occurred while generating the dataset|make.*\*\*\* \["
    rb"|Worker failed with error|Error in model execution|Capture cuda graph failed|loop has died"
    rb"|Engine core initialization failed|CheckpointException ranks|TaskFailedException"
    rb"|CancelledError|ZMQError: Operation not supported|CellExecutionError|Error: Executor failed"
    rb"|see the errors? (messages? )?above|UserCodeException|ExceptionGroup: unhandled errors"
    rb"|^\S+\.py:\d+: \w+Error\s*$|^FAILED \S+::|ERROR: +Exception in ASGI"
    rb"|Failed building editable|failed to solve: process "
    rb"|Error: (Exception|Error) in [\w ]{0,30}([Tt]hread|worker|process)\.?\s*$"
)
# What stands below an error and belongs to it, even if a copy has lost its indentation: the stack
# traces of TensorFlow, Julia and C++, and what AMReX prints while it writes one.
_STACK = re.compile(
    rb"\s|$|\[\d+\] |@ |File \"|(\[\w+\]: ?)?frame #\d|.*wandb:"
    rb"|addr2line: |SIGABRT$|See Backtrace\."
)


def ended_job(traceback: Traceback | None, below: bytes, tail: Window) -> bool:
    if traceback and (traceback.is_ignored or is_cancelled_later(traceback, below)):
        return False
    if REPORT.search(below, 0, REACH):
        return True
    if traceback and traceback.is_caught and not traceback.place:
        # A library logged it. That is the end only of a job which did no work, and then stopped.
        return len(output(below)) <= LAST_WORDS and not has_progress(tail.text)
    return len(output(below)) <= (_EPILOGUE if traceback else WENT_ON) and not has_progress(below)


def output(below: bytes) -> list[bytes]:
    """Return what the job printed after an error. In a pasted log, Markdown's fence ends that."""
    lines = takewhile(lambda each: not each.startswith(b"```"), below.splitlines())
    return [each for each in lines if not _STACK.match(each)]


def is_cancelled_later(traceback: Traceback, below: bytes) -> bool:
    """Return whether a library logged it, in a job that lived until Slurm stopped it."""
    return traceback.is_caught and not traceback.place and bool(_CANCELLED.search(below))


def goes_on(text: bytes) -> bool:
    """Return whether a program that printed a traceback did more than to clean up and exit."""
    lines = [each for each in text.splitlines()[1:] if each.strip() and b"wandb:" not in each]
    if any(map(REPORT.search, lines[:CLEAN_UP])):
        return False
    return len(lines) > CLEAN_UP or has_progress(text)


def is_consequence(exception: bytes) -> bool:
    if _PEER_CLOSED.match(exception):
        return True
    return bool(REPORT.search(exception) or index().kinds(exception) & OF_OTHER_TASKS)


def without_late_output(text: bytes) -> bytes:
    """Cut off what follows a script's last exception, if that may be its own buffered output."""
    raised = exceptions.last_raised(text, is_consequence)
    if not (raised and raised.traceback.script) or len(text) - raised.offset > _BUFFER:
        return text
    return text[: raised.offset] if has_progress(text[: raised.offset]) else text
