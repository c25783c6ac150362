"""Will this image run on that GPU? One function answers, for every command that asks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuimage.compat import facts
from gpuimage.compat.versions import at_least, major, numbers, series

Outcome = Literal["runs", "jit", "unknown", "fails"]
_BEST_TO_WORST: tuple[Outcome, ...] = ("runs", "jit", "unknown", "fails")

Finding = tuple[Outcome, str]


@dataclass(frozen=True)
class GpuCode:
    """The GPU targets of one package or library, written as `8.6`, `9.0a` or `10.0f`."""

    name: str
    sm: tuple[str, ...]
    """Machine code."""
    ptx: tuple[str, ...] = ()
    """Assembly, which the driver compiles on first use."""


@dataclass(frozen=True)
class Needs:
    """What an image asks of a GPU and its driver."""

    cuda: str | None = None
    cudnn: str | None = None
    code: tuple[GpuCode, ...] = ()


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str | None
    driver: str | None = None
    """A driver's version (`535.104`), or the CUDA level that it reports (`12.2`)."""

    def __str__(self) -> str:
        return self.name + (f" (compute capability {self.capability})" if self.capability else "")


@dataclass(frozen=True)
class Verdict:
    gpu: Gpu
    outcome: Outcome
    reasons: tuple[str, ...]

    @property
    def fails(self) -> bool:
        return self.outcome == "fails"

    @property
    def rank(self) -> int:
        """Lower is better."""
        return _BEST_TO_WORST.index(self.outcome)

    def sentence(self, subject: str) -> str:
        verb = {
            "runs": "runs on",
            "jit": "starts slowly on",
            "unknown": "may not run on",
            "fails": "cannot run on",
        }[self.outcome]
        return f"{subject} {verb} {self.gpu}: {'; '.join(self.reasons[:2])}"


def judge(needs: Needs, gpu: Gpu) -> Verdict:
    """The worst finding decides, and the reasons are the findings that are as bad."""
    findings = list(_findings(needs, gpu))
    worst = max((outcome for outcome, _ in findings), key=_BEST_TO_WORST.index)
    reasons = dict.fromkeys(reason for outcome, reason in findings if outcome == worst)
    return Verdict(gpu, worst, tuple(reasons))


def oldest_driver(cuda: str) -> str:
    """The oldest driver that runs this CUDA's machine code."""
    return facts.row_for("cuda", cuda)["oldest_driver"]


def _findings(needs: Needs, gpu: Gpu) -> Iterator[Finding]:
    if needs.cuda is None and not needs.code:
        yield "unknown", "the image holds no CUDA"
        return
    if needs.cuda:
        yield _driver_finding(needs.cuda, gpu.driver)
    if gpu.capability is None:
        yield "unknown", f"'{gpu.name}' does not settle the model (gpuimage site detect --probe)"
        return
    if needs.cudnn:
        yield from _limit_findings("cuDNN", needs.cudnn, gpu.capability)
    if needs.cuda:
        yield from _limit_findings("CUDA", needs.cuda, gpu.capability)
    for code in needs.code:
        yield _code_finding(code, gpu.capability, needs.cuda, gpu.driver)


def _driver_finding(cuda: str, driver: str | None) -> Finding:
    floor = oldest_driver(cuda)
    if major(cuda) > major(facts.table("cuda")[-1]["cuda"]):
        if driver and not _driver_reaches(driver, level=str(major(cuda)), version=floor):
            return "fails", f"CUDA {cuda} needs a newer driver than {_driver_name(driver)}"
        return "unknown", f"CUDA {cuda} is newer than gpuimage's tables"
    if driver is None:
        return "runs", f"needs driver {floor} or newer"
    # From CUDA 11 on, any driver of the same major version runs machine code.
    level = str(major(cuda)) if major(cuda) >= 11 else series(cuda)
    if _driver_reaches(driver, level, floor):
        return "runs", f"{_driver_name(driver)} serves CUDA {cuda}"
    return "fails", f"CUDA {cuda} needs driver {floor} or newer, not {_driver_name(driver)}"


def _limit_findings(product: str, version: str, capability: str) -> Iterator[Finding]:
    row = facts.row_for(product.lower(), version)
    if "." not in version and "." in (since := row[product.lower()]):
        version = f"{since} or later"  # a bare major version stands for its newest release
    if not at_least(capability, row["oldest_gpu"]):
        yield "fails", f"{product} {version} needs compute capability {row['oldest_gpu']} or newer"
    elif row["hard_limit"] and not at_least(row["hard_limit"], capability):
        yield "fails", f"{product} {version} supports up to {row['hard_limit']}"
    elif row.get("newest_gpu") and major(capability) > major(row["newest_gpu"]):
        yield "jit", f"{product} {version} predates this GPU, so its libraries compile on first use"


def _code_finding(code: GpuCode, capability: str, cuda: str | None, driver: str | None) -> Finding:
    if any(_serves(target, capability, portable=False) for target in code.sm):
        return "runs", f"machine code for {capability} is present"
    if not any(_serves(target, capability, portable=True) for target in code.ptx):
        targets = " ".join(code.sm or code.ptx)
        return "fails", f"{code.name} has no code for {capability} (only {targets})"
    if cuda and driver:  # minor-version compatibility does not cover PTX
        own = facts.row_for("cuda", cuda)["own_driver"]
        if not _driver_reaches(driver, series(cuda), own):
            return "fails", (
                f"{code.name} has only PTX for {capability}, and compiling CUDA {cuda}'s PTX "
                f"needs driver {own}, not {_driver_name(driver)}"
            )
    return "jit", f"{code.name} has only PTX for {capability}, which compiles on first use"


def _serves(target: str, capability: str, *, portable: bool) -> bool:
    built, card = numbers(target), numbers(capability)
    if target.endswith("a"):
        return built == card
    if portable and not target.endswith("f"):
        return built <= card
    return built[0] == card[0] and built <= card


def _driver_reaches(driver: str, level: str, version: str) -> bool:
    return at_least(driver, level if _is_level(driver) else version)


def _driver_name(driver: str) -> str:
    return f"a driver for CUDA {driver}" if _is_level(driver) else f"driver {driver}"


def _is_level(driver: str) -> bool:
    return not re.match(r"[0-9]{3}", driver)
