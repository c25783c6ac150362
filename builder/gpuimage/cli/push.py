"""Send an image to an OCI registry. Its reference by digest is printed."""

from argparse import ArgumentParser, Namespace

from gpuimage import console, files
from gpuimage.build import foreign
from gpuimage.cli import options
from gpuimage.engines import transfer
from gpuimage.engines.client import is_engine_reference
from gpuimage.errors import Failure
from gpuimage.image import sif, store
from gpuimage.image.store import Image
from gpuimage.registry import reference as references
from gpuimage.registry.client import Repository
from gpuimage.registry.push import push
from gpuimage.registry.reference import Reference
from gpuimage.sources import Sources
from gpuimage.spec import site as sites
from gpuimage.spec.site import Site


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "image",
        metavar="IMAGE",
        help="a name, a digest, a SIF file, docker-daemon:NAME or podman:NAME",
    )
    add(
        "reference",
        nargs="?",
        metavar="REF",
        help="oras://HOST/REPOSITORY:TAG, or NAME[:TAG] in the default registry (default: the "
        "image's name there); docker://... for a Docker or Podman image",
    )
    add("--site", metavar="NAME|FILE", help="the site whose registry and CA to use")
    options.add_json(parser)


def run(args: Namespace) -> None:
    site = sites.current(args.site)
    if not is_engine_reference(args.image):
        image = store.find(args.image, site)
        sif.root(image.path)
        pushed = _push_sif(image, _destination(args.reference or image.name.lower(), site), site)
    elif not args.reference:
        raise Failure(f"{args.image} needs a destination", "add docker://HOST/REPOSITORY:TAG")
    elif (pushed := _destination(args.reference, site)).scheme == "docker":
        transfer.push(args.image, pushed, site)
    else:
        with files.workspace(files.private_tmp()) as work:
            transfer.to_sif(args.image, work / "image.sif", pushed.name)
            pushed = _push_sif(Image(work / "image.sif", pushed.name), pushed, site)
    if args.json:
        console.print_json({"reference": str(pushed), "digest": pushed.digest})
    else:
        print(pushed)


def _destination(text: str, site: Site) -> Reference:
    reference = references.resolve(text, site)
    if reference.digest:
        raise Failure(f"cannot push to a digest: {reference}", "end it with :TAG")
    return reference


def _push_sif(image: Image, reference: Reference, site: Site) -> Reference:
    if reference.scheme != "oras":
        raise Failure(
            f"{image.name} is a SIF file, which docker:// cannot hold",
            f"push it to {str(reference).replace('docker', 'oras', 1)}",
        )
    repository = Repository(reference, Sources.of(site), to_push=True)
    return push(image, foreign.manifest_of(image, site), repository)
