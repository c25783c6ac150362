"""List the recipes that come with gpuimage, with the GPUs and drivers that each serves."""

from argparse import ArgumentParser, Namespace

from gpuimage import console
from gpuimage.cli import options, report
from gpuimage.compat import models
from gpuimage.compat.verdict import oldest_driver
from gpuimage.spec import lock as locks
from gpuimage.spec import recipe as recipes


def arguments(parser: ArgumentParser) -> None:
    options.add_json(parser)


def run(args: Namespace) -> None:
    rows = [("NAME", "FRAMEWORK", "CUDA", "PYTHON", "DRIVER", "COMPUTE CAPABILITY")]
    listed = []
    for name, path in recipes.shipped().items():
        if lock := locks.load(locks.path_for(path)):
            stack = lock.stack
            layers = (report.frameworks(stack.frameworks), stack.cuda or "-", lock.python)
            served = (report.driver_needed(stack.needs), report.gpus_served(stack.needs))
            rows.append((name, *layers, *served))
            needs = {
                "description": recipes.load(path).description,
                "driver": stack.cuda and oldest_driver(stack.cuda),
                "capabilities": models.served_by(stack.needs),
            }
            listed.append(report.of_lock(name, lock) | needs)
    if args.json:
        console.print_json({"recipes": listed})
    else:
        console.print_table(rows)
