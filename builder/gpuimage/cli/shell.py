"""Start bash in an image. Your ~/.bashrc is not read, since it may activate the host's conda."""

from argparse import ArgumentParser, Namespace

from gpuimage.cli import launching


def arguments(parser: ArgumentParser) -> None:
    launching.add_options(parser)


def run(args: Namespace) -> None:
    args.env.insert(0, r"PS1=(gpuimage) \w\$ ")
    launching.launch(args, ["/bin/bash", "--norc"])
