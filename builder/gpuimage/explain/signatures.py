"""The kinds of failure, and the phrases that give each away. `signatures.toml` holds them."""

import itertools
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

SEVERITIES = ("fatal", "warning", "harmless")
EVIDENCE = "evidence"
"""The severity of a line that is never reported, but rules another finding out."""

_GAP = rb"[^\n]{0,300}?"


@dataclass(frozen=True)
class Phrase:
    pieces: tuple[bytes, ...]
    """Text in lower case. Up to 300 bytes of the line may lie between two pieces."""

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        whole_number = rb"(?!\.?[0-9])" if self.pieces[-1][-1:].isdigit() else b""
        return re.compile(_GAP.join(map(re.escape, self.pieces)) + whole_number)


@dataclass(frozen=True)
class Signature:
    id: str
    severity: str
    cause: str
    fix: str
    phrases: tuple[Phrase, ...]
    unless: tuple[Phrase, ...]
    """A line that also has one of these does not count."""
    yields_to: tuple[str, ...]
    """The signatures that explain the same line better, wherever in the log they are."""


@cache
def known() -> tuple[Signature, ...]:
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return tuple(
        Signature(
            id=name,
            severity=table["severity"],
            cause=" ".join(table.get("cause", "").split()),
            fix=" ".join(table.get("fix", "").split()),
            phrases=_phrases(table["phrases"]),
            unless=_phrases(table.get("unless", ())),
            yields_to=tuple(table.get("yields_to", ())),
        )
        for name, table in data.items()
    )


def _phrases(texts: Iterable[str]) -> tuple[Phrase, ...]:
    """One phrase for each way of choosing from the `{this|that}` groups."""
    wordings: list[str] = []
    for text in texts:
        parts = re.split(r"\{([^{}]*)\}", text)
        options = [part.split("|") if n % 2 else [part] for n, part in enumerate(parts)]
        wordings += map("".join, itertools.product(*options))
    return tuple(Phrase(tuple(each.encode().lower().split(b"*"))) for each in wordings)
