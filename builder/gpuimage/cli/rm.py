"""Remove an image from your store. One that a job needs stays until `prune` finds it unused."""

import shlex
from argparse import ArgumentParser, Namespace

from gpuimage import cleanup, console, files
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.store import Image, Store
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a name or a digest")


def run(args: Namespace) -> None:
    own, site = store.own(), sites.current()
    images = {reference: store.find(reference, site) for reference in args.images}
    for image in images.values():
        if not image.is_stored or image.path.resolve() != own.path(image.sha256).resolve():
            raise Failure(
                f"{image.path} is not in your store", "gpuimage removes only what it stored"
            )
    with files.locked(own.root / ".lock"):
        for reference, image in images.items():
            if image.path.exists():
                console.say(f"removed {image.name}{_remove(own, reference, image)}")


def _remove(own: Store, reference: str, image: Image) -> str:
    """Remove the name, or every name of a digest, and tell what became of the file."""
    names = [name for name, sha256 in own.pointers("names").items() if sha256 == image.sha256]
    gone = [reference] if reference in names else names
    for name in gone:
        (own.root / "names" / name).unlink()
    waiting = [job for name in gone for job in cleanup.may_ask_for(name)]
    if waiting:
        console.warn(
            f"slurm job {waiting[0]} is queued, and may ask for {image.name} when it starts",
            f"to undo this: gpuimage pull {shlex.quote(str(image.path))} --name {image.name}",
        )
    if others := [name for name in names if name not in gone]:
        return f"; its file stays, as {', '.join(others)}"
    own.forget_projects(image.sha256)
    if user := cleanup.user_of(own, image.sha256) or (waiting and "a queued job may need it"):
        return f"; its file stays until a later `gpuimage prune`, because {user}"
    return f", and freed {console.size(cleanup.delete(own, image.sha256))}"
