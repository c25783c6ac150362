"""Make an image the one that `run` takes outside a project."""

from argparse import ArgumentParser, Namespace

from gpuimage import console
from gpuimage.image import store
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a name, a digest or a SIF file")


def run(args: Namespace) -> None:
    site = sites.current()
    image = store.find(args.image, site)
    _ = image.manifest  # a file that is no image is refused now, not in a job
    by_name = store.named(site).get(image.name) == image
    store.own().set_default(image.name if by_name else str(image.path))
    console.say(f"{image.name} is now the default image")
