"""Find the report that a compiled program prints as it stops, in the forms that always end one."""

import re
from dataclasses import replace
from itertools import islice, takewhile

from gpuimage.diagnose import aftermath
from gpuimage.diagnose.sections import QUOTED, Line, Window, excerpt

# The message stands below these: GROMACS, Quantum ESPRESSO and MATLAB.
_HEADING = (
    rb"(?:Fatal error|Inconsistency in user input|Error in user input|Feature not implemented"
    rb"|File input/output error|Error in routine +\w+ \( *\d+\)): *\r?\n"
    rb"|Error using \S+(?: \(line \d+\))? *\r?\n"
)
# It follows these: LAMMPS, NAMD, AMReX, Fortran's run-time libraries and Rscript.
_PREFIX = (
    rb"ERROR(?: on proc \d+)?: (?=[^\n]{1,300}\.cpp:\d+\)\s+Last (?:command|input line))"
    rb"|FATAL ERROR: |amrex::(?:Abort|Error)::\d+::[ \"\[]*"
    rb"|forrtl: severe \(\d+\): |Fortran runtime error: "
    rb"|Error in [^\n]{1,200}? : \s{0,8}(?=(?:[^\n]*\n){1,4}Execution halted)"
)
_REPORT = re.compile(
    rb"^[ >]*(?:(?P<heading>" + _HEADING + rb")[ >]*|" + _PREFIX + rb")(?=[A-Za-z])", re.M
)
_WORDS = re.compile(rb"[ >]*\w")
_LINES = 4


def last(tail: Window) -> tuple[Line, str] | None:
    """Return the last report's line and its message, unless the job went on after it."""
    if not (match := tail.last_match(_REPORT)):
        return None
    line = tail.quote(match.end())
    if not aftermath.ended_job(None, tail.below(line), tail):
        return None
    lines = tail.text[match.end() : match.end() + _LINES * QUOTED].splitlines()
    parts = islice(takewhile(_WORDS.match, lines), _LINES if match["heading"] else 1)
    message = excerpt(b" ".join(each.strip(b" >") for each in parts), 0)
    return replace(line, text=message) if match["heading"] else line, message
