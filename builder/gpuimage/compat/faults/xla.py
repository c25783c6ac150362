"""Faults of JAX and TensorFlow, which compile through XLA."""

from collections.abc import Iterator, Mapping

from gpuimage.compat import drivers, facts, installed
from gpuimage.compat.faults.fault import Fault, compiles_for
from gpuimage.compat.needs import Needs
from gpuimage.compat.versions import at_least, major, numbers, series


def find(
    needs: Needs, frameworks: Mapping[str, str | None], capability: str, driver: str | None
) -> Iterator[Fault]:
    if jax := frameworks.get("jax"):
        yield from _jax(needs, jax, capability)
        yield from _jax_build(needs, jax, driver)
        yield from _other_ptxas(needs, jax, capability, driver)
        yield from _jax_triton(needs, capability)
        yield from _jaxlib(needs, is_alone=len(frameworks) == 1)
    if tensorflow := frameworks.get("tensorflow"):
        yield from _tensorflow_cudnn(needs, tensorflow)
        yield from _tensorflow_ptxas(needs, tensorflow)


def cannot_import(jax: str, nvcc_wheel: str) -> bool:
    """Tell whether jax reads a `__file__` that the wheel lacks. Source: the wheels of both."""
    return jax == "0.4.35" and at_least(nvcc_wheel, "12.9")


def _jax(needs: Needs, jax: str, capability: str) -> Iterator[Fault]:
    ptxas = installed.tool(needs, "ptxas") or needs.cuda
    if ptxas and not compiles_for(ptxas, capability):  # jax#13570, openxla/xla#47982
        reason = f"JAX compiles with the ptxas of CUDA {ptxas}, which does not know {capability}"
        yield Fault("jax", reason, "unusable")
    if "jaxlib" in needs.packages and not installed.tool(needs, "ptxas"):  # ColabFold#386
        reason = "JAX has no ptxas of its own here, and fails if the node's is missing or too old"
        yield Fault("jax", reason, "doubtful")
    rows = [
        row
        for row in facts.table("jax")
        if at_least(jax, row["since"]) and major(row["cuda"]) == major(needs.cuda or "")
    ]
    # JAX checks both versions when it starts, and then falls back to the CPU.
    for label, key, found in (("CUDA", "cuda", needs.cuda), ("cuDNN", "cudnn", needs.cudnn)):
        if rows and found and not at_least(found, rows[-1][key]):
            reason = f"jax {jax} needs {label} {rows[-1][key]} or newer, not {found}"
            yield Fault("jax", reason, "unusable")
    cusparse = installed.version(needs, "nvidia-cusparse", "libcusparse")
    if rows and cusparse and series(cusparse) == "12.0":  # CUDA 12.1.0's; jax#18027
        yield Fault("jax", f"jax {jax} needs cuSPARSE 12.1 or newer, not {cusparse}", "unusable")


def _jax_build(needs: Needs, jax: str, driver: str | None) -> Iterator[Fault]:
    _, _, digits = jax.partition(".cudnn")  # 0.4.7+cuda11.cudnn86
    if digits.isdigit() and needs.cudnn:
        built = f"{digits[0]}.{int(digits[1:2] or 0)}"
        if major(needs.cudnn) != major(built) or not at_least(needs.cudnn, built):
            yield Fault("jax", f"jaxlib {jax} needs cuDNN {built}, not {needs.cudnn}", "unusable")
    if (wanted := needs.tools.get("jax-cudnn")) and needs.cudnn:  # jaxlib-feedstock#329
        # Conda's JAX loads conda's cuDNN, whatever a wheel has brought beside it.
        copies = (needs.cudnn, installed.version(needs, "libcudnn", "cudnn") or "0")
        if not any(at_least(each, wanted) for each in copies):
            reason = f"jax {jax} was built for cuDNN {wanted}, and refuses {needs.cudnn}"
            yield Fault("jax", reason, "unusable")
    plugin = installed.version(needs, "jax-cuda12-plugin", "jax-cuda13-plugin")
    if plugin and numbers(plugin) != numbers(jax):  # jaxlib/plugin_support.py
        reason = f"JAX's CUDA plugin is {plugin} and jaxlib is {jax}, but they must be the same"
        yield Fault("jax", reason, "doubtful")
    # These report cuDNN 8.9 as `cudnn_build_version`, and 0.4.29 reports 9.1.
    if plugin and not at_least(plugin, "0.4.29") and major(needs.cudnn or "8") > 8:
        yield Fault("jax", f"jax {jax} needs cuDNN 8, not {needs.cudnn}", "unusable")
    wheel = installed.version(needs, "nvidia-cuda-nvcc-cu12")
    if wheel and cannot_import(own := needs.packages.get("jax", jax), wheel):  # not jaxlib's
        reason = f"importing jax {own} fails beside nvidia-cuda-nvcc-cu12 {wheel}; 12.8 works"
        yield Fault("jax", reason, "unusable")
    ptxas = installed.tool(needs, "ptxas")
    if ptxas and driver and not at_least(jax, "0.4") and not drivers.compiles_ptx(driver, ptxas):
        reason = f"jax {jax} has the driver link code from ptxas {ptxas}, which needs driver"
        yield Fault("jax", f"{reason} {drivers.released_with(ptxas)}", "doubtful")


def _other_ptxas(needs: Needs, jax: str, capability: str, driver: str | None) -> Iterator[Fault]:
    """Each is only a doubt, since the job may load other modules than this shell has."""
    if not (ptxas := needs.tools.get("jax-ptxas")):
        return
    follows_root = at_least(jax, "0.5")
    if not compiles_for(ptxas, capability):
        why = f"does not know {capability}"
    elif driver and not drivers.runs_machine_code(driver, ptxas):
        why = f"writes code for driver {drivers.oldest_for(ptxas)} or newer"
    elif not follows_root and not at_least(ptxas, "12.3"):
        why = "refuses its PTX"
    else:
        return
    place, remedy = (
        ("CUDA_ROOT", "unset CUDA_ROOT")
        if follows_root
        else ("PATH or /usr/local/cuda", "put nvidia/cuda_nvcc/bin first on PATH")
    )
    taken = f"jax {jax} takes the ptxas of CUDA {ptxas} from {place}"
    yield Fault("jax", f"{taken}, and that {why}: {remedy}", "doubtful")


def _jax_triton(needs: Needs, capability: str) -> Iterator[Fault]:
    """Triton writes the PTX that its own ptxas reads, and JAX's assembles it (alphafold3#68)."""
    if "jax-triton" not in needs.packages:
        return
    ptxas, tritons = installed.tool(needs, "ptxas"), installed.triton_ptxas(needs, capability)
    if ptxas and tritons and not at_least(ptxas, series(tritons)):
        reason = f"Triton writes PTX of CUDA {series(tritons)}, which JAX's ptxas {ptxas} refuses"
        yield Fault("jax-triton's kernels", reason)


def _jaxlib(needs: Needs, *, is_alone: bool) -> Iterator[Fault]:
    """Hold a locked jaxlib to jax's bounds. Beside another framework, the job may not need it."""
    jax, jaxlib = needs.packages.get("jax"), needs.packages.get("jaxlib")
    if not (jax and jaxlib and (oldest := needs.tools.get("oldest-jaxlib"))):
        return
    if numbers(jaxlib) < numbers(oldest):
        wanted = f"{oldest} or newer"
    elif at_least(jax, "0.3") and numbers(jaxlib) > numbers(jax):
        wanted = f"{jax} or older"
    else:
        return
    reason = f"importing jax {jax} refuses jaxlib {jaxlib}: it needs jaxlib {wanted}"
    yield Fault("jax", reason, "unusable") if is_alone else Fault("jax (jaxlib)", reason)


def _tensorflow_ptxas(needs: Needs, tensorflow: str) -> Iterator[Fault]:
    """From 2.11, Keras' optimisers compile with XLA (tensorflow#58681)."""
    has_ptxas = installed.tool(needs, "ptxas")
    if "keras" in needs.packages and at_least(tensorflow, "2.11") and not has_ptxas:
        reason = "TensorFlow has no ptxas of its own here, so training fails if the node has none"
        yield Fault("XLA", reason)


def _tensorflow_cudnn(needs: Needs, tensorflow: str) -> Iterator[Fault]:
    row = facts.row_for("tensorflow", tensorflow)
    # The rows that conda supplies may list a later cuDNN than the wheel was built for.
    if row["supply"] != "conda" and needs.cudnn and not at_least(needs.cudnn, row["cudnn"]):
        reason = f"tensorflow {tensorflow} needs cuDNN {row['cudnn']} or newer, not {needs.cudnn}"
        yield Fault("cuDNN", reason)
