"""Carry out a launch's plan with Apptainer or Singularity."""

import os
import pwd
from contextlib import suppress

from gpuimage.host import paths, shell
from gpuimage.host.errors import Refusal
from gpuimage.launch import environment
from gpuimage.launch.allocation import Allocation
from gpuimage.launch.invocation import Invocation
from gpuimage.launch.plan import Plan
from gpuimage.runtime import apptainer, rootfs, tools
from gpuimage.runtime.apptainer import Root
from gpuimage.spec.names import VARIABLE
from gpuimage.spec.site import Site

# The runtime's options that neither mount an image nor change a program's variables.
_PASSIVE = {"CACHEDIR", "CONTAINLIBS", "DISABLE_CACHE", "TMPDIR"}


def prepare(plan: Plan, site: Site) -> Invocation:
    """Mount or unpack the image for this process, and return the runtime's command."""
    if tools.has_lost_files():
        _mend_tools(site)
    runtime = apptainer.find(site)
    if runtime is None:
        tools.require_runnable(Refusal)
        raise Refusal(
            "this node has neither apptainer nor singularity",
            "load the site's module, or run `gpuimage build` on the login node, which fetches one",
        )
    supplied = rootfs.supply(plan.image, runtime, site.mount)
    flags = ["--no-home", "--pwd", str(plan.directory)]
    flags += ["--userns"] * supplied.in_user_namespace + ["--nv"] * plan.use_gpu
    fragile = {
        name: value
        for name, value in plan.inherited.items()
        if not environment.survives_runtime(value) and VARIABLE.fullmatch(name)
    }
    if not fragile and _inherits_all(plan) and _has_program(supplied.root, plan.argv[0]):
        argv, carrier = list(plan.argv), dict(plan.forced)  # it spares the start of `env`
    else:
        argv, carrier = environment.forcing(fragile | dict(plan.forced), plan.private, plan.argv)
    if not all(map(environment.survives_runtime, argv)):
        argv = ["/bin/bash", "-c", f"exec {shell.join(argv)}"]
    command = runtime.command(supplied.root, argv, flags, plan.binds)
    mounts_nothing = supplied.root.path.is_dir() and _settings(plan) <= _PASSIVE
    path = runtime.search_path_for_directories if mounts_nothing else runtime.search_path
    return Invocation(command, {**plan.inherited, **carrier, "PATH": path})


def _settings(plan: Plan) -> set[str]:
    """Return the runtime's options that the job's variables set, such as BIND."""
    names = (name for name in plan.inherited if name.startswith(("APPTAINER", "SINGULARITY")))
    return {name.removeprefix("APPTAINER_").removeprefix("SINGULARITY_") for name in names}


def _inherits_all(plan: Plan) -> bool:
    """Tell whether neither the image nor the runtime would change a forced variable."""
    manifest = plan.image.manifest
    if not (manifest and manifest.builder == "direct"):
        return False
    with suppress(KeyError):  # a user with no name
        return (
            plan.forced.keys() <= set(environment.ALWAYS_SET)
            and manifest.env.keys().isdisjoint({"PATH", *environment.ALWAYS_SET})
            and _settings(plan) <= {*_PASSIVE, "BIND", "BINDPATH"}
            and plan.forced["HOME"] == pwd.getpwuid(os.getuid()).pw_dir  # the runtime sets that
        )
    return False


def _has_program(root: Root, program: str) -> bool:
    """Tell whether the image has it. If not, only `env` gives the status 126 or 127."""
    name = program.removeprefix(f"{paths.PREFIX}/bin/")
    copies = (f"{top}{paths.PREFIX}/bin/{name}" for top in (root.overlay, root.path) if top)
    shown = "/" not in name and next(filter(os.path.lexists, copies), None)
    return bool(shown and os.path.isfile(shown) and os.access(shown, os.X_OK))


def _mend_tools(site: Site) -> None:
    """Fetch Apptainer again: in a job from the cache alone, since nodes have no internet.

    A child does it, as that starts threads, after which this process could enter no namespace.
    """
    if (child := os.fork()) == 0:
        try:
            from gpuimage.fetch.sources import Sources
            from gpuimage.runtime import provision

            provision.mend(Sources.of(site, offline=bool(Allocation(os.environ).scheduler)))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    runtime = apptainer.find(site)
    needed = runtime is None or runtime.is_fetched
    if needed and tools.has_lost_files():
        raise Refusal(
            f"{tools.directory()} has lost files, and they cannot be fetched from here",
            "any `gpuimage build`, `pull` or `submit` on the login node fetches them",
        )
