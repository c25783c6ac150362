"""Describe an image that has no manifest, from its files. Nothing in the image is run."""

import os
from pathlib import Path

from gpuimage.compat import binaries
from gpuimage.convert import (
    cpu_builds,
    cupy_headers,
    inventory,
    linkers,
    repack,
    triton_launcher,
    unlinked,
    unsearched,
)
from gpuimage.convert.image_files import ImageFiles
from gpuimage.convert.image_misfits import Misfits
from gpuimage.fetch.sources import Sources
from gpuimage.host import disk_space, files, paths, progress
from gpuimage.image import manifest as manifests
from gpuimage.image import parts, sif
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image
from gpuimage.runtime import unpacking
from gpuimage.runtime.provision import ensure_runtime
from gpuimage.spec.site import Site

_LARGEST_MANIFEST = 20_000_000


def manifest_of(image: Image, site: Site) -> Manifest:
    """Return the image's own manifest, or else read one from its files."""
    return image.manifest or read(image.path, image.name, site)


def read(image: Path, name: str, site: Site) -> Manifest:
    size = sif.root(image).size
    runtime = ensure_runtime(site, Sources.of(site))
    disk_space.require({files.private_tmp(): 2 * size})
    with progress.step(f"reading {name}'s binaries"), files.work_dir(files.private_tmp()) as work:
        unpacking.unpack(image, work / "root", runtime)
        repack.prepare(work / "root")
        return of_tree(work / "root", name)


def of_tree(tree: Path, name: str) -> Manifest:
    """Describe an unpacked image. One that gpuimage built has a manifest among its files."""
    own = tree.resolve() / paths.METADATA.lstrip("/") / "manifest.json"
    if os.path.realpath(own) == str(own) and own.is_file():  # no link to the host
        with own.open("rb") as file:
            return manifests.parse(file.read(_LARGEST_MANIFEST), name)
    names = list(parts.walk(tree))
    scan, image = binaries.scan(tree, names), ImageFiles.of_tree(tree, names)
    manifest = inventory.describe(tree, names, scan, name)
    if (image.root / paths.RUNTIME / "env").is_dir():  # an engine keeps the variables elsewhere
        linker = linkers.OfImage(image)
        manifest = unsearched.noted(manifest, image.root, names, scan, linker)
        lacking = unlinked.unmet(manifest, names, scan, linker)
        manifest = manifest._replace(code=(*manifest.code, *lacking))
    unmet = (
        *cpu_builds.unmet(image.root, names, scan),
        *triton_launcher.unmet_in_image(manifest, names),
        *Misfits(image, names, scan).of_imports(),
    )
    return cupy_headers.noted_in_image(manifest._replace(code=manifest.code + unmet), names)
