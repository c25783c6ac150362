"""Look closer at the lines around an error, if the scan found only a vague cause or none."""

import re
from dataclasses import replace
from operator import attrgetter

from gpuimage.diagnose import (
    deaths,
    details,
    exit_reports,
    julia,
    last_words,
    launchers,
    messages,
    nextflow,
    refused_requests,
    signatures,
    snakemake,
    waiting,
)
from gpuimage.diagnose.context import Context
from gpuimage.diagnose.matching import Matches, index
from gpuimage.diagnose.sections import Window
from gpuimage.diagnose.tracebacks import REACH

# The errors of gcc, Clang, nvcc, MSVC, gfortran and rustc. OpenCV words those at run time like gcc.
_DIAGNOSTIC = re.compile(
    rb"\.(?:cu|cuh|c|cc|cpp|cxx|h|hpp|inl)(?::\d+(?::\d+)?|\(\d+\)): error(?: #[\w-]+)?: (?!\(-)"
    rb"|error\[E\d{4}\]: |\(\d+(?:,\d+)?\): error C\d{4}: "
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
_GENERAL = {"framework-bug", "unsupported-setting"}
_OF_VERSIONS = {"package-version-mismatch", "package-import-failed", "package-crashed"}
# Several distributions share each of these directories.
_IMPORTED = re.compile(r"-packages/(?!google/|nvidia/|azure/)(\w+)/.* in <module>$")
_LACKING = re.compile(r"(?:AttributeError: module|cannot import name '\w+' from) '(\w+)")
_UNPACKS_EXTENSION = re.compile(r", \w+ = (?:\w+\.)*(?:\w+_cuda|\w+_gpu|_C)\.\w+\(")
_LAST_OF_NCCL = re.compile(rb"Last error:[ \r]*\n(?:\[\w+\]: ?)*(\w.{0,500})")
# Programs define their own models and data sets, and seldom their trainers or configurations.
_OWN_CLASS = re.compile(r"^(\w*(?:Model|Net|Network|Dataset|coder|Block|[a-z]_)\w*)\.__init__$")
_ATTRIBUTE = re.compile(r"has no attribute '(\w+)'")
_LAST_OUTPUT = 5  # the lines in which a failed command gives its reason
# TensorFlow blames the checkpoint for any error while it restores one. These do show a mismatch.
_OF_CHECKPOINTS = {"checkpoint-mismatch", "shape-mismatch", "wrong-dtype", "missing-key"}
_ORIGINAL = re.compile(
    rb".*Restoring from checkpoint failed.*Original error:\s*(?:\d+ root .*\s+)?(.+)"
)
_OWN_ERROR = re.compile(rb"\[1\] error\(")


def look(tail: Window, matches: Matches) -> None:
    fatal = {
        name: line
        for name, line in matches.first.items()
        if signatures.known()[name].is_fatal and not matches.warned[name]
    }
    if fatal.keys() & _BUILD_FAILED:
        _note_compiler(tail, matches)
    if "kernel-compilation" in fatal:
        _note_kernel(tail, matches)
    for name in fatal.keys() & _GENERAL:
        _note_own_kind(name, matches)
    for name in fatal.keys() & _OF_VERSIONS:
        _note_mixed_install(name, tail, matches)
    if "package-version-mismatch" in fatal.keys() & matches.first.keys():
        _note_own_call(tail, matches)
    if "missing-attribute" in fatal:
        _note_line_of_package(tail, matches)
    if fatal.keys() == {"image-build-failed"}:
        _note_failed_command(tail, matches)
    if "nccl-failed" in fatal:
        _note_reason_of_nccl(tail, matches)
    if "checkpoint-mismatch" in fatal:
        _note_original_error(tail, matches)
    for name in fatal.keys() & matches.first.keys() & _IN_PARTS:
        _note_telling_line(name, tail, matches)
    is_minor = all(signatures.known()[name].is_survivable(at.text) for name, at in fatal.items())
    if is_minor and not (matches.last_error and matches.last_error.where):
        deaths.look(tail, matches)
        if not any(map(matches.is_error, matches.first.keys() - fatal.keys())):
            refused_requests.look(tail, matches)
            last_words.look(tail, matches)
            exit_reports.look(tail, matches)
            snakemake.look(tail, matches)
            nextflow.look(tail, matches)
    launchers.look(tail, matches)
    waiting.look(tail, matches)
    if b"Stacktrace:" in tail.text:
        _note_julia(tail, matches)
    for name in sorted(matches.first.keys() - matches.warned.keys()):
        if other := details.meaning(name, Context.of(matches.first[name], tail)):
            matches.rename(name, other)


def _note_compiler(tail: Window, matches: Matches) -> None:
    """A compiler's first error tells why a build failed, and the rest often follow from it."""
    if match := _DIAGNOSTIC.search(tail.text):
        matches.first["source-not-compiled"] = tail.quote(match.end())


def _note_kernel(tail: Window, matches: Matches) -> None:
    """Triton quotes a kernel's source, and gives its reason below the caret that ends it."""
    first = matches.first["kernel-compilation"]
    if not (match := _BELOW_CARET.match(tail.text, tail.offset(first))):
        return
    line = replace(tail.quote(match.start(1)), where=first.where)
    kinds = index().kinds(_REPR.sub(rb"\1: ", match[1]))
    name = "package-version-mismatch" if "package-version-mismatch" in kinds else None
    if not any(at.line == line.line for at in matches.first.values()):
        matches.first.setdefault(name or "invalid-triton-kernel", line)
        del matches.first["kernel-compilation"]


def _note_reason_of_nccl(tail: Window, matches: Matches) -> None:
    """PyTorch repeats NCCL's last warning below its own error, without NCCL's prefix."""
    first = matches.first["nccl-failed"]
    if match := _LAST_OF_NCCL.search(tail.text, tail.offset(first)):
        line = replace(tail.quote(match.start(1)), where=first.where)
        for name in sorted(index().kinds(b"NCCL WARN " + match[1])):
            matches.first.setdefault(name, line)


def _note_original_error(tail: Window, matches: Matches) -> None:
    """The error that TensorFlow quotes may have nothing to do with the checkpoint's content."""
    first = matches.first["checkpoint-mismatch"]
    start = tail.offset(first)
    if not (match := _ORIGINAL.match(tail.text, start, start + REACH)):
        return
    name = messages.as_exception(b"OpError: " + match[1])
    if name and name not in _OF_CHECKPOINTS and not signatures.known()[name].broad:
        matches.first.setdefault(name, replace(tail.quote(match.start(1)), where=first.where))
        del matches.first["checkpoint-mismatch"]


def _note_julia(tail: Window, matches: Matches) -> None:
    """Julia prints a stack trace for an error that nothing caught, and it shows whose that is."""
    for name, at in list(matches.first.items()):
        if stack := julia.stack(tail.from_line(at)):
            matches.first[name] = replace(at, where=stack.place)
            if name == "missing-key" and stack.is_own_lookup:
                matches.rename(name, "package-crashed")
    last = matches.last_error
    if not (last and (stack := julia.stack(tail.from_line(last)))):
        return
    matches.last_error = last = replace(last, where=stack.place)
    if matches.has_fatal:
        return
    texts = (f"{frame}: {last.text}" for frame in stack.frames)
    kinds = (signatures.best(text, attrgetter("raised_in")) for text in texts)
    if kind := next(filter(None, kinds), None):
        name = kind.id
    elif stack.package and "AssertionError: " in last.text:
        name = "package-check-failed"
    elif stack.package and signatures.best(f"raise {last.text}", attrgetter("refusals")):
        name = "package-refused"
    elif stack.place and not stack.package and _OWN_ERROR.search(tail.below(last), 0, REACH):
        name = "own-check-failed"
    else:
        return
    matches.conclude(name, last)


def _note_own_kind(name: str, matches: Matches) -> None:
    """A failed check or an "unsupported" may go on to say what is wrong, in words that are rare."""
    line = matches.first[name]
    found = messages.kind(line, b"")
    if found and not signatures.known()[found[0]].broad:
        matches.first.setdefault(found[0], line)


def _note_mixed_install(name: str, tail: Window, matches: Matches) -> None:
    """No caller is to blame if a package lacks its own name, or misreads its own extension."""
    error = matches.first[name]
    traceback = tail.traceback_of(error)
    if not (traceback and traceback.is_in_package and traceback.raised_in):
        return
    package, lacking = _IMPORTED.search(traceback.raised_in[0]), _LACKING.search(error.text)
    lacks_own = package and lacking and package[1] == lacking[1]
    misreads = "values to unpack" in error.text and _UNPACKS_EXTENSION.search(traceback.source)
    if lacks_own or misreads:
        matches.rename(name, "mixed-install")


def _note_line_of_package(tail: Window, matches: Matches) -> None:
    """However near the user's call it is, a package's line that names the attribute used it."""
    error = matches.first["missing-attribute"]
    traceback, lacking = tail.traceback_of(error), _ATTRIBUTE.search(error.text)
    if not (traceback and traceback.is_in_package and lacking):
        return
    if re.search(rf"\.{lacking[1]}\b", traceback.source):
        matches.rename("missing-attribute", "package-attribute")


def _note_failed_command(tail: Window, matches: Matches) -> None:
    """The last command that an image's build echoed is the one that failed, and says why."""
    end = tail.offset(matches.first["image-build-failed"])
    _, echo, command = (b"\n" + tail.text[:end]).rpartition(b"\n+ ")
    output = command.splitlines(keepends=True)[1:] if echo else []
    for text in reversed(output[-_LAST_OUTPUT:]):
        end -= len(text)
        name = messages.as_exception(text.strip())
        if name and not signatures.known()[name].broad and name not in matches.first:
            matches.first[name] = tail.quote(end)
            return


def _note_own_call(tail: Window, matches: Matches) -> None:
    """A function that the user's code calls by its bare name is as likely theirs as a package's."""
    name = "package-version-mismatch"
    error = matches.first[name]
    traceback, advice = tail.traceback_of(error), details.fitting(name, Context(error.text))
    function = advice[1].get("function") if advice else None
    if not (function and traceback and traceback.place) or traceback.depth:
        return
    function = _OWN_CLASS.sub(r"\1", function)
    if re.search(rf"(?<![\w.]){re.escape(function)}\(", traceback.source):
        matches.rename(name, "wrong-arguments")


def _note_telling_line(name: str, tail: Window, matches: Matches) -> None:
    """Quote the first line that has advice of its own, unless another finding comes before it."""
    first = matches.first[name]
    if first.line < tail.first_line or details.has_own(name, first.text):
        return
    others = {at.line for at in matches.first.values()}
    rest = tail.below(first)
    offset = len(tail.text) - len(rest)
    for text in rest.split(b"\n", _PARTS)[:_PARTS]:
        line = tail.quote(offset)
        offset += len(text) + 1
        if line.line in others:
            return
        if name in index().kinds(line.text.encode()) and details.has_own(name, line.text):
            matches.first[name] = replace(line, where=first.where)
            return
