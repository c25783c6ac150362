"""Decide whether an image, a lock or an environment runs on a GPU, for every command."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gpuimage.compat import drivers, facts, faults, forward, installed, wheels
from gpuimage.compat.needs import (
    CPU_BUILD,
    ELEMENT_WISE,
    NOT_IMPORTED,
    OVERWRITTEN,
    ForwardDriver,
    GpuCode,
    Needs,
    normalised,
)
from gpuimage.compat.versions import agree, at_least, major, serves

Outcome = Literal["runs", "jit", "unknown", "fails"]
_BEST_TO_WORST: tuple[Outcome, ...] = ("runs", "jit", "unknown", "fails")

_Finding = tuple[Outcome, str]
_NO_GPU_CODE: _Finding = ("unknown", "it holds no GPU code and no CUDA")


class Gpu(NamedTuple):
    name: str
    capability: str | None
    driver: str | None = None
    """A driver's version (`535.104`), or the CUDA level that it reports (`12.2`)."""
    machine: str | None = None
    """The node's CPU architecture (`uname -m`), if known. Otherwise the model implies one."""

    def __str__(self) -> str:
        return self.name + (f" (compute capability {self.capability})" if self.capability else "")


class Limit(NamedTuple):
    """A feature that will fail, although the program starts."""

    feature: str
    reason: str


class Verdict(NamedTuple):
    gpu: Gpu
    outcome: Outcome
    reasons: tuple[str, ...]
    limits: tuple[Limit, ...] = ()
    remedy: str | None = None

    @property
    def fails(self) -> bool:
        return self.outcome == "fails"

    @property
    def rank(self) -> int:
        """Return the outcome as a number, of which lower is better."""
        return _BEST_TO_WORST.index(self.outcome)

    def sentence(self, subject: str) -> str:
        verb = {
            "runs": "runs on",
            "jit": "starts slowly on",
            "unknown": "may not run on",
            "fails": "cannot run on",
        }[self.outcome]
        reasons = filter(None, [*self.reasons[:2], self.remedy])
        return f"{subject} {verb} {self.gpu}: {'; '.join(reasons)}"


def judge(needs: Needs, gpu: Gpu) -> Verdict:
    """Return the verdict for a GPU, on the driver that a launch would use there."""
    if (used := on_forward_driver(needs.forward, gpu)) != gpu:
        verdict = _judge(needs, used)
        reason = f"it uses its own forward-compatibility driver, for CUDA {used.driver}"
        return verdict._replace(gpu=gpu, reasons=(*verdict.reasons, reason))
    verdict = _judge(needs, gpu)
    if verdict.fails and not needs.forward and "path-driver" not in needs.tools:
        offers = (on_forward_driver(each, gpu) for each in forward.released().values())
        if any(each != gpu and not _judge(needs, each).fails for each in offers):
            return verdict._replace(remedy="cuda_compat = true in a recipe would serve this driver")
    return verdict


def on_forward_driver(driver: ForwardDriver | None, gpu: Gpu) -> Gpu:
    """Return the GPU as an image with this driver sees it."""
    if driver and forward.applies(driver, gpu.name, gpu.capability, gpu.driver):
        return gpu if driver_conflict(gpu) else gpu._replace(driver=driver.cuda)
    return gpu


def _judge(needs: Needs, gpu: Gpu) -> Verdict:
    """Return the worst finding's outcome, with the reasons of all findings that are as bad.

    A verdict that fails has no limits, since nothing starts. A package that is overwritten or does
    not import is then a reason, because mending the others would not make it work.
    """
    found = list(_findings(needs, gpu))
    findings = [each for each in found if not isinstance(each, Limit)] or [_NO_GPU_CODE]
    worst = max((outcome for outcome, _ in findings), key=_BEST_TO_WORST.index)
    reasons = dict.fromkeys(reason for outcome, reason in findings if outcome == worst)
    if worst == "fails":
        broken = (c for c in needs.code if c.is_remark and c.aspect in (OVERWRITTEN, NOT_IMPORTED))
        return Verdict(gpu, worst, tuple(reasons | dict.fromkeys(map(_lacking, broken))))
    limits: dict[str, Limit] = {}
    for each in found:
        if isinstance(each, Limit):
            limits.setdefault(normalised(each.feature), each)
    return Verdict(gpu, worst, tuple(reasons), tuple(limits.values()))


def driver_conflict(gpu: Gpu) -> str | None:
    """Return why this driver cannot drive this card, or None if it can or either is unknown."""
    row = facts.capability(gpu.capability or "")
    if row is None or gpu.driver is None:
        return None
    cards, driver = f"{row['architecture']} GPUs ({gpu.capability})", drivers.describe(gpu.driver)
    if (first := row["first_driver"]) and drivers.is_older(gpu.driver, first):
        return f"{cards} need driver {first} or newer, not {driver}"
    if (last := row["last_driver"]) and drivers.is_newer(gpu.driver, last):
        return f"{last} is the last driver branch for {cards}, and {driver} is newer"
    return None


def is_arm(gpu: Gpu) -> bool:
    """Tell whether the GPU's node has Arm CPUs."""
    if gpu.machine:
        return gpu.machine == "aarch64"
    return any(row["spelling"] in gpu.name.lower() for row in facts.table("arm_nodes"))


def oldest_driver(cuda: str) -> str:
    """Return the oldest driver that runs this CUDA's machine code."""
    return drivers.oldest_for(cuda)


def _findings(needs: Needs, gpu: Gpu) -> Iterator[_Finding | Limit]:
    yield from _machine_findings(needs.machine, gpu)
    if conflict := driver_conflict(gpu):
        yield "fails", conflict
    yield from _installation_findings(needs)
    if own := needs.tools.get("path-driver"):
        yield from _path_driver_findings(own, needs.forward, gpu.driver)
    if remarks := [each for each in needs.code if each.is_remark]:
        needs = needs._replace(code=tuple(each for each in needs.code if not each.is_remark))
        yield from _remark_findings(needs, remarks)
    # OpenMM, for one, has no GPU code of its own and no CUDA runtime, only NVRTC.
    cuda = needs.cuda or installed.tool(needs, "nvrtc")
    if cuda is None and not needs.code:
        yield _without_cuda(needs, gpu)
        return
    if cuda:
        yield _driver_finding(cuda, gpu.driver)
    elif gpu.driver and not drivers.runs_machine_code(gpu.driver, facts.table("cuda")[-1]["cuda"]):
        yield "unknown", "its CUDA version is not recorded, so the driver may be too old"
    if gpu.capability is None:
        yield "unknown", f"'{gpu.name}' does not settle the model (gpuimage site detect --probe)"
        return
    if needs.cudnn:
        yield from _support_findings(needs, "cuDNN", needs.cudnn, gpu.capability)
    if cuda:
        yield from _support_findings(needs, "CUDA", cuda, gpu.capability)
    yield from _fault_findings(needs, gpu.name, gpu.capability, gpu.driver)
    yield from _code_findings(needs, gpu.capability, gpu.driver)


def _without_cuda(needs: Needs, gpu: Gpu) -> _Finding:
    # A lock of XGBoost or TensorRT shows its CUDA only in the names of their wheels.
    if gpu.capability:
        for _, reason in wheels.misfits_by_name(needs.packages, gpu.capability, gpu.driver):
            return "unknown", reason
    if "xgboost" in needs.packages and any(n.startswith("nvidia-nccl") for n in needs.packages):
        return "unknown", "the GPU code of xgboost is judged once it is built"
    for name in filter(needs.packages.__contains__, ("numba-cuda", "pycuda")):
        toolkit = "the node's CUDA toolkit, which must exist, know the card and suit the driver"
        return "unknown", f"{name} compiles its kernels with {toolkit}"
    return _NO_GPU_CODE


def _machine_findings(machine: str | None, gpu: Gpu) -> Iterator[_Finding]:
    if machine is None or machine == gpu.machine:
        return
    arm = is_arm(gpu)
    built = f"it is built for {machine}"
    if gpu.machine:
        yield "fails", f"{built}, and the node is {gpu.machine}"
    elif arm and machine != "aarch64":
        yield "fails", f"{built}, and {gpu.name} nodes have Arm CPUs (aarch64)"
    elif not arm and machine != "x86_64" and gpu.name != gpu.capability:
        yield "fails", f"{built}, and {gpu.name} nodes are x86_64 as a rule"


def _installation_findings(needs: Needs) -> Iterator[_Finding | Limit]:
    for name in needs.cpu_only:
        has_other = bool(installed.frameworks(needs).keys() - set(needs.cpu_only))
        or_unserved = " or lacks its CUDA libraries" * (has_other and name != "torch")
        reason = f"{name} is a CPU-only build{or_unserved}, so its work would run on the CPU"
        if has_other:
            yield "unknown", reason  # the job may use only the other framework
            yield Limit(name, reason)
        else:
            yield "fails", reason
    if needs.missing:
        yield (
            "fails",
            f"it requires CUDA libraries that it would not find: {', '.join(needs.missing)}",
        )


def _path_driver_findings(
    own: str, note: ForwardDriver | None, driver: str | None
) -> Iterator[_Finding]:
    """No launch stands between such a driver and the job, to fall back on the node's."""
    if not driver or not (agree(driver, own) or (note and driver == note.cuda)):
        found = f"LD_LIBRARY_PATH leads to the forward-compatibility driver {own}"
        refused = "a newer driver, a branch that it does not list, or a desktop card"
        yield "unknown", f"{found}, which fails on {refused} (errors 803 and 804)"


def _remark_findings(needs: Needs, remarks: Iterable[GpuCode]) -> Iterator[_Finding | Limit]:
    """Each is a limit, and casts doubt if it is CUDA's or no other package can be the job."""
    programs = {code.name for code in needs.code if code.is_program}
    for remark in (each for each in remarks if each.lacks):
        yield Limit(remark.name, _lacking(remark))
        is_alone = not installed.frameworks(needs) and programs <= {remark.package}
        if remark.aspect == CPU_BUILD:  # what uses the CUDA beside it may have no kernels
            is_alone &= not needs.cuda
        if remark.package == "CUDA" or is_alone:
            yield "unknown", _lacking(remark)


def _lacking(remark: GpuCode) -> str:
    return f"{remark.package} lacks {', '.join(remark.lacks)}"


def _driver_finding(cuda: str, driver: str | None) -> _Finding:
    floor = drivers.oldest_for(cuda)
    too_old = driver and not drivers.runs_machine_code(driver, cuda)
    if major(cuda) > major(facts.table("cuda")[-1]["cuda"]):
        if driver and too_old:
            return "fails", f"CUDA {cuda} needs a newer driver than {drivers.describe(driver)}"
        return "unknown", f"CUDA {cuda} is newer than gpuimage's tables"
    if driver is None:
        return "runs", f"needs driver {floor} or newer"
    if too_old:
        return "fails", f"CUDA {cuda} needs driver {floor} or newer, not {drivers.describe(driver)}"
    return "runs", f"{drivers.describe(driver)} serves CUDA {cuda}"


def _shows_libraries(needs: Needs) -> bool:
    """Tell CUDA with its libraries from programs that are only seen to have their own kernels."""
    own = (code.is_program or code.aspect for code in needs.code)
    has_toolkit = "cudatoolkit" in needs.packages  # a lock does not list its libraries' code
    return not (needs.code and all(own)) or has_toolkit or bool(installed.frameworks(needs))


def _support_findings(
    needs: Needs, product: str, version: str, capability: str
) -> Iterator[_Finding]:
    """Hold the card to the range that NVIDIA documents for CUDA or cuDNN."""
    row = facts.row_for(product.lower(), version)
    if "." not in version and "." in (since := row[product.lower()]):
        version = f"{since} or later"  # a bare major version stands for its newest release
    if not at_least(capability, row["oldest_gpu"]):
        yield "fails", f"{product} {version} needs compute capability {row['oldest_gpu']} or newer"
    elif row["hard_limit"] and not at_least(row["hard_limit"], capability):
        reason = f"{product} {version} supports up to {row['hard_limit']}"
        if product == "cuDNN" or _shows_libraries(needs):
            yield "fails", reason
        else:
            yield "unknown", f"{reason}, so it works only if it calls none of {product}'s libraries"
    elif row.get("newest_gpu") and major(capability) > major(row["newest_gpu"]):
        yield "jit", f"{product} {version} predates this GPU, so its libraries compile on first use"


def _fault_findings(
    needs: Needs, model: str, capability: str, driver: str | None
) -> Iterator[_Finding | Limit]:
    frameworks = installed.frameworks(needs)
    for fault in faults.find(needs, model, capability, driver):
        # Beside a framework, another package is one feature; alone, it is the whole job.
        if fault.effect == "limit" or (frameworks and fault.feature not in frameworks):
            yield Limit(fault.feature, fault.reason)
        else:
            yield "fails" if fault.effect == "unusable" else "unknown", fault.reason


def _code_findings(needs: Needs, capability: str, driver: str | None) -> Iterator[_Finding | Limit]:
    judged = [
        (code, _code_finding(needs, code, capability, driver)) for code in installed.gpu_code(needs)
    ]
    has_required = any(not code.optional for code, _ in judged) or installed.frameworks(needs)
    # With no required part, the optional ones decide, unless one works or they are the table's.
    # A further file of a package is of no use without its main one.
    outcomes = (finding[0] for code, finding in judged if not code.aspect)
    nothing_works = needs.code and not has_required and "runs" not in outcomes
    is_native = all(code.optional or finding[0] == "runs" for code, finding in judged)
    for code, (outcome, reason) in judged:
        if not code.optional or nothing_works or outcome == "runs":
            yield outcome, reason
        elif outcome != "jit":
            yield Limit(code.name, reason)
        elif is_native and (cuda := _untried_cuda(needs, code, capability)):
            yield Limit(code.name, f"{reason} and may fail, as its CUDA {cuda} predates this GPU")


def _untried_cuda(needs: Needs, code: GpuCode, capability: str) -> str | None:
    """Return the CUDA of a package's PTX if it predates the card, so that nobody tried the two.

    NVIDIA's libraries keep an old ISA on purpose. So does MLIR, which writes element-wise kernels.
    """
    shows_cuda = code.isa and not code.is_nvidias and code.aspect != ELEMENT_WISE
    cuda = installed.ptx_cuda(needs, code) if shows_cuda else None
    newest = facts.row_for("cuda", cuda)["newest_gpu"] if cuda else capability
    return cuda if major(capability) > major(newest) else None


def _code_finding(needs: Needs, code: GpuCode, capability: str, driver: str | None) -> _Finding:
    if not code.lacks:
        return _target_finding(needs, code, capability, driver)
    loss = "skips its own kernels" if code.name in facts.probing_packages() else "cannot use a GPU"
    reason = f"{code.name} {loss} without {', '.join(code.lacks)}"
    outcome, further = _target_finding(needs, code, capability, driver)
    # Supplying what it lacks would not be enough.
    is_futile = outcome == "fails" and (code.sm or code.ptx)
    return "fails", f"{reason}; and {further}" if is_futile else reason


def _target_finding(needs: Needs, code: GpuCode, capability: str, driver: str | None) -> _Finding:
    if not code.sm and not code.ptx:
        return "fails", f"{code.name} is a CPU-only build, so it cannot use the GPU"
    for cause, floor in code.floors:
        if driver and not drivers.compiles_ptx(driver, floor):
            return "fails", (
                f"{code.name} needs driver {drivers.released_with(floor)} or newer for its "
                f"{cause}, not {drivers.describe(driver)}"
            )
    if any(serves(target, capability, portable=False) for target in code.sm):
        return "runs", f"machine code for {capability} is present"
    if not any(serves(target, capability, portable=True) for target in code.ptx):
        targets = " ".join(code.sm or code.ptx)
        return "fails", f"{code.name} has no code for {capability} (only {targets})"
    only_ptx, cuda = f"{code.name} has only PTX for {capability}", installed.ptx_cuda(needs, code)
    if code.isa and not cuda:
        return "unknown", f"{only_ptx}, and its ISA {code.isa} is newer than gpuimage's tables"
    if cuda and driver and not drivers.compiles_ptx(driver, cuda):
        ptx = f"PTX ISA {code.isa}" if code.isa else f"CUDA {cuda}'s PTX"
        return "fails", (
            f"{only_ptx}, and compiling {ptx} needs driver {drivers.released_with(cuda)}, "
            f"not {drivers.describe(driver)}"
        )
    return "jit", f"{only_ptx}, which compiles on first use"
