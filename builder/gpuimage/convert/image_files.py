"""An image's files as a `Place`: in its compressed parts, or unpacked. No link is followed."""

import errno
import io
import os
import stat
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from gpuimage.image.parts import BLOCK, NO_FRAGMENT, Entry, Part

_PLAIN = 1 << 24  # squashfs sets this bit in the size of a block that is not compressed
_KEPT_BLOCKS = 256


class _Status(NamedTuple):
    st_mode: int
    st_size: int


class ImageFiles:
    """`names` are all the paths, relative to the image's root."""

    def __init__(
        self,
        names: Sequence[str],
        status: Callable[[str], _Status],
        opened: Callable[[str], BinaryIO],
    ) -> None:
        self.names = names
        self.opened = opened
        self.root = ImagePath(self, "")
        self._status = status
        self._known = frozenset(names)

    @classmethod
    def of_tree(cls, tree: Path, names: Sequence[str]) -> "ImageFiles":
        def status(name: str) -> _Status:
            found = os.lstat(tree / name)
            return _Status(found.st_mode, found.st_size)

        return cls(names, status, lambda name: (tree / name).open("rb"))

    @classmethod
    def of_parts(cls, parts: Sequence[Part], compression: str) -> "ImageFiles":
        """A later part's file replaces an earlier part's, as in the image."""
        entries = {entry.path: (part, entry) for part in parts for entry in part.entries}

        @lru_cache(_KEPT_BLOCKS)
        def block(part: Part, start: int, size: int) -> bytes:
            return _read_block(part, start, size, compression)

        return cls(
            sorted(entries),
            lambda name: _Status(entries[name][1].mode, entries[name][1].size),
            lambda name: io.BufferedReader(_PackedFile(*entries[name], block)),
        )

    def status(self, name: str) -> _Status:
        return self._status(name) if name in self._known else _Status(0, 0)

    @cached_property
    def children(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for name in self.names:
            found[name.rpartition("/")[0]].append(name)
        return found


class ImagePath:
    def __init__(self, files: ImageFiles, path: str) -> None:
        self._files = files
        self._path = path

    @property
    def name(self) -> str:
        return self._path.rpartition("/")[2]

    def __truediv__(self, name: str, /) -> "ImagePath":
        return ImagePath(self._files, f"{self._path}/{name}".lstrip("/"))

    def is_file(self) -> bool:
        return stat.S_ISREG(self.stat().st_mode)

    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.stat().st_mode)

    def iterdir(self) -> Iterator["ImagePath"]:
        return (ImagePath(self._files, each) for each in self._files.children.get(self._path, ()))

    def stat(self) -> _Status:
        return self._files.status(self._path)

    def open(self, mode: Literal["rb"], /) -> BinaryIO:
        if not self.is_file():
            raise FileNotFoundError(errno.ENOENT, "no such file in the image", self._path)
        return self._files.opened(self._path)


class _PackedFile(io.RawIOBase):
    """Decompresses only the blocks that are read."""

    def __init__(self, part: Part, entry: Entry, block: Callable[[Part, int, int], bytes]) -> None:
        self._part, self._entry, self._block = part, entry, block
        sizes = (size & ~_PLAIN for size in entry.blocks)
        self._starts = list(accumulate(sizes, initial=entry.start))
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._entry.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        part, entry = self._part, self._entry
        if (left := entry.size - self._position) <= 0:
            return 0
        if entry.fragment != NO_FRAGMENT:
            data = self._block(part, *part.fragments[entry.fragment])
            offset = entry.start + self._position
        else:
            number, offset = divmod(self._position, BLOCK)
            data = self._block(part, self._starts[number], entry.blocks[number])
        piece = data[offset : offset + min(left, len(buffer))]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


def _read_block(part: Part, start: int, size: int, compression: str) -> bytes:
    """Raise `DamagedPart` if that is why a block cannot be read."""
    try:
        with part.path.open("rb") as file:
            data = os.pread(file.fileno(), size & ~_PLAIN, part.offset + start)
        return data if size & _PLAIN else _decompressed(data, compression)
    except (OSError, ValueError):
        for _ in part.chunks():
            pass
        raise


def _decompressed(data: bytes, compression: str) -> bytes:
    if compression == "zstd":
        import zstandard

        try:
            return zstandard.ZstdDecompressor().decompress(data)
        except zstandard.ZstdError as error:
            raise ValueError(error) from None
    try:
        return zlib.decompress(data)
    except zlib.error as error:
        raise ValueError(error) from None
