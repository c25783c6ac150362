"""What the readers ask of a path, so that they can read an image's files without unpacking it."""

from collections.abc import Iterator
from typing import BinaryIO, Literal, Protocol


class Status(Protocol):
    @property
    def st_size(self) -> int: ...


class Place(Protocol):
    """The part of `pathlib.Path` that only reads."""

    @property
    def name(self) -> str: ...

    def __truediv__(self, name: str, /) -> "Place": ...

    def is_file(self) -> bool: ...

    def is_dir(self) -> bool: ...

    def iterdir(self) -> Iterator["Place"]: ...

    def stat(self) -> Status: ...

    def open(self, mode: Literal["rb"], /) -> BinaryIO: ...
