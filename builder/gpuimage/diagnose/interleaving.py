"""Mend the exceptions of processes that wrote to one log at the same moment.

Unbuffered, as under torchrun, Python writes an exception's name, the colon and the message apart.
"""

import re

_NAME = rb"(?:[a-z_]\w{0,40}\.){0,6}[A-Z][A-Za-z]{1,40}?Error"
_REPEATED = re.compile(rb"^(" + _NAME + rb")\1+", re.MULTILINE)
_COLONS = re.compile(rb"(?<=Error)(?:: ){2,}")
# Another process's frames follow the name, and its message comes some lines later.
_TORN = re.compile(
    rb"^ {0,80}("
    + _NAME
    + rb")((?:(?: {2}|\^|Traceback)[^\n]*)?\n(?:[^\n]*\n){0,8}?)(?:: )+(?=\S)",
    re.MULTILINE,
)


def mended(text: bytes) -> bytes:
    """Return the text with each exception's name before its message. No line changes its number."""
    text = _COLONS.sub(b": ", _REPEATED.sub(rb"\1", text))
    return _TORN.sub(rb"\2\1: ", text)
