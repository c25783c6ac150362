"""Find a program's last lines, above what a launcher, the shell or Python adds at its exit."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gpuimage.diagnose.sections import Line, Window

COUNT = 2
# These close the log of a job, whether it failed or not.
CLOSING = re.compile(rb"\s*$|wandb: (?!ERROR)|srun: |(real|user|sys)\s")
# Python reports these while it exits, below the program's last words.
_IGNORED = re.compile(rb"^Exception ignored .*\n(?:Traceback .*\n(?: .*\n)+)?.*\n?", re.MULTILINE)


def closing(tail: Window) -> Iterator[Line]:
    """Yield the program's last lines, the last first."""
    text = _IGNORED.sub(lambda match: b"\n" * match[0].count(b"\n"), tail.text)
    return islice(replace(tail, text=text).last_first(CLOSING), COUNT)
