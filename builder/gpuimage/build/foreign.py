"""A manifest for an image that has none, read from its files. Nothing in the image is run."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuimage import files, layers, paths, progress, room
from gpuimage.build import repack
from gpuimage.compat import survey, versions
from gpuimage.image import manifest as manifests
from gpuimage.image import parts, sif
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image
from gpuimage.layers import nvidia
from gpuimage.runtime import root
from gpuimage.runtime.fetch import ensure_runtime
from gpuimage.sources import Sources
from gpuimage.spec.site import Site

_VERSION = re.compile(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}")
_LARGEST_MANIFEST = 20_000_000


def manifest_of(image: Image, site: Site) -> Manifest:
    """The image's own manifest, or one that is read from it now."""
    return image.manifest or read(image.path, image.name, site)


def read(image: Path, name: str, site: Site) -> Manifest:
    size = sif.root(image).size
    runtime = ensure_runtime(site, Sources.of(site))
    room.require({files.private_tmp(): 2 * size})
    with progress.step(f"reading {name}'s binaries"), files.workspace(files.private_tmp()) as work:
        root.unpack(image, work / "root", runtime)
        repack.settle(work / "root")
        return of_tree(work / "root", name)


def of_tree(tree: Path, name: str) -> Manifest:
    """A tree that gpuimage built has a manifest among its files, whoever packed it."""
    carried = tree.resolve() / paths.METADATA.lstrip("/") / "manifest.json"
    if os.path.realpath(carried) == str(carried) and carried.is_file():  # no link to the host
        with carried.open("rb") as file:
            return manifests.parse(file.read(_LARGEST_MANIFEST), name)
    return describe(tree, name)


def describe(tree: Path, name: str) -> Manifest:
    names = list(parts.walk(tree))
    packages = list(_packages(names))
    found = {package["name"]: package["version"] for package in packages}
    cuda, cudnn = nvidia.installed(found)
    frameworks = {
        layer.name: version.partition("+")[0]
        for package, version in sorted(found.items(), reverse=True)
        if (layer := layers.claiming(package))
    }
    local = re.search(r"\+cu(\d+)(\d)", found.get("torch", ""))
    return Manifest(
        name=name,
        frameworks=frameworks,
        python=_newest(
            names, r"(?:^|/)lib/python(3\.\d+)/(?:site|dist)-packages/.", r"bin/python(3\.\d+)$"
        ),
        cuda=_plausible(cuda or (local and f"{local[1]}.{local[2]}"))
        or _newest(names, r"/libcudart[^/]*\.so\.(\d+\.\d+)"),
        cudnn=_plausible(cudnn) or _newest(names, r"/libcudnn\.so\.(\d+(?:\.\d+)?)"),
        code=survey.summarise(survey.scan(tree, names)),
        packages=tuple(packages),
    )


def _packages(names: Sequence[str]) -> Iterator[dict[str, str]]:
    seen = set()
    for pattern, source in (
        (r"/conda-meta/([^/]+)-([^-/]+)-[^-/]+\.json$", "conda"),
        (r"/(?:site|dist)-packages/([^-/]+)-([^-/]+)[^/]*\.(?:dist|egg)-info$", "pypi"),
    ):
        for match in filter(None, (re.search(pattern, name) for name in names)):
            if match[0].isprintable() and (key := canonicalize_name(match[1])) not in seen:
                seen.add(key)
                name = key if source == "pypi" else match[1]
                yield {"name": name, "version": match[2], "source": source}


def _newest(names: Sequence[str], *patterns: str) -> str | None:
    """The highest version that the first pattern to match any path finds."""
    for pattern in map(re.compile, patterns):
        if found := [match[1] for name in names if (match := pattern.search(name))]:
            return _plausible(max(found, key=versions.numbers))
    return None


def _plausible(version: str | None) -> str | None:
    """File names can say anything, and a manifest that holds nonsense cannot be read back."""
    return version if version and _VERSION.fullmatch(version) else None
