"""From parts to a SIF file."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuimage.image import sif, squashfs
from gpuimage.image.parts import Part


def assemble(
    parts: Sequence[Part], path: Path, compression: str, documents: Mapping[str, str] | None = None
) -> str:
    """Write an image, and return its SHA-256. `documents` can be read without mounting it."""
    digest = hashlib.sha256()
    with path.open("wb") as out, ThreadPoolExecutor(1) as beside:
        hashing = beside.submit(digest.update, b"")
        for chunk in _chunks(parts, compression, documents or {}):
            hashing.result()
            hashing = beside.submit(digest.update, chunk)
            out.write(chunk)
    return digest.hexdigest()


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
