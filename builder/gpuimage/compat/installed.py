"""The versions of frameworks, compilers and libraries: from binaries if read, else from tables."""

from collections.abc import Iterator, Mapping

from gpuimage.compat import facts
from gpuimage.compat.needs import GpuCode, Needs, normalised
from gpuimage.compat.versions import at_least, numbers, series

TOOLKIT_PTXAS = {"TRITON_PTXAS_PATH": "/usr/local/cuda/bin/ptxas"}
"""The variable that makes Triton run the image's ptxas in place of its own."""

BITSANDBYTES_FOLLOWS_TORCH = "0.40.1"
"""Earlier releases pick their library by the first CUDA runtime that they find, conda's first."""

CUDA_HEADERS = "cuda-cudart-dev_linux-64"
"""The conda package whose `cuda.h` conda's Triton includes, and does not require."""

_FRAMEWORKS = {
    "torch": ("torch", "pytorch"),
    "tensorflow": ("tensorflow", "tensorflow-gpu"),
    "jax": ("jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin", "jax-cuda12-pjrt", "jax"),
    "cupy": ("cupy",),
}
_CUDA_SUFFIXES = ("", "-cu11", "-cu12", "-cu13", "-cuda11x", "-cuda12x", "-cuda13x", "-cuda102")
_TOOLS = {
    "nvrtc": ("nvidia-cuda-nvrtc", "cuda-nvrtc", "cudatoolkit"),
    "ptxas": ("nvidia-cuda-nvcc", "cuda-nvcc-tools", "cuda-nvcc"),
}


def version(needs: Needs, *names: str) -> str | None:
    """Return the version of the first of these packages, whatever CUDA its name ends with."""
    spellings = (name + suffix for name in names for suffix in _CUDA_SUFFIXES)
    return next((needs.packages[each] for each in spellings if each in needs.packages), None)


def frameworks(needs: Needs) -> dict[str, str | None]:
    """Return the frameworks that are GPU builds, each with its version if that is known."""
    built = {code.name for code in needs.code}
    found = {name: version(needs, *packages) for name, packages in _FRAMEWORKS.items()}
    # The tables list no targets for CuPy, which has no CPU build, or for jaxlib's `+cuda` builds.
    built |= {name for name, v in found.items() if v and (name == "cupy" or "+cuda" in v)}
    return {name: v for name, v in found.items() if name in built}


def is_unread(needs: Needs) -> bool:
    """Tell a list of packages from files. Those show in `tools`, where a lock has only these."""
    return bool(needs.packages) and needs.tools.keys() <= {"triton-ptxas", "oldest-jaxlib"}


def tool(needs: Needs, name: str) -> str | None:
    """Return the CUDA release of `nvrtc` or `ptxas`, if there is one."""
    found = needs.tools.get(name) or version(needs, *_TOOLS[name])
    return series(found) if found else None


def nvcc(needs: Needs) -> str | None:
    packages = ("cuda-nvcc", "cuda-nvcc-impl", "cuda-nvcc-tools")
    return needs.tools.get("nvcc") or version(needs, *packages)


def has_condas_nvcc(needs: Needs) -> bool:
    return bool(version(needs, "cuda-nvcc", "cuda-nvcc-impl"))


def has_condas_cudart(needs: Needs) -> bool:
    """Tell whether conda has installed the runtime's static libraries."""
    return bool(version(needs, "cudatoolkit", "cuda-cudart-dev", normalised(CUDA_HEADERS)))


def has_only_wheel_nvcc(needs: Needs) -> bool:
    """Nothing finds that one, unless CUDA_HOME leads to it."""
    return "wheel-nvcc" in needs.tools and not has_condas_nvcc(needs)


def redirected_tools(env: Mapping[str, str], packages: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `Needs.tools` that an image's environment variables replace."""
    nvcc = packages.get("nvidia-cuda-nvcc-cu11")
    return {"triton-ptxas": series(nvcc)} if nvcc and TOOLKIT_PTXAS.items() <= env.items() else {}


def jaxlib_floor(packages: Mapping[str, str]) -> dict[str, str]:
    """Return the entry of `Needs.tools` for a locked release of jax beside another's jaxlib."""
    jax, jaxlib = packages.get("jax", ""), packages.get("jaxlib")
    if not jaxlib or not jax.replace(".", "").isdigit() or numbers(jax) == numbers(jaxlib):
        return {}
    rows = [row for row in facts.table("jaxlib_floors") if numbers(row["since"]) <= numbers(jax)]
    return {"oldest-jaxlib": rows[-1]["jaxlib"]} if rows else {}


def has_condas_triton(needs: Needs) -> bool:
    """Unlike the wheel, it bundles no ptxas."""
    is_listed = {"triton", "pytorch", "cuda-nvcc-tools"} <= needs.packages.keys()
    return is_listed and "triton-ptxas" not in needs.tools


def triton_ptxas(needs: Needs, capability: str) -> str | None:
    """Return the CUDA release of the ptxas that Triton would run for this card."""
    triton = version(needs, "triton", "pytorch-triton")
    row = facts.row_for("triton", triton or facts.table("triton")[-1]["since"])
    second = at_least(capability, row["second_from"] or "10.0")
    if first := needs.tools.get("triton-ptxas"):
        return needs.tools.get("triton-ptxas-blackwell", first) if second else first
    if has_condas_triton(needs):
        return tool(needs, "ptxas")
    if triton and at_least(triton, "2"):
        return (second and row["second_ptxas"]) or row["ptxas"]
    return None


def gpu_code(needs: Needs) -> Iterator[GpuCode]:
    """Yield the recorded GPU code, and NCCL's from the table where its binary was not read."""
    yield from needs.code
    if "nccl" in needs.tools or any(code.name == "NCCL" for code in needs.code):
        return
    rows = [
        row
        for row in facts.table("nccl")
        if (own := needs.packages.get(row["package"]))
        and (own == row["since"] if "post" in row["since"] else at_least(own, row["since"]))
    ]
    for row in rows[-1:]:
        yield GpuCode("NCCL", tuple(row["sm"].split()), tuple(row["ptx"].split()), optional=True)


def ptx_cuda(needs: Needs, code: GpuCode) -> str | None:
    """Return the CUDA whose driver compiles this PTX, or None if the tables cannot tell.

    Without the ISA, go by the CUDA of the code's build, which for TensorFlow may be older than
    the installed one.
    """
    if code.isa:
        rows = (row for row in facts.table("cuda") if row["isa"])
        return next((row["cuda"] for row in rows if at_least(row["isa"], code.isa)), None)
    own = version(needs, *_FRAMEWORKS["tensorflow"]) if code.name == "tensorflow" else None
    if own and at_least(facts.table("tensorflow")[-1]["series"], own):
        return facts.row_for("tensorflow", own)["cuda"]
    return needs.cuda
