"""Tell cheaply which phrases a block of text cannot hold.

Searching a gigabyte for each of hundreds of phrases takes minutes. But without its digits a log
is the same few lines over and over, so a block has few words, and most phrases need one it lacks.
"""

import string
from dataclasses import dataclass

from gpuimage.explain.signatures import Phrase

_DROPPED = string.digits.encode() + bytes([*range(9), *range(14, 32), *range(127, 256)])
_SPACED = string.punctuation.encode() + b"\t\v\f"
_TABLE = bytes.maketrans(
    string.ascii_uppercase.encode() + _SPACED + b"\r",
    string.ascii_lowercase.encode() + b" " * len(_SPACED) + b"\n",
)


@dataclass(frozen=True)
class Clue:
    """What a text must hold if it holds a phrase."""

    words: frozenset[bytes]
    fragments: tuple[bytes, ...]
    """The words at a phrase's ends, which may run on into the text around it."""

    @classmethod
    def of(cls, phrase: Phrase) -> "Clue":
        pieces = [_letters(piece).split(b" ") for piece in phrase.pieces]
        inner = frozenset(word for words in pieces for word in words[1:-1] if word)
        ends = {word for words in pieces for word in (words[0], words[-1]) if word}
        return cls(inner, tuple(sorted(ends, key=len, reverse=True)))


class Vocabulary:
    def __init__(self, text: bytes) -> None:
        lines = set(_letters(text).split(b"\n"))
        self._words = set(b" ".join(lines).split())
        self._joined = b" ".join(self._words)

    def admits(self, clue: Clue) -> bool:
        return clue.words <= self._words and all(each in self._joined for each in clue.fragments)


def _letters(text: bytes) -> bytes:
    return text.translate(_TABLE, _DROPPED)
