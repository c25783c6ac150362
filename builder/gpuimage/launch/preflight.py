"""Refuse at once what would fail later, or would run on the CPU unnoticed."""

from collections.abc import Sequence

from gpuimage import console
from gpuimage.compat.verdict import Gpu, Verdict, judge
from gpuimage.errors import Refusal
from gpuimage.image.store import Image
from gpuimage.launch import driver as drivers
from gpuimage.launch.allocation import VISIBLE, Allocation
from gpuimage.launch.driver import Driver
from gpuimage.spec.site import Site

_OR_CPU = "; or pass --cpu to run without one"
_SICK = {
    34: "that is the toolkit's stub library: unload the CUDA module",
    802: "the node's fabric manager is not running: tell the admin",
    803: "the driver's library and its kernel module differ in version: the node needs a reboot",
    804: "a forward-compatibility library is in use on a card that does not support it",
    999: "nvidia-uvm may not be loaded: ask the admin to run `nvidia-modprobe -u -c0`",
}


def find_gpus(allocation: Allocation, site: Site, visible: str | None) -> Driver:
    """The driver, with at least one GPU that this job may use."""
    if allocation.lacks_gpu and allocation.scheduler == "slurm" and not site.whole_nodes:
        raise Refusal(
            f"this Slurm {'step' if allocation.in_step else 'job'} was given no GPU",
            f"ask for one with --gres=gpu:1 (after salloc, start with srun){_OR_CPU}. "
            "Where whole nodes are allocated without GRES, set whole_nodes = true in the site file",
        )
    if allocation.lacks_gpu and allocation.scheduler != "slurm":
        raise Refusal(
            "this job was given no GPU", f"add request_gpus = 1 to the submit file{_OR_CPU}"
        )
    driver = drivers.probe({VISIBLE: visible})
    if driver.library is None:
        raise Refusal(
            f"this machine has no NVIDIA driver ({drivers.LIBRARY} was not found)",
            f"run it on a GPU node, with `gpuimage submit` or `sbatch --gres=gpu:1`{_OR_CPU}",
        )
    if driver.status not in (0, drivers.NO_DEVICE):
        raise Refusal(
            f"the NVIDIA driver does not start: {driver.error}",
            _SICK.get(driver.status, "try another node, and tell the admin about this one"),
        )
    if not driver.cards:
        limit = "" if visible is None else f" ({VISIBLE} is '{visible}')"
        raise Refusal(
            f"the driver shows no GPU to this job{limit}",
            f"ask the scheduler for one (--gres=gpu:1), and leave {VISIBLE} to it{_OR_CPU}",
        )
    return driver


def first_that_fits(images: Sequence[Image], gpus: Sequence[Gpu]) -> Image:
    verdicts = [(image, _worst(image, gpus)) for image in images]
    for image, verdict in verdicts:
        if not verdict.fails:
            if verdict.outcome != "runs":
                console.warn(verdict.sentence(image.name))
            if len(images) > 1:
                console.say(f"using {image.name} on {verdict.gpu}")
            return image
    gpu = verdicts[0][1].gpu
    raise Refusal(
        "\n".join(verdict.sentence(image.name) for image, verdict in verdicts),
        "ask the scheduler for a GPU that `gpuimage check` approves, or build for this one: "
        f"gpuimage build --framework {next(iter(_frameworks(images[0])), 'NAME')} "
        f"--gpu {gpu.capability} --driver {gpu.driver}",
    )


def _frameworks(image: Image) -> list[str]:
    return list(image.manifest.frameworks) if image.manifest else []


def _worst(image: Image, gpus: Sequence[Gpu]) -> Verdict:
    if image.manifest is None:
        return Verdict(gpus[0], "unknown", ("it has no manifest; `gpuimage pull FILE` makes one",))
    return max((judge(image.manifest.needs, gpu) for gpu in gpus), key=lambda each: each.rank)
