"""Faults of single libraries that a row of the table cannot state."""

from collections.abc import Iterator

from gpuimage.compat import drivers, facts, installed
from gpuimage.compat.faults.fault import Fault
from gpuimage.compat.needs import Needs
from gpuimage.compat.versions import at_least, in_range, major, numbers


def find(needs: Needs, capability: str, driver: str | None) -> Iterator[Fault]:
    yield from _hidden_libraries(needs)
    if "flashinfer-python" in needs.packages:
        yield from _flashinfer(needs, capability)
    yield from _transformer_engine(needs)
    yield from _linear_attention(needs, capability)
    yield from _sglang(needs)
    yield from _boltz(needs, capability)
    if "xgboost" in needs.packages:
        yield from _xgboost(needs, driver)
        yield from _xgboost_wheel(needs, capability, driver)
    if "julia" in needs.packages:
        yield from _julia_cudnn(needs, capability)
    yield from _cufft(needs, capability)
    yield from _unread_wheels(needs, capability, driver)


def _hidden_libraries(needs: Needs) -> Iterator[Fault]:
    for code in needs.code:  # pytorch#174320, pytorch#134929, jax#30050
        for library in code.hidden:
            yield Fault(
                "LD_LIBRARY_PATH",
                f"it leads to a {library} that does not fit NVIDIA's wheels, and {code.name} "
                "fails if it loads that one: unload the CUDA module",
            )


def _flashinfer(needs: Needs, capability: str) -> Iterator[Fault]:
    """Source: jit/env.py in the wheels of 0.5.0, 0.5.3, 0.6.10 and 0.7.8.post1."""
    own = needs.packages["flashinfer-python"].partition("+")[0]
    for name in ("flashinfer-cubin", "flashinfer-jit-cache") if at_least(own, "0.5") else ():
        other = needs.packages.get(name, own).partition("+")[0]
        if other != own and not (name == "flashinfer-jit-cache" and other.startswith(own)):
            reason = f"importing flashinfer {own} refuses {name} {other}: they must be the same"
            yield Fault("flashinfer", reason)
    is_prebuilt = "flashinfer-cubin" in needs.packages
    if at_least(own, "0.5") and major(capability) == 10 and not is_prebuilt:  # jit/fused_moe.py
        reason = "without flashinfer-cubin the job downloads them, and fails on an offline node"
        yield Fault("FlashInfer's mixture-of-experts kernels", reason)


def _boltz(needs: Needs, capability: str) -> Iterator[Fault]:
    """It turns its kernels off only before Ampere. Source: main.py and boltz2.py of 2.2.1."""
    uses_kernels = at_least(needs.packages.get("boltz", "0"), "2.2") and at_least(capability, "8.0")
    if uses_kernels and not installed.version(needs, "cuequivariance-ops-torch"):
        reason = "it fails without cuEquivariance: install boltz[cuda], or pass --no_kernels"
        yield Fault("boltz predict", reason)


def _transformer_engine(needs: Needs) -> Iterator[Fault]:
    """PyPI's comes in three packages. Source: pytorch/__init__.py in the wheel of 1.13.0."""
    core = needs.packages.get("transformer-engine-cu12") or needs.packages.get(
        "transformer-engine-cu13"
    )
    if not core:
        return
    names = [f"transformer-engine-{each}" for each in ("torch", "jax") if each in needs.packages]
    found = {name: needs.packages[name] for name in names if name in needs.packages}
    if names and not found:  # NVIDIA/TransformerEngine#1541
        yield Fault("transformer-engine", f"it lacks {names[0]}, its extension for the framework")
    for name, version in found.items():
        if numbers(version) != numbers(core):
            reason = f"importing it refuses {name} {version} beside its core {core}"
            yield Fault("transformer-engine", f"{reason}: they must be the same")


def _linear_attention(needs: Needs, capability: str) -> Iterator[Fault]:
    """Sources: fla-org/flash-linear-attention#826 and #983; chunk_o.py of 0.4.2, 0.5.0 and 0.5.2.

    Before 0.5 the gradients are wrong in silence. From then on it raises, unless TileLang steps in.
    """
    fla, triton = needs.packages.get("fla-core"), installed.version(needs, "triton") or "0"
    if not fla or capability != "9.0" or (at_least(fla, "0.5") and "tilelang" in needs.packages):
        return
    if in_range(triton, "3.4", "" if in_range(fla, "0.5", "0.5.2") else "3.7.1"):
        reason = f"their gradients are wrong or refused on Hopper with Triton {triton}"
        remedy = "use fla-core 0.5.2 or newer, with Triton 3.7.1 or with tilelang"
        yield Fault("fla-core's gated layers", f"{reason}: {remedy}")


def _sglang(needs: Needs) -> Iterator[Fault]:
    """Sources: gpustack/gpustack#4407; server_args.py of 0.5.5.post3, 0.5.6, 0.5.9 and 0.5.10."""
    sglang, cudnn = needs.packages.get("sglang", "0"), needs.cudnn
    if in_range(sglang, "0.5.6", "0.5.10") and cudnn and not at_least(cudnn, "9.15"):
        reason = f"sglang {sglang} refuses them beside cuDNN {cudnn}; it takes 9.15 and later"
        yield Fault("SGLang's multimodal models", reason)


def first_unfit_xgboost(capability: str, driver: str | None) -> tuple[str, str] | None:
    """Return the release from which XGBoost's wheel cannot use a GPU, and why.

    Source: the binaries of 2.1.4 to 3.5.0.
    """
    if not at_least(capability, "7.5"):
        return "3.3", "has no code for cards before Turing"
    if driver and not drivers.runs_machine_code(driver, "13.0"):
        return "3.4", "is built for CUDA 13, which needs driver 580"
    return None


def _xgboost_wheel(needs: Needs, capability: str, driver: str | None) -> Iterator[Fault]:
    """Judge the wheel in a lock, whose binaries have not been read."""
    if not installed.is_unread(needs) or "libxgboost" in needs.packages:
        return
    version, unfit = needs.packages["xgboost"], first_unfit_xgboost(capability, driver)
    if unfit and at_least(version, unfit[0]):
        yield Fault("XGBoost on the GPU", f"xgboost {version} {unfit[1]}; take xgboost<{unfit[0]}")


def _xgboost(needs: Needs, driver: str | None) -> Iterator[Fault]:
    """Source: dmlc/xgboost#11397, and its fix in 3.0.1's device_helpers.cu."""
    if not driver or numbers(needs.packages["xgboost"]) != numbers("3.0.0"):
        return
    is_forward = needs.forward and driver == needs.forward.cuda  # the host's is not known here
    if is_forward or drivers.is_older(driver, "555"):
        reason = "xgboost 3.0.0 fails if a forward-compatibility driver hides one older than 555"
        yield Fault("xgboost", f"{reason}; 3.0.1 does not", "doubtful")


def _julia_cudnn(needs: Needs, capability: str) -> Iterator[Fault]:
    """Assume the newest cuDNN where none is recorded: cuDNN.jl 1.4.5 and later require 9.12."""
    oldest = facts.table("cudnn")[-1]["oldest_gpu"]
    if needs.cuda and not needs.cudnn and not at_least(capability, oldest):
        reason = f"the cuDNN that cuDNN.jl installs needs compute capability {oldest} or newer"
        yield Fault("cuDNN", f"{reason}, so Flux's convolutions fail")


def _cufft(needs: Needs, capability: str) -> Iterator[Fault]:
    if not needs.cuda or at_least(needs.cuda, "11.8") or not at_least(capability, "8.9"):
        return
    reason = f"the cuFFT of CUDA 11.7 and older fails on {capability}"  # pytorch#88038
    own = needs.tools.get("cufft") or installed.version(needs, "nvidia-cufft", "libcufft")
    if own and at_least(own, "10.9"):
        reason += f"; CUDA 11.8's is installed beside CUDA {needs.cuda}, which may or may not help"
    yield Fault("cuFFT", reason)


def _unread_wheels(needs: Needs, capability: str, driver: str | None) -> Iterator[Fault]:
    if installed.is_unread(needs):
        from gpuimage.compat import wheels

        for name, reason in wheels.misfits(needs, capability, driver):
            yield Fault(f"{name} on the GPU", reason)
