"""Measure gpuimage beside the stock route, and print the table of docs/performance.md.

The stock route is `apptainer build` of a plain micromamba-and-pip definition on a local base.
Run this on an idle machine that `make test` has set up. It deletes all that it builds.
"""

import argparse
import compileall
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from gpuimage import files, paths
from gpuimage.runtime import fetch
from gpuimage.sources import Sources
from gpuimage.spec.lock import Lock
from gpuimage.spec.site import Site
from support.cli import GPUIMAGE
from support.driver import PretendDriver
from support.engines import serve_base
from support.images import shipped_lock
from support.registry import Registry, registry

SMALL_PACKAGES = ("humanize", "tabulate", "toolz", "cachetools", "colorama")
CA = "/etc/ssl/certs/ca-certificates.crt"
DEFINITION = """\
Bootstrap: localimage
From: {base}

%environment
    export PATH=/opt/env/bin:$PATH LD_LIBRARY_PATH=/opt/env/lib:$LD_LIBRARY_PATH

%post
    export MAMBA_ROOT_PREFIX=/opt/mamba MAMBA_SSL_VERIFY={ca} PIP_CERT={ca}
    micromamba create --yes --quiet --prefix /opt/env --channel conda-forge {conda}
    /opt/env/bin/pip install --quiet --no-cache-dir {pip}
    rm -rf /opt/mamba
"""

Command = Sequence[str | Path]
Row = tuple[str, str, Sequence[float]]
"""What was measured, its unit, and the figures for gpuimage, the stock route and gzip level 1."""


@dataclass
class Race:
    folder: Path
    env: dict[str, str]
    peak: int = 0
    """The most memory, in bytes, that a gpuimage process has had."""

    def seconds(self, *command: str | Path) -> float:
        started = time.perf_counter()
        result = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True)
        if result.returncode:
            sys.exit(f"{command} failed:\n{(result.stdout + result.stderr).decode()[-3000:]}")
        return time.perf_counter() - started

    def watched(self, *words: str) -> float:
        """Time a long gpuimage command, and note its memory."""
        started = time.perf_counter()
        with subprocess.Popen([GPUIMAGE, *words], env=self.env, stdout=sys.stderr) as child:
            while child.poll() is None:
                status = Path(f"/proc/{child.pid}/status").read_text()
                if peak := re.search(r"VmHWM:\s*(\d+)", status):
                    self.peak = max(self.peak, 1024 * int(peak[1]))
                time.sleep(0.02)
        if child.returncode:
            sys.exit(f"gpuimage {shlex.join(words)} failed")
        return time.perf_counter() - started

    def medians(
        self, rounds: int, *commands: Command, between: Callable[[], None] = lambda: None
    ) -> list[float]:
        """The commands take turns, after one round that warms the page cache."""
        times: list[list[float]] = [[] for _ in commands]
        for _ in range(rounds + 1):
            for own, command in zip(times, commands, strict=True):
                between()
                own.append(self.seconds(*command))
        return [statistics.median(own[1:]) for own in times]


def prepare(folder: Path, lock: Lock, server: Registry) -> Race:
    """Both routes get the same Apptainer. The stock one also gets its base and its definition."""
    compileall.compile_dir(paths.PACKAGE, quiet=1)  # as `pip install` does
    os.environ["GPUIMAGE_CACHE"] = str(folder / "setup")
    origin, tools = Sources.of(Site()), folder / "home/tools"
    fetch.install(fetch.SPECS, tools, origin, glibc="2.17")
    (folder / "driver").mkdir(), (folder / "tmp").mkdir()
    env = dict(os.environ) | PretendDriver(folder / "driver")("Tesla T4/7.5", level=13020)
    env |= {f"GPUIMAGE_{name}": str(folder / name.lower()) for name in ("HOME", "CACHE", "TMPDIR")}
    env |= {"APPTAINER_TMPDIR": str(folder / "tmp"), "APPTAINER_DISABLE_CACHE": "true"}
    race = Race(folder, env | {"PATH": f"{env['PATH']}:{tools}/bin"})

    extras = {"/usr/local/bin/micromamba": shutil.which("micromamba"), CA: origin.ca_bundle}
    race.seconds("apptainer", "build", "base.sif", f"docker://{serve_base(server, 'base', extras)}")
    conda = shlex.join([f"python={lock.python}", "pip", *lock.stack.conda])
    pip = shlex.join(f"{package.name}=={package.version}" for package in lock.pip)
    text = DEFINITION.format(base=folder / "base.sif", ca=CA, conda=conda, pip=pip)
    (folder / "plain.def").write_text(text)
    return race


def building(race: Race, name: str) -> Iterator[Row]:
    stock = ["unshare", "--map-root-user", "apptainer", "build"]
    level_1 = ["--mksquashfs-args", "-comp gzip -Xcompression-level 1"]
    theirs = [
        race.seconds(*stock, *options, image, "plain.def")
        for image, options in (("stock.sif", []), ("level1.sif", level_1))
    ]
    yield "cold build", "s", [race.watched("build", name), *theirs]
    (unchanged,) = race.medians(5, [GPUIMAGE, "build", name])
    added = [race.watched("build", name, "--name", "more", "--pip", p) for p in SMALL_PACKAGES]
    race.seconds(GPUIMAGE, "rm", "more"), race.seconds(GPUIMAGE, "prune")
    # The stock route keeps nothing between builds, so each costs what the first did.
    yield "one more small pip package", "s", [statistics.median(added), *theirs]
    yield "nothing changed", "s", [unchanged, *theirs]


def running(race: Race, name: str, framework: str) -> Iterator[Row]:
    ours = race.folder / "home/names" / name
    images = [ours.resolve(), race.folder / "stock.sif", race.folder / "level1.sif"]
    yield "image size", "MB", [image.stat().st_size / 1e6 for image in images]
    bare = ["apptainer", "exec", "--userns"]
    imports = ([*bare, image, "python", "-c", f"import {framework}"] for image in images)
    yield f"`import {framework}`", "s", race.medians(5, *imports)
    launches = [GPUIMAGE, "run", "--image", name, "true"], [*bare, "--nv", images[1], "true"]
    yield "`run true`", "s", race.medians(41, *launches)


def pulling(race: Race, name: str, server: Registry) -> Iterator[Row]:
    def forget() -> None:
        files.remove_tree(race.folder / "other/images")
        (race.folder / "pulled.sif").unlink(missing_ok=True)

    reference = f"oras://{server.host}/bench:1"
    race.watched("push", name, reference)
    race.env["GPUIMAGE_HOME"] = str(race.folder / "other")
    pulls = [GPUIMAGE, "pull", reference], ["apptainer", "pull", "pulled.sif", reference]
    yield "`pull`", "s", race.medians(3, *pulls, between=forget)


def show(what: str, unit: str, figures: Sequence[float]) -> None:
    ours, *theirs = figures
    cells = [f"{each:{'.0f' if each >= 100 else '.3g'}} {unit}" for each in figures]
    ratio = theirs and (
        f"{theirs[0] / ours:.1f} times as fast"
        if unit == "s" and theirs[0] > 1.5 * ours
        else f"{ours / theirs[0]:.2f} times"
    )
    cells += [""] * (3 - len(cells))
    print(f"| {what} | {' | '.join(cells)} | {ratio or ''} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="tf-cuda10.1")
    name = parser.parse_args().recipe
    lock = shipped_lock(name)
    print(f"| {name} | gpuimage | stock | stock, gzip 1 | against stock |\n{'| --- ' * 5}|")
    with tempfile.TemporaryDirectory() as folder, registry(Path(folder, "registry")) as server:
        race = prepare(Path(folder), lock, server)
        framework = next(iter(lock.stack.frameworks))
        for rows in (
            building(race, name),
            running(race, name, framework),
            pulling(race, name, server),
        ):
            for row in rows:
                show(*row)
        show("gpuimage's own memory", "MB", [race.peak / 1e6])


if __name__ == "__main__":
    main()
