"""Load `data/*.toml`: the kinds of failure, and the phrases that identify each in a log."""

import itertools
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

SEVERITIES = ("fatal", "warning", "harmless")
EVIDENCE = "evidence"
"""The severity of a line that is never reported, but rules another finding out."""

_GAP = rb"[^\n]{0,300}?"
# How Python, C++ and Julia begin an exception's message. A metric named "error" does not match.
_NO_METRIC = rb"(?!-?\d+\.\d+(?![\d.]| is ))"
_NAME = rb"[a-z](?:error|exception)|what\(\)|^\W*error|(?:^\W*|\]:? )exception"
_RAISED = rb"(?:" + _NAME + rb"): " + _NO_METRIC + _GAP
# Each library puts its own words before CUDA's description of an error, but all name CUDA or a GPU.
# A host or a directory that is named so does not count.
_CUDA = rb"(?<![/\w.-])(?:cuda(?![\d/-])|gpu(?:assert|launch|get|mem|malloc|:\d))"
_FROM_CUDA = _CUDA + _GAP + rb"(?:: +|['\"]|(?:error|code|status|failed with)(?: \d+)?[ (]+)"
# A level below "error", as a word or as the letter before glog's date: W0301 10:00:00.
# AlphaFold's run_docker.py relays all of its container's output at the level I, and NCCL's WARN is
# its level for errors. What a program skips or tries again, it has handled too. So has
# TensorFlow a failed pass of its graph optimiser: it runs the graph without that pass.
_HANDLED = re.compile(
    rb"warning|\b(?:info|debug|(?<!nccl )warn)\b[]:| ]|\b[iw]\d{4} \d\d:(?![\d:. ]*run_docker\.py)"
    rb"|(?:^|: )[iw] (?:tensorflow|external)/|^\W*(?:skip|skipping|retrying)\b"
    rb"|meta_optimizer\.cc:\d+\] \w+ failed"
)
_OLD_NCCL = re.compile(rb"\[\d+\] \S+\.(?:cu|h):\d+ warn ")  # it did not name itself
# A wrapper may relay all of a rank's or of vLLM's output at a level of its own.
_RELAYED = re.compile(rb"^.*\binfo\b.{0,40}?(?=\[rank\d+\]: |error \d\d-\d\d )")
_LEADS = {"phrases": b"", "raised": _RAISED, "from_cuda": _FROM_CUDA}
_PHRASE_KEYS: tuple[str, ...]
_PHRASE_KEYS = ("exceptions", "last_errors", "last_lines", "assertions", "raised_in", "refusals")
_PHRASE_KEYS += ("waits", "unless", "survivable", "final")


@dataclass(frozen=True)
class Phrase:
    parts: tuple[bytes, ...]
    """Text in lower case. Up to 300 bytes of the line may lie between two parts."""
    lead: bytes = b""
    """A pattern that must precede it. With one, it does not count in a warning or less."""
    is_warning: bool = False

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        whole_number = rb"(?!\.?[0-9])" if self.parts[-1][-1:].isdigit() else b""
        return re.compile(self.lead + _GAP.join(map(re.escape, self.parts)) + whole_number)

    @property
    def length(self) -> int:
        return sum(map(len, self.parts))

    def is_in(self, line: bytes) -> bool:
        match = all(part in line for part in self.parts) and self.pattern.search(line)
        if not match:
            return False
        return not (self.lead and is_handled(line[: match.start()]))

    def is_warned_of(self, line: bytes) -> bool:
        """Return whether a line that has the phrase is one that a program logs and outlives."""
        if self.is_warning:
            return True
        if b"failed call to cuinit" in line:  # TensorFlow goes on with the CPU
            return True
        return is_handled(line[: line.find(self.parts[0])])


def is_handled(prefix: bytes) -> bool:
    return bool(_HANDLED.search(_OLD_NCCL.sub(b"", _RELAYED.sub(b"", prefix))))


@dataclass(frozen=True)
class Requirement:
    """What must hold for a signature's cause to be possible."""

    cuda_below: str
    capability_from: str
    otherwise: str
    """The signature to report if it does not hold."""
    not_seen: str | None = None


@dataclass(frozen=True)
class Signature:
    """One table of the data. docs/explain.md describes the fields."""

    id: str
    severity: str
    cause: str
    fix: str
    phrases: tuple[Phrase, ...]
    exceptions: tuple[Phrase, ...]
    last_errors: tuple[Phrase, ...]
    last_lines: tuple[Phrase, ...]
    assertions: tuple[Phrase, ...]
    raised_in: tuple[Phrase, ...]
    refusals: tuple[Phrase, ...]
    waits: tuple[Phrase, ...]
    unless: tuple[Phrase, ...]
    survivable: tuple[Phrase, ...]
    final: tuple[Phrase, ...]
    yields_to: tuple[str, ...]
    leads_to: tuple[str, ...]
    requires: Requirement | None
    becomes: Mapping[str, str]
    cuda_codes: tuple[int, ...]
    symptom: bool = False
    ordinary: bool = False
    broad: bool = False
    external: bool = False
    downstream: bool = False
    mismatch: bool = False
    own_check: bool = False
    quotes_advice: bool = False
    depth: int = 4  # deeper in a package, the mistake is as likely the package's as its caller's
    replaces: str | None = None
    origin: str = "own"

    @property
    def is_fatal(self) -> bool:
        return self.severity == "fatal"

    @property
    def stands_alone(self) -> bool:
        """It can end a run by itself, and an earlier run's failure does not explain it."""
        is_cause = self.is_fatal and (self.ordinary or not self.symptom)
        return is_cause and not (self.downstream or self.external or self.leads_to)

    def is_ruled_out(self, line: bytes) -> bool:
        return any(phrase.is_in(line) for phrase in self.unless)

    def is_survivable(self, line: str) -> bool:
        return any(phrase.is_in(line.lower().encode()) for phrase in self.survivable)


@cache
def known() -> Mapping[str, Signature]:
    return {
        name: _signature(name, **table)
        for path in sorted(Path(__file__).with_name("data").glob("*.toml"))
        for name, table in tomllib.loads(path.read_text(encoding="utf-8")).items()
    }


def best(text: str, phrases: Callable[[Signature], Iterable[Phrase]]) -> Signature | None:
    """Return the kind that has the longest of these phrases in the text, broad ones last."""
    line = text.lower().encode()
    fitting = [
        ((not each.broad, phrase.length), each)
        for each in known().values()
        for phrase in phrases(each)
        if phrase.is_in(line) and not phrase.is_warned_of(line) and not each.is_ruled_out(line)
    ]
    return max(fitting, key=itemgetter(0))[1] if fitting else None


def _signature(name: str, **table: Any) -> Signature:
    warnings = tuple(replace(each, is_warning=True) for each in _phrases(table.pop("warnings", ())))
    table |= {key: _phrases(table.get(key, ())) for key in _PHRASE_KEYS}
    return Signature(
        id=name,
        cause=" ".join(table.pop("cause", "").split()),
        fix=" ".join(table.pop("fix", "").split()),
        phrases=sum((_phrases(table.pop(key, ()), lead) for key, lead in _LEADS.items()), warnings),
        yields_to=tuple(table.pop("yields_to", ())),
        cuda_codes=tuple(table.pop("cuda_codes", ())),
        leads_to=tuple(table.pop("leads_to", ())),
        requires=Requirement(**table.pop("requires")) if "requires" in table else None,
        becomes=table.pop("becomes", {}),
        **table,
    )


def _phrases(texts: Iterable[str], lead: bytes = b"") -> tuple[Phrase, ...]:
    """Expand the `{this|that}` groups into one phrase for each combination."""
    wordings: list[str] = []
    for text in texts:
        segments = re.split(r"\{([^{}]*)\}", text)
        options = [each.split("|") if n % 2 else [each] for n, each in enumerate(segments)]
        wordings += map("".join, itertools.product(*options))
    # With --debug, Apptainer puts its ids and a function's name in place of the colon.
    wordings += [each.replace(":", "   [U=", 1) for each in wordings if each.startswith("FATAL:*")]
    # Early versions of NCCL put only a file's name and line before their level.
    of_nccl = [each.removeprefix("NCCL") for each in wordings if each.startswith("NCCL WARN")]
    wordings += [
        f"] *.{suffix}:*{each.replace('WARN*', 'WARN *')}"
        for each in of_nccl
        for suffix in ("cu", "h")
    ]
    return tuple(Phrase(tuple(each.encode().lower().split(b"*")), lead) for each in wordings)
