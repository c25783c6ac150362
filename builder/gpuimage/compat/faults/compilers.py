"""Faults of nvcc, and of the packages that compile all their kernels in the job."""

from collections.abc import Iterator, Mapping

from gpuimage.compat import drivers, facts, installed
from gpuimage.compat.faults.fault import Fault, compiles_for
from gpuimage.compat.needs import Needs
from gpuimage.compat.versions import at_least, major, numbers, series


def find(
    needs: Needs, frameworks: Mapping[str, str | None], capability: str, driver: str | None
) -> Iterator[Fault]:
    if "cupy" in frameworks:
        nvrtc = installed.tool(needs, "nvrtc") or needs.cuda
        yield from _clamped_nvrtc(nvrtc, "cupy", capability, loads_ptx=False)
    yield from _device_runtime(needs, frameworks)
    if "openmm" in needs.packages:
        yield from _openmm(needs, capability, driver)
    elif "linked-nvrtc" in needs.tools and not frameworks:
        yield from _linked_nvrtc(needs.tools["linked-nvrtc"], capability)
    if "numba" in needs.packages:
        yield from _numba(needs, capability, driver)
        yield from _numba_wheels(needs, is_alone=not frameworks)
    if "cuda-tile" in needs.packages:
        yield from _tile_compiler(needs)
    # Frameworks bring nvcc along for its ptxas, and never run it.
    if "cuda-nvcc" in needs.packages or ("nvcc" in needs.tools and not frameworks):
        yield from _nvcc(needs, capability, driver)
    # A lock gives TileLang no nvcc, since it mostly comes unasked with a model's server.
    for name in filter(needs.packages.__contains__, (*facts.nvcc_users("own"), "tilelang")):
        yield from _own_kernels(needs, name, capability)
    if "pykeops" in needs.packages and not installed.nvcc(needs):
        # It looks for NVRTC and its headers in a toolkit (config/cuda.py of keopscore 2.3).
        reason = "they are compiled with the node's CUDA toolkit; without one it uses only the CPU"
        yield Fault("pykeops' kernels", reason)


def _clamped_nvrtc(
    nvrtc: str | None, package: str, capability: str, *, loads_ptx: bool
) -> Iterator[Fault]:
    """Judge a package that asks NVRTC for the card's target, or for the newest if that is lower."""
    if not nvrtc or compiles_for(nvrtc, capability):
        return
    newest = facts.row_for("cuda", nvrtc)["newest_gpu"]
    # Machine code for an earlier major capability does not load (cupy#9121).
    newest_serves = loads_ptx or major(newest) == major(capability)
    if at_least(newest, capability) or not newest_serves:
        reason = f"{package} compiles its kernels with NVRTC {nvrtc}, which does not know"
        yield Fault(package, f"{reason} {capability}", "unusable")


def _device_runtime(needs: Needs, frameworks: Mapping[str, str | None]) -> Iterator[Fault]:
    """Judge the kernels that link libcudadevrt.a, which NVIDIA's wheels have from 12.9 on.

    Beside another framework, CuPy is mostly a package's requirement, and gets no such kernel.
    Sources: compiler.py of CuPy 13.6.0 and 14.3.0; cuda_paths.py of numba-cuda 0.11.0 and 0.30.4.
    """
    packages, lacking = needs.packages, None
    runtime = packages.get("nvidia-cuda-runtime-cu12") or packages.get("nvidia-cuda-runtime-cu11")
    if runtime and not at_least(runtime, "12.9") and not installed.has_condas_cudart(needs):
        lacking = "it needs libcudadevrt.a from a toolkit, or from the wheels of CUDA 12.9 or later"
    if lacking and "numba-cuda" in packages:
        yield Fault("numba.cuda's grid sync", lacking)
    if frameworks.keys() == {"cupy"}:
        if at_least(frameworks["cupy"] or "0", "14") and "nvidia-cuda-nvrtc-cu12" in packages:
            lacking = "on CUDA 12's wheels, CuPy 14 finds no libcudadevrt.a for it or for grid sync"
        if lacking:
            yield Fault("CuPy's relocatable code", lacking)


def _openmm(needs: Needs, capability: str, driver: str | None) -> Iterator[Fault]:
    nvrtc = needs.tools.get("linked-nvrtc") or installed.tool(needs, "nvrtc") or needs.cuda
    if nvrtc and driver and not drivers.compiles_ptx(driver, nvrtc):  # openmm#3585
        yield Fault(
            "openmm",
            f"OpenMM loads PTX from NVRTC {nvrtc}, which needs driver "
            f"{drivers.released_with(nvrtc)} or newer, not {drivers.describe(driver)}",
            "unusable",
        )
    yield from _clamped_nvrtc(nvrtc, "openmm", capability, loads_ptx=True)
    # Until openmm#3017 it asked for the very card's target, and before 7.5 it preferred nvcc.
    version = needs.packages["openmm"]
    if nvrtc and numbers(version) < numbers("7.5.1") and not compiles_for(nvrtc, capability):
        reason = f"openmm {version} compiles with NVRTC {nvrtc}, which does not know {capability}"
        if at_least(version, "7.5"):
            yield Fault("openmm", reason, "unusable")
        else:  # openmm#1653
            yield Fault("openmm", f"{reason}, so it fails unless the node's nvcc does", "doubtful")


def _linked_nvrtc(nvrtc: str, capability: str) -> Iterator[Fault]:
    """Whether a package then asks for an older card's PTX does not show in its files."""
    if not compiles_for(nvrtc, capability):
        reason = f"it compiles its kernels with NVRTC {nvrtc}, which does not know {capability}"
        yield Fault("NVRTC", reason, "doubtful")


def _numba(needs: Needs, capability: str, driver: str | None) -> Iterator[Fault]:
    """Judge Numba's built-in CUDA target, which the package numba-cuda replaces."""
    nvvm = installed.version(needs, "cudatoolkit", "cuda-nvvm-impl", "cuda-nvcc-impl")
    successor = needs.packages.get("numba-cuda")
    # Before 0.16, numba-cuda too leaves linking to the driver (numba-cuda#163).
    if not nvvm or (successor and at_least(successor, "0.16")):
        return
    # ptxcompiler knows only CUDA 11's PTX (Kaggle/docker-python#1282, rapidsai/cuml#6018).
    linkers = ("pynvjitlink",) if major(nvvm) > 11 else ("pynvjitlink", "ptxcompiler")
    has_own_linker = installed.version(needs, *linkers)
    numba = needs.packages["numba"]
    oldest = facts.row_for("numba", numba)["cuda"] if at_least(numba, "0.55") else nvvm
    # Earlier wheels call the `cuCtxGetDevice_v2` of CUDA 13 as if it were the first version.
    is_ready_for_13 = at_least(successor, "0.9") if successor else at_least(numba, "0.63")
    if not successor and not at_least(nvvm, oldest):
        yield Fault("numba.cuda", f"numba {numba} needs CUDA {oldest} or newer, not {series(nvvm)}")
    elif at_least(capability, "10.0") and not successor:  # numba-cuda#264
        yield Fault("numba.cuda", f"Numba's own target predates {capability}: install numba-cuda")
    elif driver and not drivers.is_older(driver, "580") and not is_ready_for_13:  # numba#10188
        own = f"numba-cuda {successor}" if successor else f"numba {numba}"
        yield Fault("numba.cuda", f"{own} crashes on driver 580 and later: use a later release")
    elif driver and not has_own_linker and not drivers.compiles_ptx(driver, nvvm):  # numba#8961
        yield Fault(
            "numba.cuda",
            f"Numba loads PTX of CUDA {series(nvvm)}, which needs driver "
            f"{drivers.released_with(nvvm)} or newer, not {drivers.describe(driver)}",
        )


def _numba_wheels(needs: Needs, *, is_alone: bool) -> Iterator[Fault]:
    """Judge the NVVM that Numba finds where conda has installed none.

    Sources: cuda_paths.py of numba-cuda 0.22.2, and its NVVM 12.9's output in nvJitLink 12.8.
    """
    packages = needs.packages
    if installed.version(needs, "cudatoolkit", "cuda-nvvm-impl", "cuda-nvcc-impl"):
        return
    pairs = [
        (series(packages[nvvm]), series(packages.get(linker, packages[nvvm])))
        for nvvm, linker in (
            ("nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
            ("nvidia-nvvm", "nvidia-nvjitlink"),
        )
        if nvvm in packages
    ]
    successor, toolkit = packages.get("numba-cuda"), needs.tools.get("nvcc", "")
    if "cudf-cu11" in packages and major(toolkit) != 11:  # rapidsai/cuml#5267, #5300 and #6018
        reason = "cudf-cu11 goes by the node's CUDA toolkit, and may not import unless it is of 11"
        yield Fault("cudf", reason)
    elif successor and not (pairs or toolkit or "nvidia-cuda-nvcc-cu11" in packages):
        reason = "numba-cuda has no NVVM of its own here, and fails if the node has no CUDA toolkit"
        yield Fault("numba.cuda", reason)
    elif is_alone and not (successor or toolkit or any(code.is_program for code in needs.code)):
        reason = "Numba has no NVVM here, and fails without the node's: install numba-cuda with one"
        yield Fault("numba.cuda", reason)
    elif at_least(successor or "0", "0.16") and pairs and not any(at_least(b, a) for a, b in pairs):
        nvvm, linker = pairs[0]  # numba#10353
        reason = f"nvJitLink {linker} cannot link what NVVM {nvvm} compiles"
        yield Fault("numba.cuda", f"{reason}: install both from one CUDA release")


def _tile_compiler(needs: Needs) -> Iterator[Fault]:
    """FlashInfer requires cuTile, and seldom uses it. Source: _compile.py of cuda-tile 1.9."""
    own = installed.version(needs, "nvidia-cuda-tileiras", "cuda-tileiras")
    if not own and "flashinfer-python" not in needs.packages:
        reason = "they need tileiras, which only the extra cuda-tile[tileiras] or a toolkit has"
        yield Fault("cuTile's kernels", reason)


def _nvcc(needs: Needs, capability: str, driver: str | None) -> Iterator[Fault]:
    nvcc = series(needs.tools.get("nvcc") or needs.packages["cuda-nvcc"])
    default = "7.5" if major(nvcc) >= 13 else "5.2" if major(nvcc) >= 11 else "3.0"
    needs_ptx = major(capability) != major(default) or not at_least(capability, default)
    option = f"-arch=sm_{capability.replace('.', '')}"
    if not compiles_for(nvcc, capability):
        yield Fault("nvcc", f"nvcc {nvcc} does not know {option}")
    elif needs_ptx and driver and not drivers.compiles_ptx(driver, nvcc):
        yield Fault(
            "nvcc without -arch",
            f"nvcc {nvcc} then writes PTX that needs driver {drivers.released_with(nvcc)} or "
            f"newer, not {drivers.describe(driver)}: pass {option}",
        )


def _own_kernels(needs: Needs, name: str, capability: str) -> Iterator[Fault]:
    """Judge a package that asks nvcc for the very card's machine code.

    Sources: inducer/pycuda#272 and #440; env.py and contrib/nvcc.py of TileLang 0.1.16.
    """
    if not (nvcc := installed.nvcc(needs)):
        why = f"the node's nvcc, and fail unless it knows {capability}"
        yield Fault(f"{name}'s kernels", f"they are compiled with {why}")
    elif not compiles_for(nvcc, capability):
        yield Fault(f"{name}'s kernels", f"nvcc {series(nvcc)} does not know {capability}")
