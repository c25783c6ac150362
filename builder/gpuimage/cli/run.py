"""Run a program in an image, on the GPUs that this job was given. The exit status is the
program's, or 125 if the launch is refused."""

from argparse import ArgumentParser, Namespace

from gpuimage.cli import launching


def arguments(parser: ArgumentParser) -> None:
    launching.add_options(parser)
    launching.add_program(parser)


def run(args: Namespace) -> None:
    launching.launch(args, launching.program(args))
