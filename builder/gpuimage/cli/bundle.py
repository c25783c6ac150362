"""Write one relocatable folder with the image, the launcher, a Python and an Apptainer, for a
cluster that has no internet at all."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuimage import bundle, console, shell
from gpuimage.image import store
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a name, a digest or a SIF file")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default: NAME-bundle")


def run(args: Namespace) -> None:
    site = sites.current()
    image = store.find(args.image, site)
    folder = (args.output or Path(f"{image.name}-bundle")).absolute()
    bundle.write(image, folder, site)
    console.say(f"copy it anywhere, then: {shell.quote(folder.name)}/gpuimage run job.py")
    print(folder)
