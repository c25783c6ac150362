"""Show what an image holds, and what it needs of a GPU."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from gpuimage import console, files
from gpuimage.build import foreign
from gpuimage.cli import options, report
from gpuimage.image import sbom, sif, store
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a name, a digest or a SIF file")
    parser.add_argument("--verify", action="store_true", help="read it all, and compare its digest")
    parser.add_argument("--sbom", action="store_true", help="print its packages as CycloneDX")
    options.add_json(parser)


def run(args: Namespace) -> None:
    site = sites.current()
    image = store.find(args.image, site)
    if args.verify and files.sha256(image.path) != image.sha256:
        raise sif.damaged(image.path)
    manifest = foreign.manifest_of(image, site)
    name = image.name if image.is_stored else manifest.name
    if args.sbom:
        console.print_json(sbom.cyclonedx(name, image.sha256, manifest))
        return
    if args.json:
        details = {
            "packages": manifest.packages,
            "path": str(image.path),
            "sha256": image.sha256,
            "code": list(map(asdict, manifest.code)),
            "env": manifest.env,
        }
        console.print_json(report.of_manifest(name, manifest) | details)
        return
    rows = [
        ("name", name),
        ("frameworks", report.frameworks(manifest.frameworks)),
        ("CUDA", manifest.cuda or "-"),
        ("cuDNN", manifest.cudnn or "-"),
        ("Python", manifest.python or "-"),
        ("packages", f"{len(manifest.packages)} (--json lists them)"),
        ("driver", report.driver_needed(manifest.needs)),
        ("GPUs", report.gpus_served(manifest.needs)),
    ]
    for code in manifest.code:
        ptx = f"; PTX {' '.join(code.ptx)}" if code.ptx else ""
        rows.append((f"  {code.name}", " ".join(code.sm) + ptx))
    size = console.size(image.path.stat().st_size)
    console.print_table(
        [*rows, ("size", size), ("sha256", image.sha256), ("path", str(image.path))]
    )
