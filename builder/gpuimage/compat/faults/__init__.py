"""Failures that GPU targets do not show: compilers that run in the job, and libraries' faults."""

from collections.abc import Iterator

from gpuimage.compat import installed
from gpuimage.compat.faults import compilers, libraries, listed, torch, xla
from gpuimage.compat.faults.fault import Fault
from gpuimage.compat.needs import Needs


def find(needs: Needs, model: str, capability: str, driver: str | None) -> Iterator[Fault]:
    """Yield what is known to go wrong on this card, and with this driver if one is given."""
    frameworks = installed.frameworks(needs)
    yield from listed.find(needs, frameworks, model, capability, driver)
    yield from listed.pairs(needs)
    if version := frameworks.get("torch"):
        yield from torch.find(needs, version, capability, driver)
    yield from xla.find(needs, frameworks, capability, driver)
    yield from compilers.find(needs, frameworks, capability, driver)
    yield from libraries.find(needs, capability, driver)
