"""Tell whether an image will run on these GPUs. The exit status is 1 if it fails on any."""

from argparse import ArgumentParser, Namespace

from gpuimage import console
from gpuimage.cli import options, report
from gpuimage.compat.verdict import Needs, Verdict, judge
from gpuimage.errors import Failure, UsageError
from gpuimage.image import store
from gpuimage.launch import driver
from gpuimage.launch.choice import choose
from gpuimage.spec import lock as locks
from gpuimage.spec import recipe as recipes
from gpuimage.spec import site as sites
from gpuimage.spec.site import Site


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "image",
        nargs="?",
        metavar="IMAGE",
        help="a name, a digest, a SIF file, a shipped recipe or oras://... "
        "(default: the one that `run` takes)",
    )
    options.add_target(parser)
    options.add_json(parser)


def run(args: Namespace) -> int:
    site = sites.current(args.site)
    is_remote = "://" in (args.image or "")
    needs = _announced(args.image, site) if is_remote else _needs(args.image, site)
    gpus = options.target(args, site, allow_unknown=True) or driver.probe().gpus
    if not gpus:
        raise UsageError(
            "there is no GPU to check against",
            "give --gpu MODEL --driver VERSION, or describe the cluster: gpuimage site detect",
        )
    silent = ("the registry does not say what it needs; pull it, and check again",)
    verdicts = [
        judge(needs, gpu) if needs else Verdict(gpu, "unknown", silent)
        for gpu in dict.fromkeys(gpus)
    ]
    ok = not any(verdict.fails for verdict in verdicts)
    if args.json:
        rows = [
            {
                "gpu": each.gpu.name,
                "capability": each.gpu.capability,
                "driver": each.gpu.driver,
                "verdict": each.outcome,
                "reasons": each.reasons,
            }
            for each in verdicts
        ]
        console.print_json({"ok": ok, "gpus": rows})
    else:
        print(report.verdict_table(verdicts))
    return 0 if ok else 1


def _announced(text: str, site: Site) -> Needs | None:
    """By a registry's annotations. The image itself is not fetched."""
    from gpuimage.registry.client import Repository
    from gpuimage.registry.reference import parse
    from gpuimage.sources import Sources

    reference = parse(text)
    return Repository(reference, Sources.of(site)).artifact().needs(str(reference))


def _needs(reference: str | None, site: Site) -> Needs:
    try:
        image = store.find(reference, site) if reference else choose([], site).images[0]
    except Failure:
        recipe = recipes.shipped().get(reference) if reference else recipes.nearest()
        if recipe is None or (lock := locks.load(locks.path_for(recipe))) is None:
            raise
        console.say("it is not built yet, so this goes by its lock and not by its binaries")
        return lock.stack.needs
    if image.manifest:
        return image.manifest.needs
    from gpuimage.build import foreign

    return foreign.manifest_of(image, site).needs
