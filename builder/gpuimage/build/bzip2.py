"""Old conda packages are bzip2 archives, which rattler unpacks on one core: 40 s for cuDNN 7.

lbzip2 uses every core, and little more than half the processor time. So it decodes the large ones,
and rattler gets the same tar in conda's newer wrapping, which it reads at once.
"""

from pathlib import Path
from zipfile import ZipFile

import zstandard

from gpuimage import conda, files, limits, process
from gpuimage.errors import Failure
from gpuimage.sources import CHANNEL
from gpuimage.spec.lock import Package

# It needs only glibc 2.17. One fixed file spares loading the channel's index.
LBZIP2 = Package(
    "lbzip2",
    "2.5",
    CHANNEL,
    "linux-64/lbzip2-2.5-hb9d3cd8_1.conda",
    "d8fc013dfc8d248088e13224ec8fd448de6db407bf4842e6035368c6926f613a",
)
_WORTH_IT = 10_000_000


def quick_to_unpack(archive: Path, channel: conda.Channel, folder: Path) -> Path:
    """An archive with the same files: a new one in `folder` or, if that fails, the given one."""
    if not archive.name.endswith(".tar.bz2") or archive.stat().st_size < _WORTH_IT:
        return archive
    try:
        with files.workspace(folder) as work:
            return _rewrap(_decode(archive, channel, work), folder)
    except (Failure, OSError):  # a mirror without lbzip2, or a folder where no program may run
        return archive


def _decode(archive: Path, channel: conda.Channel, work: Path) -> Path:
    conda.install({LBZIP2: channel.download(LBZIP2)}, work / "tool", "/", work / "unpacked")
    (link := work / archive.name).symlink_to(archive.absolute())  # the result appears beside it
    options = ["--decompress", "--force", f"-n{limits.workers()}"]
    process.run([work / "tool/bin/lbzip2", *options, link], f"decoding {archive.name}", env={})
    return link.with_suffix("")


def _rewrap(tar: Path, folder: Path) -> Path:
    wrapped = folder / f"{tar.stem}.conda"
    with (
        files.blaming(wrapped),
        tar.open("rb") as source,
        ZipFile(wrapped, "w") as outer,
        outer.open(f"pkg-{tar.name}.zst", "w", force_zip64=True) as inner,
    ):
        zstandard.ZstdCompressor(level=-5).copy_stream(source, inner)
    return wrapped
