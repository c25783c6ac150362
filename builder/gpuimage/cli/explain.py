"""Name the cause and the fix of what went wrong in a job's log, whatever started the job. The exit
status is 1 if something fatal is found."""

import gzip
import os
import sys
import textwrap
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from io import BufferedReader

from gpuimage import console
from gpuimage.errors import Failure, UsageError
from gpuimage.explain.scan import BLOCK, Finding, scan
from gpuimage.explain.signatures import SEVERITIES

_GZIP = b"\x1f\x8b\x08"
_WHERE = "name the job's output, such as slurm-1234.out, or pipe it in"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "log", nargs="?", metavar="LOG", help="a file, plain or gzipped (default, or -: stdin)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: Namespace) -> int:
    if args.log is None and os.isatty(0):
        raise UsageError("there is no log to read", _WHERE)
    findings = _read(None if args.log == "-" else args.log)
    if args.json:
        console.print_json({"findings": list(map(asdict, findings))})
    elif findings:
        report = console.printable("\n\n".join(_paragraphs(findings)))
        print(report.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
    else:
        console.say("the log shows no known failure")
    return int(any(finding.severity == "fatal" for finding in findings))


def _read(path: str | None) -> list[Finding]:
    name = "stdin" if path is None else path
    try:
        with open(0 if path is None else path, "rb", closefd=path is not None) as file:
            return scan(_blocks(file))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Failure(
            f"{name} is a gzip file that is damaged or cut short",
            "read what is left of it: zcat LOG | gpuimage explain",
        ) from None
    except OSError as error:
        raise Failure(f"cannot read {name}: {error.strerror}", _WHERE) from None


def _blocks(file: BufferedReader) -> Iterator[bytes]:
    source = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP) else file
    return iter(partial(source.read, BLOCK), b"")


def _paragraphs(findings: Iterable[Finding]) -> Iterator[str]:
    """The worst first."""
    for finding in sorted(findings, key=lambda each: SEVERITIES.index(each.severity)):
        advice = (
            textwrap.fill(
                text, 100, initial_indent=label, subsequent_indent=" " * 9, break_on_hyphens=False
            )
            for label, text in (("  cause: ", finding.cause), ("  fix:   ", finding.fix))
        )
        heading = f"{finding.severity}: {finding.id}, line {finding.line}"
        yield "\n".join([heading, f"  > {finding.text}", *advice])
