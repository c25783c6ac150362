"""Look closer at a log's end, if the scan found only a vague cause or none."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gpuimage.diagnose import details, messages, remedies, signatures
from gpuimage.diagnose.matching import Matches, index
from gpuimage.diagnose.sections import Line, Window
from gpuimage.diagnose.tracebacks import Traceback

# The errors of gcc, Clang, nvcc, gfortran and rustc. OpenCV words those at run time like gcc.
_DIAGNOSTIC = re.compile(
    rb"\.(?:cu|cuh|c|cc|cpp|cxx|h|hpp|inl)(?::\d+(?::\d+)?|\(\d+\)): error(?: #[\w-]+)?: (?!\(-)"
    rb"|error\[E\d{4}\]: "
)
_BELOW_CARET = re.compile(
    rb".*CompilationError: at \d.*\n(?:(?!.*\^\r?\n).*\n){1,40}(?:.*[]:])? *\^\r?\n(.*\w.*)"
)
_REPR = re.compile(rb"(\wError)\([\"']")
_BUILD_FAILED = {"extension-build-failed", "source-not-compiled"}
# One failure of these kinds prints several lines, and the first may tell the least.
_IN_PARTS = {"device-assert", "nccl-network", "request-refused", "checkpoint-mismatch"}
_IN_PARTS |= {"julia-kernel-not-compiled"}
_PARTS = 30  # the lines below the first that may belong to it
_LAST_LINES = 2
# The levels for errors of glog, TensorFlow and NCCL, whose lines need not say "error".
_LOGGED = re.compile(
    r"(?:^|[]:] )(?:[EF]\d{4} [\d:. ]+|[EF] )\S+:\d+\] |(?:NCCL|\.(?:cu|h):\d+) WARN "
)
# A log's last words may report a failure without the word "error". A count of failures does not.
_FAILS = re.compile(
    r"(?<!\d )\bfailed(?:: (?!\d+\b(?! ?[a-z]))| to | with |[.!]?$)"
    r"|\b(?:unable to|could not|cannot) \w|\bbut (?:got|found)\b",
    re.IGNORECASE,
)
_OUTLIVED = re.compile(r"warn|\b(?:info|debug|note|retry\w*|skip\w*|instead)\b|\bW ?\d*\b", re.I)
# How vLLM, SGLang and other servers of OpenAI's API answer a request that they refuse.
_ERROR_BODY = re.compile(
    rb'(?:"object": ?"error",|"error": ?\{)[^{}]{0,200}?"message": ?"((?:[^"\\\n]|\\.){1,2000})"'
    rb"[^{}]{0,300}\}[\s}]*"
)
_FATAL = re.compile(r"(?:^|[]:] )F\d{4} [\d:. ]+\S+:\d+\] ")
_OF_VERSIONS = {"package-version-mismatch", "package-import-failed", "package-crashed"}
# Several distributions share each of these directories.
_IMPORTED = re.compile(r"-packages/(?!google/|nvidia/|azure/)(\w+)/.* in <module>$")
_LACKING = re.compile(r"(?:AttributeError: module|cannot import name '\w+' from) '(\w+)")
_UNPACKS_EXTENSION = re.compile(r", \w+ = (?:\w+\.)*(?:\w+_cuda|\w+_gpu|_C)\.\w+\(")
# These close the log of a job, whether it failed or not.
_CLOSING = re.compile(rb"\s*$|wandb: (?!ERROR)|srun: |(real|user|sys)\s")
_TASK_FAILED = re.compile(rb"srun: error: [^\n]{1,200}: Exited with exit code")


def look(tail: Window, matches: Matches) -> None:
    fatal = {
        name: line
        for name, line in matches.first.items()
        if signatures.known()[name].severity == "fatal" and not matches.warned[name]
    }
    if fatal.keys() & _BUILD_FAILED:
        _note_compiler(tail, matches)
    if "kernel-compilation" in fatal:
        _note_kernel(tail, matches)
    if "framework-bug" in fatal:
        _note_failed_check(matches)
    for name in fatal.keys() & _OF_VERSIONS:
        _note_mixed_install(name, tail, matches)
    if "package-version-mismatch" in fatal.keys() & matches.first.keys():
        _note_own_call(tail, matches)
    for name in fatal.keys() & _IN_PARTS:
        _note_telling_line(name, tail, matches)
    is_minor = all(signatures.known()[name].is_survivable(at.text) for name, at in fatal.items())
    if is_minor and not (matches.last_error and matches.last_error.where):
        _note_error_body(tail, matches)
        _note_last_lines(tail, matches)
    _note_remedies(fatal, tail, matches)


def _note_remedies(fatal: dict[str, Line], tail: Window, matches: Matches) -> None:
    """The advice of a common kind suits many errors, and each one's message may be more precise."""
    for name, at in fatal.items():
        kind = signatures.known()[name]
        if (kind.ordinary or kind.broad) and (text := remedies.in_message(tail.from_line(at.line))):
            matches.remedies[at.line] = text


def _note_compiler(tail: Window, matches: Matches) -> None:
    """A compiler's first error tells why a build failed, and the rest often follow from it."""
    if match := _DIAGNOSTIC.search(tail.text):
        matches.first["source-not-compiled"] = tail.quote(match.end())


def _note_kernel(tail: Window, matches: Matches) -> None:
    """Triton quotes a kernel's source, and gives its reason below the caret that ends it."""
    first = matches.first["kernel-compilation"]
    rest = tail.from_line(first.line)
    if not (match := _BELOW_CARET.match(rest)):
        return
    line = replace(tail.quote(len(tail.text) - len(rest) + match.start(1)), where=first.where)
    kinds = index().kinds(_REPR.sub(rb"\1: ", match[1]))
    name = "package-version-mismatch" if "package-version-mismatch" in kinds else None
    if not any(at.line == line.line for at in matches.first.values()):
        matches.first.setdefault(name or "invalid-triton-kernel", line)
        del matches.first["kernel-compilation"]


def _note_failed_check(matches: Matches) -> None:
    """Compiled code checks its input in the same words as itself, and may add what is wrong."""
    line = matches.first["framework-bug"]
    found = messages.kind(line, b"")
    if found and not signatures.known()[found[0]].broad:
        matches.first.setdefault(found[0], line)


def _note_mixed_install(name: str, tail: Window, matches: Matches) -> None:
    """No caller is to blame if a package lacks its own name, or misreads its own extension."""
    error = matches.first[name]
    traceback = _traceback(error, tail)
    if not (traceback and traceback.is_in_package and traceback.raised_in):
        return
    package, lacking = _IMPORTED.search(traceback.raised_in[0]), _LACKING.search(error.text)
    lacks_own = package and lacking and package[1] == lacking[1]
    misreads = "values to unpack" in error.text and _UNPACKS_EXTENSION.search(traceback.source)
    if lacks_own or misreads:
        matches.first["mixed-install"] = matches.first.pop(name)


def _note_own_call(tail: Window, matches: Matches) -> None:
    """A function that the user's code calls by its bare name is as likely theirs as a package's."""
    name = "package-version-mismatch"
    error = matches.first[name]
    traceback, advice = _traceback(error, tail), details.fitting(name, error.text)
    function = advice[1].get("function") if advice else None
    if not (function and traceback and traceback.place) or traceback.depth:
        return
    if re.search(rf"(?<![\w.]){re.escape(function)}\(", traceback.source):
        matches.first["wrong-arguments"] = matches.first.pop(name)


def _traceback(error: Line, tail: Window) -> Traceback | None:
    rest = tail.from_line(error.line)
    return tail.traceback(len(tail.text) - len(rest)) if rest else None


def _note_telling_line(name: str, tail: Window, matches: Matches) -> None:
    """Quote the first line that has advice of its own, unless another finding comes before it."""
    first = matches.first[name]
    if first.line < tail.first_line or details.fitting(name, first.text):
        return
    others = {at.line for at in matches.first.values()}
    rest = tail.from_line(first.line + 1)
    offset = len(tail.text) - len(rest)
    for text in rest.split(b"\n", _PARTS)[:_PARTS]:
        line = tail.quote(offset)
        offset += len(text) + 1
        if line.line in others:
            return
        if name in index().kinds(line.text.encode()) and details.fitting(name, line.text):
            matches.first[name] = replace(line, where=first.where)
            return


def _note_error_body(tail: Window, matches: Matches) -> None:
    """If a log ends with a server's refusal, read its message as that of an exception."""
    *_, body = None, *_ERROR_BODY.finditer(tail.text)
    if not body or not all(map(_CLOSING.match, tail.text[body.end() :].splitlines())):
        return
    line = tail.quote(body.start(1))
    name = messages.as_exception(b"BadRequestError: " + body[1])
    matches.first.setdefault(name or "api-refused", line)
    matches.last_error = None


def _note_last_lines(tail: Window, matches: Matches) -> None:
    """A program may print why it stops without calling that an error."""
    has_failed = not matches.last_error and _TASK_FAILED.search(tail.text)
    for line in islice(_last_first(tail), _LAST_LINES):
        if any(each.line == line.line for each in matches.first.values()):
            return
        is_fatal = has_failed or _FATAL.search(line.text)
        named = messages.kind(line, b"") if is_fatal else None
        if name := messages.as_last_line(line) or (named and named[0]):
            matches.first.setdefault(name, line)
            matches.last_error = None
            return
        if not matches.last_error and _reports_failure(line.text):
            matches.last_error = line
        if matches.last_error and matches.last_error.line == line.line:
            return


def _reports_failure(text: str) -> bool:
    return bool(_LOGGED.search(text) or (_FAILS.search(text) and not _OUTLIVED.search(text)))


def _last_first(tail: Window) -> Iterator[Line]:
    offset = len(tail.text)
    for line in reversed(tail.text.splitlines(keepends=True)):
        offset -= len(line)
        if not _CLOSING.match(line):
            yield tail.quote(offset)
