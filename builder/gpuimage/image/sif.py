"""The Singularity Image Format: a header, a table of objects, and the objects.

`apptainer sif` stamps a file with the time and a random id, copies the filesystem into it, and
has to be installed. Reading and writing the table here gives identical bytes, and lets any machine
read a manifest. The layout is that of the apptainer/sif library, version 01.
"""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuimage.errors import Failure

DEFINITION, PARTITION, JSON = 0x4001, 0x4004, 0x4006
DATA_START = 32768

_LAUNCH = b"#!/usr/bin/env run-singularity\n"
_MAGIC = b"SIF_MAGIC\0"
_AMD64 = b"02\0"
_HEADER = struct.Struct("<32s10s3s3s16s8q")
_DESCRIPTOR = struct.Struct("<i?3I7q128s384s")
_TABLE_START, _SLOTS = 4096, 48
_GROUP = 0xF0000001
_PRIMARY_SQUASHFS = struct.pack("<ii", 1, 2)


@dataclass(frozen=True)
class Object:
    kind: int
    name: str
    offset: int
    size: int
    is_root: bool = False


def header(objects: Sequence[Object], time: int) -> bytes:
    """Everything before the first object."""
    table_size = _SLOTS * _DESCRIPTOR.size
    data_start = end = _TABLE_START + table_size
    table = b""
    for number, each in enumerate(objects, 1):
        padded, end = each.offset + each.size - end, each.offset + each.size
        extra = _PRIMARY_SQUASHFS + _AMD64 if each.is_root else b""
        place = (each.offset, each.size, padded)
        table += _DESCRIPTOR.pack(
            each.kind, True, number, _GROUP, 0, *place, time, time, 0, 0, each.name.encode(), extra
        )
    layout = (_SLOTS - len(objects), _SLOTS, _TABLE_START, table_size, data_start, end - data_start)
    start = _HEADER.pack(_LAUNCH, _MAGIC, b"01", _AMD64, b"", time, time, *layout)
    return (start.ljust(_TABLE_START, b"\0") + table).ljust(DATA_START, b"\0")


def objects(path: Path) -> list[Object]:
    with path.open("rb") as file:
        start = file.read(_HEADER.size)
        if len(start) < _HEADER.size or _HEADER.unpack(start)[1] != _MAGIC:
            raise Failure(f"{path} is not a SIF image", "is it the right file?")
        slots, table_start = _HEADER.unpack(start)[8:10]
        length = os.fstat(file.fileno()).st_size
        if not (0 < slots <= 4096 and 0 < table_start <= length - slots * _DESCRIPTOR.size):
            raise damaged(path)
        file.seek(table_start)
        rows = list(_DESCRIPTOR.iter_unpack(file.read(slots * _DESCRIPTOR.size)))
    found = [
        Object(
            kind,
            name.rstrip(b"\0").decode(errors="replace"),
            offset,
            size,
            kind == PARTITION and extra.startswith(_PRIMARY_SQUASHFS),
        )
        for kind, used, _, _, _, offset, size, *_, name, extra in rows
        if used
    ]
    if any(min(each.offset, each.size) < 0 or each.offset + each.size > length for each in found):
        raise damaged(path)
    return found


def root(path: Path) -> Object:
    """The object that holds the root filesystem."""
    for each in objects(path):
        if each.is_root:
            return each
    raise Failure(f"{path} has no squashfs root", "encrypted and OCI-mode images are not supported")


def read(path: Path, name: str) -> bytes | None:
    """A small object's content."""
    for each in objects(path):
        if each.name == name and each.size < 20_000_000:
            with path.open("rb") as file:
                return os.pread(file.fileno(), each.size, each.offset)
    return None


def damaged(path: Path) -> Failure:
    return Failure(f"{path} is damaged or cut short", "build, pull or copy the image again")
