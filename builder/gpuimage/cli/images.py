"""List the stored images: your own, then those of the site's shared stores."""

from argparse import ArgumentParser, Namespace

from gpuimage import console
from gpuimage.cli import options, report
from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.image.manifest import Manifest
from gpuimage.image.store import Image
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    options.add_json(parser)


def run(args: Namespace) -> None:
    own = store.own()
    rows = [("NAME", "FRAMEWORK", "CUDA", "SIZE", "DIGEST", "")]
    listed = []
    for name, image in store.named(sites.current()).items():
        manifest, size = _manifest(image), image.path.stat().st_size
        marks = {"default": name == own.default, "shared": image.path != own.path(image.sha256)}
        layers = (report.frameworks(manifest.frameworks), manifest.cuda or "-")
        remark = " ".join(mark for mark, holds in marks.items() if holds)
        rows.append((name, *layers, console.size(size), image.sha256[:12], remark))
        place = {"path": str(image.path), "sha256": image.sha256, "size": size}
        listed.append(report.of_manifest(name, manifest) | place | marks)
    if args.json:
        console.print_json({"images": listed})
    elif listed:
        console.print_table(rows)
    else:
        console.say("there is no image yet; `gpuimage recipes` lists some to build")


def _manifest(image: Image) -> Manifest:
    """One damaged image must not hide the others."""
    try:
        return image.manifest or Manifest(image.name)
    except Failure as damage:
        console.warn(damage.message, damage.hint)
        return Manifest(image.name)
