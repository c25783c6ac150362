"""Tell from a line's level and words whether it reports a failure, or is only a remark."""

import re

from gpuimage.diagnose import signatures
from gpuimage.diagnose.matching import index

# The levels for errors of glog, TensorFlow and NCCL, whose lines need not say "error".
_LOGGED = re.compile(
    r"(?:^|[]:] )(?:[EF]\d{4} [\d:. ]+|[EF] )\S+:\d+\] |(?:NCCL|\.(?:cu|h):\d+) WARN "
)
# A log's last words may report a failure without the word "error". A count of failures does not.
_FAILS = re.compile(
    r"(?<!\d )\bfailed(?:: (?!\d+\b(?! ?[a-z]))| to | with |[.!]?$)"
    r"|\b(?:unable to|could not|couldn't|cannot|can't) \w|\bbut (?:got|found)\b",
    re.IGNORECASE,
)
_OUTLIVED = re.compile(
    r"warn|\b(?:info|debug|note|retry\w*|skip\w*|us(?:e|ing) .* instead|falling back|ignored)\b"
    r"|\bW ?\d*\b|\bI\d{4} ",
    re.I,
)
# A logger's level for errors, and the status codes of XLA and TensorFlow.
_LEVEL = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL)\b|\[(?i:error|fatal|critical)\]|^(?:[\w.-]+: )?(?i:error|fatal): "
    r"|^(?:INVALID_ARGUMENT|FAILED_PRECONDITION|INTERNAL|UNIMPLEMENTED|OUT_OF_RANGE|NOT_FOUND): "
)


def has_level(text: str) -> bool:
    """Return whether a line was logged as an error."""
    return bool(_LEVEL.search(text) or _LOGGED.search(text))


def is_remark(text: str) -> bool:
    """Return whether a line says that the program goes on."""
    return bool(_OUTLIVED.search(text))


def reports_failure(text: str) -> bool:
    if any(
        signatures.known()[name].severity == "harmless" for name in index().kinds(text.encode())
    ):
        return False
    says_so = _FAILS.search(text) or _LEVEL.search(text)
    return bool(_LOGGED.search(text) or (says_so and not is_remark(text)))
