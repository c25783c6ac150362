"""One folder that runs an image on a machine with no internet, no Python and no Apptainer.

gpuimage    the launcher, a shell script
image.sif   the image
lib/        this package
tools/      Python and Apptainer, from conda-forge
"""

import shutil
from pathlib import Path

from gpuimage import files, paths, progress, room
from gpuimage.errors import Failure
from gpuimage.image import sif
from gpuimage.image.store import Image
from gpuimage.runtime import fetch
from gpuimage.sources import Sources
from gpuimage.spec.site import Site

_OLDEST_GLIBC = "2.17"
_UNUSED = ("include", "share", "conda-meta", "etc/conda", "libexec/cni", "lib/python3.11/test")

# `-I` shuts out PYTHONHOME, PYTHONPATH and ~/.local. `-B` leaves the folder as it is.
_LAUNCHER = """\
#!/bin/sh
self=$(command -p readlink -f -- "$0") || exit 125
here=${self%/*}
export GPUIMAGE_LAUNCHER="$here/gpuimage" GPUIMAGE_TOOLS="$here/tools/bin"
export GPUIMAGE_IMAGE="${GPUIMAGE_IMAGE:-$here/image.sif}"
exec "$here/tools/bin/python3.11" -I -B "$here/lib" "$@"
"""
_MAIN = """\
import sys

from gpuimage.cli import main

try:
    sys.exit(main())
except ModuleNotFoundError:
    sys.exit("error: a bundle has only run, shell, selftest, check and submit")
"""


def write(image: Image, folder: Path, site: Site) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Failure(f"{folder} exists", "remove it, or name another folder with --output")
    sif.root(image.path)
    room.require({folder.parent: image.path.stat().st_size + 1_200_000_000})
    draft = folder.with_name(f".{folder.name}.{files.unique_name()}")
    try:
        draft.mkdir()
        with progress.step("fetching Python and Apptainer"):
            _add_tools(draft / "tools", Sources.of(site))
        with progress.step(f"copying {image.name}"):
            _add_image(image, draft / "image.sif")
        _add_launcher(draft)
        (draft / ".work.lock").unlink()
        draft.rename(folder)
    finally:
        files.remove_tree(draft)


def _add_tools(tools: Path, origin: Sources) -> None:
    # Python and Apptainer find their files from their own place. The prefix that is written into
    # the packages is one that no host has, so that nothing of a host's is taken in their stead.
    specs = (*fetch.SPECS, "python=3.11")
    fetch.install(specs, tools, origin, glibc=_OLDEST_GLIBC, prefix="/nonexistent")
    for name in _UNUSED:
        files.remove_tree(tools / name)
    for link in [path for path in tools.rglob("*") if path.is_symlink() and not path.is_file()]:
        link.unlink()  # HTCondor refuses to transfer a link to a folder


def _add_image(image: Image, path: Path) -> None:
    shutil.copyfile(image.path, path)
    if image.is_stored and (sidecar := image.path.with_suffix(".json")).exists():
        shutil.copyfile(sidecar, path.with_suffix(".json"))


def _add_launcher(folder: Path) -> None:
    """A launch needs only the standard library; a batch script also needs Jinja."""
    import jinja2
    import markupsafe

    skipped = shutil.ignore_patterns("__pycache__", "*.so")
    for package in (paths.PACKAGE, *(Path(each.__path__[0]) for each in (jinja2, markupsafe))):
        shutil.copytree(package, folder / "lib" / package.name, ignore=skipped)
    files.write_text(folder / "lib" / "__main__.py", _MAIN)
    files.write_text(folder / "gpuimage", _LAUNCHER, executable=True)
