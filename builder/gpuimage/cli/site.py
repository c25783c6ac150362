"""Describe a cluster's GPUs and drivers, for `build`, `check` and `submit` to aim at."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from gpuimage import console, shell
from gpuimage.cli import batch, options
from gpuimage.cluster import schedulers, submission
from gpuimage.cluster.job import Scheduler
from gpuimage.compat import models, versions
from gpuimage.errors import Failure, UsageError, choices
from gpuimage.launch import driver as drivers
from gpuimage.runtime import apptainer
from gpuimage.spec import site as sites
from gpuimage.spec.recipe import check_name, name_from
from gpuimage.spec.site import SCHEDULERS, GpuType, Site


def arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(function: Callable[[Namespace], None], name: str, summary: str) -> ArgumentParser:
        sentence = f"{summary[0].upper()}{summary[1:]}."
        own = actions.add_parser(name, help=summary, description=sentence, allow_abbrev=False)
        own.set_defaults(action=function)
        return own

    detect = action(_detect, "detect", "read the GPU types from Slurm or HTCondor, and save them")
    detect.add_argument("--name", help="default: the cluster's own")
    detect.add_argument("--scheduler", choices=SCHEDULERS, help="default: the one that is here")
    detect.add_argument(
        "--probe",
        action="store_true",
        help="submit a short job to each type, to learn its model and driver",
    )
    batch.add_queue(detect)
    batch.add_patience(detect)

    add = action(_add, "add", "add GPU types by hand")
    add.add_argument("name", metavar="NAME", help="a saved site, or a new one")
    add.add_argument(
        "--gpu",
        action="append",
        required=True,
        metavar="[GRES=]MODEL",
        help="a40, or tesla=p100 where the scheduler has another name for it, or tesla=6.0",
    )
    add.add_argument("--driver", metavar="VERSION", help="535.104, or the CUDA level: 12.2")
    add.add_argument(
        "--partition", action="append", default=[], help="a partition that has these GPUs"
    )
    add.add_argument("--scheduler", choices=SCHEDULERS, help="the one that `submit` uses")

    show = action(_show, "show", "show a site")
    show.add_argument("name", nargs="?", metavar="NAME|FILE", help="default: the default site")
    show.add_argument("--site", dest="other", metavar="NAME|FILE", help="the same")
    for reporting in (detect, add, show):
        options.add_json(reporting)
    action(_use, "use", "make a saved site the default").add_argument("name", metavar="NAME")
    action(_node, "node", "print this node's GPUs and runtime as JSON, as a probe job does")


def run(args: Namespace) -> None:
    args.action(args)


def _detect(args: Namespace) -> None:
    scheduler = schedulers.find(args.scheduler)
    cluster, kinds = scheduler.detect()
    if not kinds:
        raise Failure(
            f"{scheduler.name} lists no GPU",
            "name them yourself: gpuimage site add NAME --gpu MODEL",
        )
    site = _saved(args.name or name_from(cluster or scheduler.name))
    kinds = [_keeping(kind, next(filter(kind.overlaps, site.gpus), None)) for kind in kinds]
    site = replace(site, scheduler=scheduler.name, gpus=tuple(kinds))
    _save(_probed(site, scheduler, args) if args.probe else site, args)


def _probed(site: Site, scheduler: Scheduler, args: Namespace) -> Site:
    answers = submission.on_each_type(
        scheduler,
        site.over(sites.current()),
        [*shell.own_command(), "site", "node"],
        batch.settings(args),
        args.queue_timeout,
    )
    kinds = (_learnt(kind, answers[kind]) if kind in answers else kind for kind in site.gpus)
    runtimes = (each.get("runtime") for each in answers.values() if isinstance(each, dict))
    runtime = site.runtime or next(filter(None, runtimes), None)
    return replace(site, gpus=tuple(kinds), runtime=runtime)


def _keeping(kind: GpuType, earlier: GpuType | None) -> GpuType:
    """What a probe or the user found out outlasts a plain `detect`."""
    if earlier is None:
        return kind
    known = earlier if earlier.capability else kind
    return replace(
        kind, model=known.model, capability=known.capability, driver=kind.driver or earlier.driver
    )


def _learnt(kind: GpuType, answer: submission.Answer) -> GpuType:
    if isinstance(answer, str) or not answer["gpus"]:
        why = answer if isinstance(answer, str) else answer["error"] or "its job saw no GPU"
        console.warn(f"{kind.gres} was not probed: {why}")
        return kind
    card = answer["gpus"][0]
    return replace(kind, model=card["name"], capability=card["capability"], driver=answer["driver"])


def _add(args: Namespace) -> None:
    site, driver = _saved(args.name), versions.checked(args.driver, "driver")
    kinds = list(site.gpus)
    for text in args.gpu:
        gres, _, model = text.rpartition("=")
        if not re.fullmatch(r"[\w.+-]*", gres) or not re.search(r"\w", model):
            raise UsageError(f"--gpu {text} is not a GPU type", "write it like a40 or tesla=p100")
        gpu = models.gpu(model)
        named = gpu.name if models.identify(model) else None
        kind = GpuType(
            gres or name_from(model).lower(), named, gpu.capability, driver, tuple(args.partition)
        )
        earlier = next((each for each in kinds if each.gres == kind.gres), kind)
        kind = replace(
            kind,
            driver=driver or earlier.driver,
            partitions=kind.partitions or earlier.partitions,
            shards=earlier.shards,
        )
        kinds = [each for each in kinds if each.gres != kind.gres] + [kind]
    _save(replace(site, scheduler=args.scheduler or site.scheduler, gpus=tuple(kinds)), args)


def _use(args: Namespace) -> None:
    if args.name not in sites.saved():
        hint = choices(args.name, sites.saved()) if sites.saved() else "run: gpuimage site detect"
        raise Failure(f"no saved site is named '{args.name}'", hint)
    sites.set_default(args.name)
    console.say(f"{args.name} is now the default site")


def _show(args: Namespace) -> None:
    site = sites.current(args.name or args.other)
    if site.name is None:
        raise Failure(
            "no site is described yet", "run `gpuimage site detect`, or `gpuimage site add`"
        )
    _print(site, args)


def _node(args: Namespace) -> None:
    driver, runtime = drivers.probe(), apptainer.find(Site())
    own = runtime and apptainer.TOOLS not in runtime.program.parts
    console.print_json(
        {
            "gpus": list(map(asdict, driver.cards)),
            "driver": driver.version or driver.level,
            "error": driver.error if driver.library else "the node has no NVIDIA driver",
            "runtime": runtime.program.name if runtime and own else None,
        }
    )


def _saved(name: str) -> Site:
    path = sites.saved().get(check_name(name))
    return replace(sites.load(path), name=name) if path else Site(name)


def _save(site: Site, args: Namespace) -> None:
    console.say(f"wrote {sites.save(site)}")
    _print(site, args)


def _print(site: Site, args: Namespace) -> None:
    kinds = [_settled(kind) for kind in site.gpus]
    if args.json:
        console.print_json(asdict(replace(site, gpus=tuple(kinds))))
    else:
        rows: list[Sequence[str]] = [("GRES", "MODEL", "CAPABILITY", "DRIVER", "PARTITIONS")]
        for kind in kinds:
            facts = (value or "?" for value in (kind.model, kind.capability, kind.driver))
            feature = f" (-C {kind.constraint})" if kind.constraint else ""
            rows.append((kind.gres + feature, *facts, " ".join(kind.partitions)))
        print(f"{site.name} ({site.scheduler})" if site.scheduler else site.name)
        console.print_table(rows)
    if unknown := [kind.gres for kind in kinds if kind.capability is None]:
        console.warn(
            f"the name does not settle the model: {', '.join(unknown)}",
            "gpuimage site detect --probe",
        )
    elif any(kind.driver is None for kind in kinds):
        console.say("`gpuimage site detect --probe` learns the drivers")


def _settled(kind: GpuType) -> GpuType:
    model = models.identify(kind.model or kind.gres)
    return replace(
        kind, model=kind.model or (model and model.name), capability=models.of_site(kind).capability
    )
