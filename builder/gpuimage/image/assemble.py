"""From parts to a SIF file."""

import errno
import fcntl
import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import FileIO
from pathlib import Path

from gpuimage import files
from gpuimage.image import sif, squashfs
from gpuimage.image.parts import Part

_BLOCK = 8 << 20


def assemble(
    parts: Sequence[Part], path: Path, compression: str, documents: Mapping[str, str] | None = None
) -> str:
    """Write an image, and return its SHA-256. `documents` can be read without mounting it.

    It goes past the page cache where the filesystem allows. Filling that with gigabytes can take
    several times as long as the disk does, and pushes out what a login node's other users need.
    """
    digest = hashlib.sha256()
    with files.blaming(path), FileIO(path, "w") as out, ThreadPoolExecutor(1) as beside:
        with suppress(OSError):
            fcntl.fcntl(out, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
        writing = beside.submit(_write, out, memoryview(b""))
        for block in _aligned(_chunks(parts, compression, documents or {})):
            earlier, writing = writing, beside.submit(_write, out, block)
            digest.update(block)
            earlier.result()
        writing.result()
    return digest.hexdigest()


def _write(out: FileIO, block: memoryview) -> None:
    while block:
        try:
            block = block[out.write(block) :]
        except OSError as error:
            if error.errno != errno.EINVAL or not fcntl.fcntl(out, fcntl.F_GETFL) & os.O_DIRECT:
                raise
            fcntl.fcntl(out, fcntl.F_SETFL, 0)  # it takes only whole sectors, unlike the last block


def _aligned(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    """The same bytes in equal blocks that start on a page. Two buffers take turns."""
    block, other = (memoryview(mmap.mmap(-1, _BLOCK)) for _ in range(2))
    filled = 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while taken := min(len(rest), _BLOCK - filled):
            block[filled : filled + taken], rest = rest[:taken], rest[taken:]
            if (filled := filled + taken) == _BLOCK:
                yield block
                block, other, filled = other, block, 0
    yield block[:filled]


def _chunks(
    parts: Sequence[Part], compression: str, documents: Mapping[str, str]
) -> Iterator[bytes]:
    frame = squashfs.frame(parts, compression)
    objects = [sif.Object(sif.PARTITION, "", sif.DATA_START, frame.size, is_root=True)]
    for name, text in documents.items():
        kind = sif.JSON if name.endswith(".json") else sif.DEFINITION
        start = objects[-1].offset + objects[-1].size
        objects.append(sif.Object(kind, name, start, len(text.encode())))
    yield sif.header(objects, squashfs.TIME)
    yield frame.superblock
    for part in parts:
        yield from part.chunks()
    yield frame.tables
    yield from (text.encode() for text in documents.values())
