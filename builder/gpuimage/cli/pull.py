"""Put an image in the store: from a registry, from a SIF file, or from Docker or Podman."""

import os
import re
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from gpuimage import console, files
from gpuimage.cli import options, report
from gpuimage.compat.verdict import Gpu, Needs, judge
from gpuimage.engines.client import is_engine_reference
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image
from gpuimage.registry import intake
from gpuimage.registry import reference as references
from gpuimage.registry.client import Repository
from gpuimage.registry.pull import pull
from gpuimage.runtime.fetch import ensure_runtime
from gpuimage.sources import Sources
from gpuimage.spec import site as sites
from gpuimage.spec.recipe import check_name, name_from
from gpuimage.spec.site import Site


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "reference",
        metavar="REF",
        help="oras://HOST/REPOSITORY[:TAG|@DIGEST], NAME[:TAG] in the default registry, "
        "docker://..., a SIF file, docker-daemon:NAME or podman:NAME",
    )
    parser.add_argument(
        "--name", help="its name in the store (default: the repository's or file's)"
    )
    options.add_target(parser)
    options.add_json(parser)


def run(args: Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    site, text = sites.current(args.site), args.reference
    gpus = options.target(args, site, allow_unknown=True)
    name = None if args.name is None else check_name(args.name)
    announced = None
    if "://" not in text and (local := _local(text, name, site)):
        image = local
    else:
        repository = Repository(references.resolve(text, site), Sources.of(site))
        name = name or name_from(repository.reference.name)
        artifact = repository.artifact()
        if announced := artifact.needs(str(repository.reference)):
            _warn(name, announced, gpus)
        image = pull(repository, artifact, name, site)
    manifest = image.manifest or Manifest(image.name)
    if manifest.needs != announced:
        _warn(image.name, manifest.needs, gpus)
    _equip(site)
    console.say(f"stored as {image.name}; {console.size(image.path.stat().st_size)}")
    if args.json:
        place = {"path": str(image.path), "sha256": image.sha256}
        console.print_json(report.of_manifest(image.name, manifest) | place)
    else:
        print(image.path)


def _local(text: str, name: str | None, site: Site) -> Image | None:
    """Store an image of this machine. None means that the text names one in a registry."""
    if os.path.isfile(text):
        return intake.copy(Path(text), name or _name_of(Path(text)), site)
    if text.endswith((".sif", "/")) or text.startswith(("/", ".", "~")):
        raise Failure(f"there is no SIF file {text}", "check its path")
    if not is_engine_reference(text):
        return None
    from gpuimage.engines import transfer

    name = name or name_from(re.split("[:@]", text.partition(":")[2].rpartition("/")[2])[0])
    with files.workspace(store.own().root) as work:
        sha256 = transfer.to_sif(text, file := work / "image.sif", name)
        return intake.already_stored(sha256, name) or intake.move(file, sha256, name, site, text)


def _name_of(path: Path) -> str:
    """A file out of a store is named by its digest, which would be no help."""
    stem = path.name.removesuffix(".sif")
    manifest = Image(path, stem).manifest if re.fullmatch(r"[0-9a-f]{64}", stem) else None
    return name_from(manifest.name if manifest else stem)


def _warn(name: str, needs: Needs, gpus: Sequence[Gpu]) -> None:
    for verdict in (judge(needs, gpu) for gpu in dict.fromkeys(gpus)):
        if verdict.outcome in ("fails", "jit"):
            console.warn(verdict.sentence(name))


def _equip(site: Site) -> None:
    """GPU nodes cannot fetch a runtime. The image is worth keeping even if this node cannot."""
    try:
        ensure_runtime(site, Sources.of(site))
    except Failure as error:
        console.warn(f"the image is stored, but cannot run here yet: {error.message}", error.hint)
