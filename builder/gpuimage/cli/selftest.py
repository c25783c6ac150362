"""Run a few operations on each allocated GPU, and compare the numbers with the CPU's."""

from argparse import ArgumentParser, Namespace
from typing import Any

from gpuimage import console, shell
from gpuimage.cli import batch, launching
from gpuimage.cluster import schedulers, submission
from gpuimage.errors import Failure, Refusal
from gpuimage.launch.choice import choose
from gpuimage.launch.plan import SELFTEST
from gpuimage.spec import site as sites


def arguments(parser: ArgumentParser) -> None:
    launching.add_options(parser)
    add = parser.add_argument
    add(
        "--timeout",
        type=float,
        default=300,
        metavar="SECONDS",
        help="the time limit (default: 300)",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("--submit", action="store_true", help="run it as a job on each GPU type of the site")
    batch.add_queue(parser)
    batch.add_patience(parser)


def run(args: Namespace) -> int:
    flags = ["--timeout", str(args.timeout)]
    if args.submit:
        return _on_each_type(args, flags)
    try:
        launching.launch(args, [SELFTEST, *flags] + ["--cpu"] * args.cpu + ["--json"] * args.json)
    except Refusal as refusal:
        if args.json:
            console.print_json(_failed(args, refusal.message))
        raise
    return 0


def _on_each_type(args: Namespace, flags: list[str]) -> int:
    site = sites.current(args.site)
    scheduler = schedulers.find(site.scheduler)
    if not site.gpus:
        raise Failure("the site's GPU types are not known", "run: gpuimage site detect")
    images = choose(args.image, site).images
    command = [*shell.own_command(), "selftest", *submission.pinned(images, site), *flags, "--json"]
    command += batch.site_flag(args) + batch.launch_flags(args)
    answers = submission.on_each_type(
        scheduler, site, command, batch.settings(args), args.queue_timeout, images
    )
    reports: list[dict[str, Any]] = [
        (_failed(args, answer) if isinstance(answer, str) else answer) | {"gres": kind.gres}
        for kind, answer in answers.items()
    ]
    ok = all(report["ok"] for report in reports)
    if args.json:
        checks = [check | {"gres": each["gres"]} for each in reports for check in each["checks"]]
        console.print_json(
            {"ok": ok, "device": reports[0]["device"], "checks": checks, "types": reports}
        )
    else:
        console.print_table([("GRES", "DRIVER", "RESULT", "DETAIL"), *map(_row, reports)])
    return 0 if ok else 1


def _row(report: dict[str, Any]) -> tuple[str, str, str, str]:
    problems = [f"{each['name']}: {each['detail']}" for each in report["checks"] if not each["ok"]]
    passed = "; ".join(report.get("gpus", ())) or "on the CPU; no GPU was tested"
    result, detail = ("ok", passed) if report["ok"] else ("FAILED", "there is nothing to test")
    return report["gres"], report.get("driver") or "?", result, next(iter(problems), detail)


def _failed(args: Namespace, why: str) -> dict[str, Any]:
    device = "cpu" if args.cpu else "gpu"
    check = {"name": "launch", "device": device, "ok": False, "detail": why}
    return {"ok": False, "device": device, "checks": [check]}
