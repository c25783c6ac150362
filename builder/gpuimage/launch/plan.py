"""The part of a launch that does not depend on the runtime: image, words, variables, folders."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuimage import console, files, paths
from gpuimage.errors import Refusal
from gpuimage.image.store import Image
from gpuimage.launch import binds, carried, devices, environment, preflight, ranks
from gpuimage.launch.allocation import VISIBLE, Allocation
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec.site import Site

SELFTEST = f"{paths.SCRIPTS}/selftest.py"


@dataclass(frozen=True)
class Options:
    cpu: bool = False
    binds: Sequence[str] = ()
    env: Sequence[str] = ()
    gpu_share: float | None = None


@dataclass(frozen=True)
class Plan:
    image: Image
    words: Sequence[str]
    use_gpu: bool
    folder: Path
    binds: Sequence[Bind]
    inherited: Mapping[str, str]
    """Variables that the image's own outrank."""
    forced: Mapping[str, str]
    """Variables that outrank the image's."""


def plan(images: Sequence[Image], command: Sequence[str], options: Options, site: Site) -> Plan:
    host = os.environ
    asked = environment.requested(options.env, host)
    allocation = Allocation(host | asked)
    defaults = {"JAX_PLATFORMS": "cpu"}
    forced = {"HOME": _home(host), "PYTHONNOUSERSITE": "1"}
    image = images[0]
    if not options.cpu:
        visible = devices.readable(allocation.env.get(VISIBLE))
        driver = preflight.find_gpus(allocation, site, visible)
        image = preflight.first_that_fits(images, driver.gpus)
        defaults = devices.defaults(driver)
        if (visible := devices.for_image(visible, driver, image.manifest)) is not None:
            forced[VISIBLE] = asked[VISIBLE] = visible
        if allocation.hides_peers:
            console.warn("per-task GPUs hide NCCL's peers", "ask for GPUs per node: --gres=gpu:N")

    manifest = image.manifest
    frameworks, own = (manifest.frameworks, manifest.env) if manifest else ({}, {})
    defaults |= ranks.variables(allocation, tensorflow="tensorflow" in frameworks)
    defaults |= {"OMP_NUM_THREADS": str(allocation.cpus)} if allocation.cpus else {}
    inherited = defaults | environment.inherited(host)
    forced |= {name: value for name, value in environment.inherited(host).items() if name in own}
    forced.pop("PATH", None)
    forced |= carried.variables(image, forced["HOME"])
    forced |= asked | (devices.share_variables(options.gpu_share) if options.gpu_share else {})

    by_uuid = re.search("GPU-|MIG-", forced.get(VISIBLE, "")) and "torch" in frameworks
    if hooked := bool(options.gpu_share or by_uuid):
        searched = (f"{paths.SCRIPTS}/startup", forced.get("PYTHONPATH", own.get("PYTHONPATH")))
        forced["PYTHONPATH"] = ":".join(filter(None, searched))

    folder = binds.working_folder(host)
    bound = binds.automatic(
        [folder, *_folders_of(command[0], folder)], host | {"HOME": forced["HOME"]}
    )
    bound += [*binds.of_site(site.binds), *map(binds.explicit, options.binds)]
    bound += carried.sources(image, bound)
    if hooked or command[0] == SELFTEST:
        bound.append(Bind(str(paths.PACKAGE / "inside"), paths.SCRIPTS, read_only=True))
    return Plan(image, _words(command, image), not options.cpu, folder, bound, inherited, forced)


def _words(command: Sequence[str], image: Image) -> list[str]:
    if not command[0].endswith((".py", ".jl")):
        return list(command)
    if command[0] != SELFTEST and not os.path.isfile(command[0]):
        raise Refusal(f"there is no script {command[0]} in {Path.cwd()}", "check its path")
    ours = image.manifest and image.manifest.lock
    python = f"{paths.PREFIX}/bin/python" if ours else "python3"
    return ["julia" if command[0].endswith(".jl") else python, *command]


def _folders_of(program: str, folder: Path) -> list[Path]:
    """A script's folder and, if the script is a link, that of the real file."""
    path = folder / program
    is_script = "/" in program or program.endswith((".py", ".jl"))
    return [path.parent, path.resolve().parent] if is_script and os.path.isfile(path) else []


def _home(host: Mapping[str, str]) -> str:
    """Frameworks keep caches there, so it must exist. HTCondor sets none."""
    for home in (host.get("HOME"), host.get("_CONDOR_SCRATCH_DIR"), paths.user_home()):
        if home and os.path.isdir(home):
            return str(home)
    return str(files.private_tmp())
