"""Join parts into one squashfs filesystem, by putting a superblock and tables around them.

The format is version 4.0, as the kernel's Documentation/filesystems/squashfs.rst describes it.
The tables stay uncompressed: they are a few megabytes, every lookup reads them, and a position
in them can then be computed.
"""

import os
import stat
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuimage.image.parts import BLOCK, NO_FRAGMENT, Entry, Part

TIME = 1_000_000_000
"""The modification time of everything. Zip files cannot hold one before 1980."""

_SUPERBLOCK = struct.Struct("<5I6H8Q")
_COMPRESSORS = {"gzip": 1, "zstd": 6}
_FLAGS = 0x0001 | 0x0200  # uncompressed inodes, no extended attributes
_ABSENT = 2**64 - 1
_NO_XATTR = 0xFFFFFFFF
_PAGE = 8192  # tables are cut into pages, each with a two-byte header
_FOLDER, _FILE, _LINK, _EXTENDED = 1, 2, 3, 7  # inode types


@dataclass
class _Node:
    entry: Entry
    data_start: int = 0
    first_fragment: int = 0
    children: dict[bytes, "_Node"] = field(default_factory=dict)
    number: int = 0


class _Listed(NamedTuple):
    name: bytes
    kind: int
    number: int
    page: int
    offset: int


class _Table(bytearray):
    def position(self) -> tuple[int, int]:
        """The start of the current page on disk, and the offset in it."""
        page, offset = divmod(len(self), _PAGE)
        return page * (_PAGE + 2), offset

    def pages(self) -> Iterator[bytes]:
        for start in range(0, len(self), _PAGE):
            page = self[start : start + _PAGE]
            yield struct.pack("<H", 0x8000 | len(page)) + page


class Frame(NamedTuple):
    """The filesystem is the superblock, then the parts' data, then the tables."""

    superblock: bytes
    tables: bytes
    size: int


def frame(parts: Sequence[Part], compression: str) -> Frame:
    """A later part's file replaces an earlier one's."""
    root, fragments = _Node(Entry("", stat.S_IFDIR | 0o755)), _Table()
    end = _SUPERBLOCK.size
    for part in parts:
        _merge(root, part, end, len(fragments) // 16)
        for offset, size in part.fragments:
            fragments += struct.pack("<QII", end + offset, size, 0)
        end += part.size

    count = _number(root, 0)
    inodes, folders, tables = _Table(), _Table(), bytearray()
    top = _write_inode(b"", root, count + 1, inodes, folders)

    def plain(table: _Table) -> int:
        start = end + len(tables)
        tables.extend(b"".join(table.pages()))
        return start

    def indexed(table: _Table) -> int:
        first = plain(table)
        start = end + len(tables)
        tables.extend(b"".join(struct.pack("<Q", page) for page in range(first, start, _PAGE + 2)))
        return start

    inode_start, folder_start = plain(inodes), plain(folders)
    fragment_start, owner_start = indexed(fragments), indexed(_Table(bytes(4)))  # root owns all
    used = end + len(tables)
    superblock = _SUPERBLOCK.pack(
        *(0x73717368, count, TIME, BLOCK, len(fragments) // 16),
        *(_COMPRESSORS[compression], BLOCK.bit_length() - 1, _FLAGS, 1, 4, 0),
        *(top.page << 16 | top.offset, used, owner_start, _ABSENT),
        *(inode_start, folder_start, fragment_start, _ABSENT),
    )
    padding = bytes(-used % 4096)
    return Frame(superblock, bytes(tables) + padding, used + len(padding))


def _merge(root: _Node, part: Part, data_start: int, first_fragment: int) -> None:
    folders = {"": root}
    for entry in part.entries:
        parent, _, name = entry.path.rpartition("/")
        siblings, key = folders[parent].children, os.fsencode(name)
        is_folder = stat.S_ISDIR(entry.mode)
        if not (is_folder and key in siblings and stat.S_ISDIR(siblings[key].entry.mode)):
            siblings[key] = _Node(entry, data_start, first_fragment)
        if is_folder:
            folders[entry.path] = siblings[key]


def _number(node: _Node, last: int) -> int:
    """Sort the tree, and number its inodes in the order in which they are written."""
    node.children = dict(sorted(node.children.items()))
    for child in node.children.values():
        last = _number(child, last)
    node.number = last + 1
    return node.number


def _write_inode(name: bytes, node: _Node, parent: int, inodes: _Table, folders: _Table) -> _Listed:
    entry = node.entry
    if stat.S_ISLNK(entry.mode):
        target = os.fsencode(entry.target)
        kind, stored, body = _LINK, _LINK, struct.pack("<II", 1, len(target)) + target
    elif stat.S_ISDIR(entry.mode):
        listed = [
            _write_inode(*item, node.number, inodes, folders) for item in node.children.items()
        ]
        page, offset = folders.position()
        folders += (listing := _listing(listed))
        links = 2 + sum(each.kind == _FOLDER for each in listed)
        body = struct.pack("<4IHHI", links, len(listing) + 3, page, parent, 0, offset, _NO_XATTR)
        kind, stored = _FOLDER, _FOLDER + _EXTENDED
    else:
        if entry.fragment == NO_FRAGMENT:
            start, fragment = node.data_start + entry.start, (NO_FRAGMENT, 0)
        else:
            start, fragment = 0, (node.first_fragment + entry.fragment, entry.start)
        layout = f"<3Q{4 + len(entry.blocks)}I"
        body = struct.pack(layout, start, entry.size, 0, 1, *fragment, _NO_XATTR, *entry.blocks)
        kind, stored = _FILE, _FILE + _EXTENDED
    place = inodes.position()
    inodes += struct.pack("<4HII", stored, stat.S_IMODE(entry.mode), 0, 0, TIME, node.number) + body
    return _Listed(name, kind, node.number, *place)


def _listing(listed: Sequence[_Listed]) -> bytes:
    """A folder's entries, in runs of up to 256 whose inodes share a page."""
    runs: list[list[_Listed]] = []
    for each in listed:
        if runs and runs[-1][0].page == each.page and len(runs[-1]) < 256:
            runs[-1].append(each)
        else:
            runs.append([each])
    out = bytearray()
    for run in runs:
        first = run[0]
        out += struct.pack("<3I", len(run) - 1, first.page, first.number)
        for name, kind, number, _, offset in run:
            out += struct.pack("<HhHH", offset, number - first.number, kind, len(name) - 1) + name
    return bytes(out)
