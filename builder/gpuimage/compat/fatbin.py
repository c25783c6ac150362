"""Read the GPU targets that a binary carries in its `.nv_fatbin` section.

The section is a run of containers, one for each compiled source file (a "unit"). A container
has an entry for each target. NVIDIA does not publish the layout; this is the part of it on
which several open-source readers agree, and the tests compare it with `cuobjdump`.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS = {1: "ptx", 2: "sm", 0x10: "sm"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


@dataclass
class Census:
    """How many units there are, and how many of them carry each target (`sm 8.6`, `ptx 9.0`)."""

    units: int = 0
    targets: Counter[str] = field(default_factory=Counter)


def read(path: Path) -> Census:
    """Count a file's GPU code. What is not ELF has none; a damaged file has what can be read."""
    census = Census()
    with path.open("rb") as file:
        if file.read(4) == b"\x7fELF" and (section := _section(file)):
            for targets in units(file, *section):
                census.units += 1
                census.targets.update(targets)
    return census


def units(file: BinaryIO, start: int, size: int) -> Iterator[set[str]]:
    """The targets of each unit in a section."""
    position, end = start, min(start + size, file.seek(0, 2))
    while position + _CONTAINER.size <= end:
        file.seek(position)
        magic, header, length = _CONTAINER.unpack(file.read(_CONTAINER.size))
        if magic == 0:  # padding
            position += 4
            continue
        if magic != _MAGIC or header < _CONTAINER.size or position + header + length > end:
            return
        if targets := set(_entries(file, position + header, position + header + length)):
            yield targets
        position += header + length


def _entries(file: BinaryIO, position: int, end: int) -> Iterator[str]:
    while position + _ENTRY.size <= end:
        file.seek(position)
        kind, header, payload, architecture, flags = _ENTRY.unpack(file.read(_ENTRY.size))
        if header < _ENTRY.size:
            return
        if kind in _KINDS and 10 <= architecture < 1000:
            suffix = next((text for bit, text in _SUFFIXES.items() if flags & bit), "")
            yield f"{_KINDS[kind]} {architecture // 10}.{architecture % 10}{suffix}"
        position += header + payload


def _section(file: BinaryIO) -> tuple[int, int] | None:
    # Headers only: `get_section_by_name` would parse every section, symbol tables included.
    try:
        elf = ELFFile(file)
        for number in range(elf.num_sections()):
            header = elf._get_section_header(number)
            if elf._get_section_name(header) == ".nv_fatbin":
                return header["sh_offset"], header["sh_size"]
    except (ELFError, OSError, OverflowError, TypeError, ValueError):
        pass
    return None
