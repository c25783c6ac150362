"""A part: some of an image's files, already compressed into squashfs blocks.

An image is its parts end to end, plus the tables that `squashfs.py` writes. Each wheel is a part,
so a rebuild compresses only what is new, and gives the same bytes as a build from nothing.

mksquashfs cannot do that: it appends only new top-level folders, which would split one Python
environment into several. libdeflate is also nearly three times as fast as its zlib.
"""

import json
import os
import stat
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import deflate

from gpuimage import files
from gpuimage.errors import Failure

# To read one byte is to inflate its whole block, and an import reads a little of very many files.
# Against 128 KiB for both, these sizes make `import tensorflow` a tenth faster for 1.4% more bytes.
BLOCK = 64 * 1024
_FRAGMENT = 16 * 1024
NO_FRAGMENT = 0xFFFFFFFF
_STORED = 1 << 24  # on a block's size: compression did not help
_TRAILER = struct.Struct("<QQI")  # the sizes of the data and of the index, and the index's CRC


class Entry(NamedTuple):
    """A file, folder or link. Positions count from the start of its part."""

    path: str
    mode: int
    size: int = 0
    start: int = 0
    """Where its blocks begin or, for a small file, its offset in a fragment."""
    fragment: int = NO_FRAGMENT
    blocks: tuple[int, ...] = ()
    target: str = ""


@dataclass(frozen=True)
class Part:
    path: Path
    size: int
    crc: int
    entries: list[Entry]
    fragments: list[tuple[int, int]]
    """The start and the size of each block that small files share."""
    notes: Mapping[str, Any]
    """What the builder learnt from the files while it had them."""

    def chunks(self) -> Iterator[bytes]:
        crc, left = 0, self.size
        with self.path.open("rb") as file:
            while chunk := file.read(min(left, 1 << 20)):
                crc, left = deflate.crc32(chunk, crc), left - len(chunk)
                yield chunk
        if left or crc != self.crc:
            self.path.unlink(missing_ok=True)
            raise DamagedPart(f"{self.path} was damaged, and has been removed", "build again")


class DamagedPart(Failure):
    """The cache's copy no longer has the bytes that were written."""


def load(path: Path) -> Part | None:
    """The part in this file, unless it is missing or its index is damaged."""
    try:
        with path.open("rb") as file:
            file.seek(-_TRAILER.size, os.SEEK_END)
            size, index_size, index_crc = _TRAILER.unpack(file.read())
            if size + index_size + _TRAILER.size != file.tell():
                return None
            text = os.pread(file.fileno(), index_size, size)
    except OSError:
        return None
    if deflate.crc32(text) != index_crc:
        return None
    index = json.loads(text)
    entries = list(map(Entry._make, index["entries"]))
    return Part(path, size, index["crc"], entries, index["fragments"], index["notes"])


def pack(root: Path, path: Path, compression: str, notes: Mapping[str, Any] | None = None) -> Part:
    """Compress a tree into the part at `path`. Owners, times and the umask leave no trace."""
    with files.blaming(path), path.open("wb") as out:
        packer = _Packer(out, _compressor(compression))
        entries = [packer.add(root, name) for name in walk(root)]
        packer.flush_fragment()
        part = Part(path, out.tell(), packer.crc, entries, packer.fragments, notes or {})
        index = {
            "crc": part.crc,
            "entries": entries,
            "fragments": part.fragments,
            "notes": part.notes,
        }
        text = json.dumps(index, separators=(",", ":")).encode()
        out.write(text + _TRAILER.pack(part.size, len(text), deflate.crc32(text)))
    return part


def walk(root: Path, inside: str = "") -> Iterator[str]:
    """Every path below `root`, relative to it and in a fixed order, a folder before its files."""
    for item in sorted(os.scandir(root / inside), key=lambda item: item.name):
        if item.is_symlink() or item.is_file():
            yield inside + item.name
        elif item.is_dir():
            yield inside + item.name
            yield from walk(root, f"{inside}{item.name}/")


def _compressor(compression: str) -> Callable[[bytes], bytes]:
    if compression == "zstd":
        import zstandard

        return zstandard.ZstdCompressor(level=3).compress
    return lambda block: bytes(deflate.zlib_compress(block, 1))


class _Packer:
    def __init__(self, out: BinaryIO, compress: Callable[[bytes], bytes]) -> None:
        self.crc = 0
        self.fragments: list[tuple[int, int]] = []
        self._out = out
        self._compress = compress
        self._pending = bytearray()

    def add(self, root: Path, name: str) -> Entry:
        path = f"{root}/{name}"
        info = os.lstat(path)
        if stat.S_ISLNK(info.st_mode):
            return Entry(name, stat.S_IFLNK | 0o777, target=os.readlink(path))
        if stat.S_ISDIR(info.st_mode):
            return Entry(name, stat.S_IFDIR | (0o1777 if name in ("tmp", "var/tmp") else 0o755))
        mode = stat.S_IFREG | (0o755 if info.st_mode & 0o100 else 0o644)
        with open(path, "rb") as file:
            if 0 < info.st_size < BLOCK:
                return self._add_small(name, mode, file.read())
            start = self._out.tell()
            blocks = tuple(self._write(block) for block in iter(lambda: file.read(BLOCK), b""))
        return Entry(name, mode, info.st_size, start, blocks=blocks)

    def flush_fragment(self) -> None:
        if self._pending:
            self.fragments.append((self._out.tell(), self._write(bytes(self._pending))))
            self._pending.clear()

    def _add_small(self, name: str, mode: int, content: bytes) -> Entry:
        if len(self._pending) + len(content) > _FRAGMENT:
            self.flush_fragment()
        entry = Entry(name, mode, len(content), len(self._pending), len(self.fragments))
        self._pending += content
        return entry

    def _write(self, block: bytes) -> int:
        packed = self._compress(block)
        data, flag = (packed, 0) if len(packed) < len(block) else (block, _STORED)
        self._out.write(data)
        self.crc = deflate.crc32(data, self.crc)
        return len(data) | flag
