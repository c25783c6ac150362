"""From parts to a SIF file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuimage.image import sif, squashfs
from gpuimage.image.parts import Part


def assemble(
    parts: Sequence[Part], path: Path, compression: str, documents: Mapping[str, str] | None = None
) -> None:
    """Write an image. `documents` are the texts that can be read without mounting it."""
    with path.open("wb") as out:
        out.seek(sif.DATA_START)
        squashfs.write(parts, out, compression)
        size = out.tell() - sif.DATA_START
        objects = [sif.Object(sif.PARTITION, "", sif.DATA_START, size, is_root=True)]
        for name, text in (documents or {}).items():
            kind = sif.JSON if name.endswith(".json") else sif.DEFINITION
            objects.append(sif.Object(kind, name, out.tell(), out.write(text.encode())))
        out.seek(0)
        out.write(sif.header(objects, squashfs.TIME))
