"""Cards against drivers and CPUs, the PTX rule, and the limits of compilers and libraries."""

import pytest

from gpuimage.compat import facts, models
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.verdict import Gpu, driver_conflict, judge
from support.images import shipped_lock

EVERY_CARD = ("3.5", "5.0", "6.0", "7.0", "8.0", "9.0", "10.0", "12.0")
OWN_PTX, CUBLAS_10 = (GpuCode(name, ("7.5",), ("7.5",)) for name in ("xgboost", "cuBLAS"))


def stack(cuda, framework=None, cudnn=None, tools=(), **packages):
    """Return needs whose own code serves every card, so that only the other rules decide."""
    name, _, version = (framework or "").partition("==")
    packages = {key.replace("_", "-"): value for key, value in packages.items()}
    code = (GpuCode(name, EVERY_CARD),) if name else ()
    return Needs(cuda, cudnn, code, "x86_64", packages | {name: version}, dict(tools))


def jax(version):
    return stack("12.9", f"jax=={version}")


def verdict(needs, card, driver=None):
    needs = shipped_lock(needs).needs if isinstance(needs, str) else needs
    return judge(needs, models.gpu(card, driver))


def limits(needs, card, driver=None):
    found = verdict(needs, card, driver)
    assert not found.fails, found.reasons
    return {limit.feature: limit.reason for limit in found.limits}


@pytest.mark.parametrize(
    ("card", "wrong", "right", "boundary"),
    [
        ("k80", "535.104", "470.256.02", "470"),
        ("k80", "12.2", "11.4", "470"),
        ("v100", "590.44", "580.105.08", "580"),
        ("gtx1080", "13.1", "13.0", "580"),
        ("b200", "550.54", "570.86", "570"),
        ("rtx5090", "535.104", "12.8", "570"),
        ("b300", "12.8", "13.0", "580"),
        ("l4", "450.80.02", "525.105", "520"),
        ("h100", "11.4", "12.0", "520"),
        ("a40", "450", "11.1", "455"),
    ],
)
def test_a_card_has_a_first_and_a_last_driver(card, wrong, right, boundary):
    assert boundary in driver_conflict(models.gpu(card, wrong))
    assert driver_conflict(models.gpu(card, wrong)) in verdict(stack("11.0"), card, wrong).reasons
    assert driver_conflict(models.gpu(card, right)) is None


@pytest.mark.parametrize("gpu", [Gpu("9.5", "9.5", "450"), Gpu("x", None, "450"), Gpu("x", "8.9")])
def test_no_driver_conflict_is_claimed_of_what_is_unknown(gpu):
    assert driver_conflict(gpu) is None


@pytest.mark.parametrize(
    ("built_for", "gpu", "fails"),
    [
        ("x86_64", Gpu("NVIDIA GH200 480GB", "9.0"), True),
        ("x86_64", models.gpu("gb200"), True),
        ("x86_64", models.gpu("dgx-spark"), True),
        ("x86_64", models.gpu("h200"), False),
        ("x86_64", models.gpu("b200"), False),
        ("x86_64", Gpu("A100", "8.0", machine="aarch64"), True),
        ("aarch64", models.gpu("gh200"), False),
        ("aarch64", models.gpu("h100"), True),
        ("aarch64", models.gpu("9.0"), False),
        ("aarch64", Gpu("A100", "8.0", machine="aarch64"), False),
    ],
)
def test_the_cpu_architecture_must_be_the_nodes(built_for, gpu, fails):
    found = judge(stack("12.9")._replace(machine=built_for), gpu)
    assert found.fails == fails
    assert (built_for in found.reasons[0]) == fails


@pytest.mark.parametrize(
    ("isa", "driver", "outcome"),
    [
        ("8.3", "545.23.06", "jit"),
        ("8.3", "12.3", "jit"),
        ("8.3", "535.104", "fails"),
        ("8.5", "12.5", "jit"),
        (None, "570.86", "fails"),
        (None, "575.57", "jit"),
        ("99.0", "580.65", "unknown"),
    ],
)
def test_ptx_needs_the_driver_of_its_own_isa(isa, driver, outcome):
    needs = Needs("12.9", code=(GpuCode("it", ("8.0",), ("8.0",), isa),))
    assert verdict(needs, "h100", driver).outcome == outcome


def test_a_locks_tensorflow_is_held_to_the_cuda_of_its_build():
    assert shipped_lock("tf-cuda12").stack.cuda == "12.9"
    assert verdict("tf-cuda12", "b200", "570.86").outcome == "jit"


def test_an_optional_part_is_a_limit_and_a_required_one_fails():
    part = GpuCode("extension", ("8.0",))
    needs = stack("12.4", "torch==2.6.0")
    assert "extension" in verdict(needs._replace(code=(*needs.code, part)), "t4").sentence("it")
    optional = part._replace(optional=True)
    assert "7.5" in limits(needs._replace(code=(*needs.code, optional)), "t4")["extension"]
    assert verdict(Needs("12.4", code=(optional,)), "t4").fails


@pytest.mark.parametrize(
    ("isa", "card", "said"),
    [
        ("8.0", "rtx5090", "CUDA 12.0 predates"),
        ("8.7", "rtx5090", ""),
        ("99.0", "h100", "ISA 99.0"),
    ],
)
def test_an_optional_parts_ptx_is_doubted_on_a_card_that_its_cuda_never_saw(isa, card, said):
    needs = stack("12.8", "torch==2.8.0")
    part = GpuCode("spconv", ("8.0",), ("8.0",), isa, optional=True)
    reason = limits(needs._replace(code=(*needs.code, part)), card).get("spconv", "")
    assert said in reason if said else not reason


def test_nvidias_own_ptx_is_not_doubted():
    needs = stack("12.8", "torch==2.8.0")
    part = GpuCode("cuFile", ("8.0",), ("8.0",), "8.2", optional=True)
    assert not limits(needs._replace(code=(*needs.code, part)), "b200")


def test_cpu_builds_and_missing_libraries_are_named():
    cpu = verdict(Needs(cpu_only=("torch",)), "a100")
    assert cpu.fails
    assert "torch is a CPU-only build" in cpu.reasons[0]
    beside = verdict(stack("12.9", "jax==0.6.2")._replace(cpu_only=("tensorflow",)), "a100")
    assert (beside.outcome, [each.feature for each in beside.limits]) == ("unknown", ["tensorflow"])
    assert "or lacks its CUDA libraries" in beside.reasons[0]
    lacking = verdict(stack("11.2")._replace(missing=("libcudnn.so.8",)), "a100")
    assert lacking.fails
    assert "libcudnn.so.8" in lacking.reasons[0]


def test_code_of_no_known_cuda_is_not_promised_an_old_driver():
    needs = Needs(code=(GpuCode("program", ("8.0",)),))
    assert verdict(needs, "a100", "535.104").outcome == "unknown"
    assert verdict(needs, "a100", "580.65").outcome == "runs"


def torch(version, cuda, **more):
    return stack(cuda, f"torch=={version}", **more)


def tensorflow(version):
    sm = tuple(facts.row_for("tensorflow", version)["sm"].split())
    needs = stack("12.5", f"tensorflow=={version}")
    return needs._replace(code=(GpuCode("tensorflow", sm, ("9.0",)),))


def deepspeed(nvcc):
    return torch("2.8.0", "12.8", tools={"nvcc": nvcc}, deepspeed="0.17")


def numba(successor):
    return stack("12.8", numba="0.61", numba_cuda=successor, cuda_nvvm_impl="12.8.93")


def jaxlib(version, cuda, cudnn=None, **more):
    return stack(cuda, f"jax=={version}", cudnn, {"ptxas": cuda}, jaxlib=version, **more)


COMPILE = "torch.compile"
HALF, BINDINGS, KERNELS = "xformers in half precision", "cuda.bindings", "deepspeed's kernels"
OWN_PTXAS = {"triton-ptxas": "11.8"}


@pytest.mark.parametrize(
    ("needs", "card", "driver", "expected"),
    [
        ("torch-cuda12", "a100", "535.104", {}),
        ("torch-cuda12", "b200", "570.86", {}),
        ("torch-cuda12", "b300", "580.82", {"NVRTC": "NVRTC 12.8 does not know 10.3"}),
        ("torch-cuda13", "b300", "580.82", {}),
        ("torch-cuda11.7", "a100", "470.57", {COMPILE: "needs driver 525"}),
        ("torch-cuda11.7", "a100", "525.60.13", {}),
        ("torch-cuda11.7", "p100", "535.104", {COMPILE: "7.0 or newer"}),
        ("torch-cuda11.7", "l4", "535.104", {"cuFFT": "11.7 and older fails on 8.9"}),
        ("torch-cuda10.2", "p100", "535.104", {}),
        ("tf-cuda11.2", "rtx4090", None, {"cuFFT": "fails on 8.9"}),
        ("jax-cuda12", "m60", "535.104", {"NCCL": "no code for 5.2"}),
        ("jax-cuda12", "p100", "535.104", {}),
        ("cuda-dev", "a100", "535.104", {"nvcc without -arch": "pass -arch=sm_80"}),
        ("cuda-dev", "m60", "535.104", {}),
        ("cuda-dev", "a100", "575.57", {}),
        ("julia-flux", "v100", None, {"cuDNN": "7.5 or newer"}),
        ("julia-flux", "t4", None, {}),
        (torch("2.2.2", "11.8", tools=OWN_PTXAS, triton="2.2.0"), "a100", "470.57", {}),
        (torch("2.9.0", "13.0", triton="3.5.0"), "b300", None, {COMPILE: "does not know 10.3"}),
        (torch("2.15.0", "12.6", triton="3.9.0"), "h100", "550.54", {COMPILE: "driver 580"}),
        (torch("2.15.0", "12.6", triton="3.9.0"), "a100", "550.54", {}),
        (torch("2.9.1", "12.8", python="3.14.0"), "a100", None, {COMPILE: "Python 3.13 or older"}),
        (torch("2.9.1", "12.8", python="3.13.9"), "a100", None, {}),
        (torch("1.12.1", "11.3"), "rtx4090", None, {"NVRTC": "11.3", "cuFFT": "8.9"}),
        (torch("1.13.1", "11.7"), "rtx4090", None, {"cuFFT": "8.9"}),
        (torch("2.7.0", "12.8", nvidia_nccl_cu12="2.26.2"), "b200", None, {"NCCL": "10.0"}),
        (torch("2.7.0", "12.8", nvidia_nccl_cu12="2.26.2.post1"), "b200", None, {}),
        (torch("2.5.1", "12.4", flash_attn="2.7.4"), "v100", None, {"flash-attn": "Ampere"}),
        (torch("2.5.1", "12.4", flash_attn="1.0.9"), "t4", None, {}),
        (torch("2.5.1", "12.4", openmm="8.2.0"), "a100", "535.104", {"openmm": "driver 550"}),
        (torch("2.5.1", "12.4", transformer_engine="2.1"), "a100", None, {"FP8": "8.9"}),
        (stack("12.5", "tensorflow==2.18.0", "9.1"), "a100", None, {"cuDNN": "9.3 or newer"}),
        (stack("11.8", numba="0.57", cudatoolkit="11.8.0"), "t4", "470", {"numba.cuda": "520"}),
        (torch("2.5.1", "12.4", numba="0.60"), "t4", "535", {}),
        (torch("2.1.2", "12.1", bitsandbytes="0.41.3"), "h100", None, {"LLM.int8": "Hopper"}),
        (stack("11.7", cuda_nvcc="11.7.99"), "h100", None, {"nvcc": "sm_90", "cuFFT": "9.0"}),
        (torch("2.7.0", "12.8", triton="3.3.0"), "rtx5090", None, {COMPILE: "3.3.1 does not"}),
        (torch("2.7.1", "12.8", triton="3.3.1"), "rtx5090", None, {}),
        (torch("2.6.0", "12.4", triton="3.2.0"), "t4", None, {"Triton's matrix products": "map"}),
        (torch("2.6.0", "12.4", triton="3.2.0"), "v100", None, {}),
        (jax("0.4.38"), "b200", None, {"JAX in half precision": "aborts"}),
        (jax("0.5.0"), "rtx5090", None, {"JAX in half precision": "aborts"}),
        (jax("0.5.1"), "rtx5090", None, {}),
        (torch("2.7.1", "12.8", xformers="0.0.31"), "rtx5090", None, {HALF: "Hopper kernels"}),
        (torch("2.7.1", "12.8", xformers="0.0.31"), "h100", None, {}),
        (torch("2.7.1", "12.6", sglang="0.4.9"), "v100", None, {"sglang": "Turing"}),
        (torch("2.8.0", "12.8", cuda_bindings="13.0.1"), "a100", "570", {BINDINGS: "580"}),
        (torch("2.8.0", "12.8", cuda_bindings="12.9.0"), "a100", "13.0", {BINDINGS: "refuses"}),
        (torch("2.8.0", "12.8", cuda_bindings="12.9.0"), "a100", "575.57", {}),
        (torch("2.8.0", "12.8", cuda_bindings="12.9.4"), "a100", "580.65", {}),
        (torch("2.5.1", "12.4", deepspeed="0.15"), "a100", None, {KERNELS: "the node's nvcc"}),
        (deepspeed("11.8"), "a100", None, {KERNELS: "does not match torch's CUDA 12.8"}),
        (deepspeed("12.4"), "b200", None, {KERNELS: "does not know 10.0"}),
        (deepspeed("12.4"), "a100", None, {}),
        (stack("11.8", "tensorflow==2.13.0", keras="2.13"), "a100", None, {"XLA": "no ptxas"}),
        (stack("11.2", "tensorflow==2.10.0", keras="2.10"), "a100", None, {}),
        ("tf-cuda11.2", "a100", None, {}),
        (numba("0.4.0"), "a40", "550.54", {"numba.cuda": "driver 570"}),
        (numba("0.4.0"), "rtx5090", "570.86", {}),
        (numba("0.20"), "a40", "550.54", {}),
        (numba("0.8.0"), "a40", "580.65", {"numba.cuda": "crashes on driver 580"}),
        (numba("0.9.0"), "a40", "580.65", {}),
        (stack("11.8", numba="0.62.1", cudatoolkit="11.8.0"), "t4", "580", {"numba.cuda": "580"}),
        (stack("11.8", numba="0.63.0", cudatoolkit="11.8.0"), "t4", "580", {}),
        (torch("2.5.0", "12.4"), "h100", None, {"attention through cuDNN": "2.5.1 does not"}),
        (torch("2.3.1", "12.1", mamba_ssm="2.0.3"), "t4", None, {"Triton kernels": "Mamba-2"}),
        (torch("2.3.1", "12.1", mamba_ssm="2.0.3"), "rtx3060", None, {}),
        (torch("2.5.1", "12.4", sglang="0.4"), "t4", None, {"Triton kernels": "sglang"}),
        (torch("2.5.1", "12.4", lmdeploy="0.6"), "v100", None, {"Triton kernels": "lmdeploy"}),
        (torch("2.5.1", "12.4", unsloth="2024.12"), "t4", None, {"Triton kernels": "unsloth"}),
        (torch("2.5.1", "12.4", xgboost="3.0.0"), "a100", "550.54", {"xgboost": "3.0.1"}),
        (torch("2.5.1", "12.4", xgboost="3.0.0"), "a100", "555.42", {}),
        (torch("2.5.1", "12.4", xgboost="3.0.1"), "a100", "550.54", {}),
    ],
)
def test_limits(needs, card, driver, expected):
    found = limits(needs, card, driver)
    assert found.keys() == expected.keys()
    assert all(cause in found[feature] for feature, cause in expected.items()), found


@pytest.mark.parametrize(
    ("needs", "card", "driver", "outcome", "cause"),
    [
        (stack("12.6", "jax==0.4.34"), "a100", "525.85.12", "fails", "535"),
        (stack("12.6", "jax==0.4.34"), "a100", "12.0", "fails", "535"),
        (stack("12.6", "jax==0.4.34"), "a100", "535.104", "runs", "serves"),
        (stack("12.6", "jax==0.4.33"), "a100", "525.85.12", "runs", "serves"),
        ("jax-cuda12", "a100", "525.85.12", "unknown", "535"),
        (stack("12.9", "jax==0.4.30"), "rtx5090", None, "fails", "sm_90a"),
        (stack(None, xgboost="3.5", nvidia_nccl_cu13="2.29"), "v100", None, "unknown", "CUDA 13"),
        (stack(None, tensorrt_cu13="10.16"), "a100", "535", "unknown", "needs driver 580"),
        (stack("12.9", "jax==0.4.34"), "rtx5090", None, "unknown", "may abort"),
        (Needs("10.0", code=(OWN_PTX,)), "a100", "460", "unknown", "none of CUDA's libraries"),
        (stack("10.0", "xgboost==1.3", cudatoolkit="10.0.130"), "a100", "460", "fails", "to 7.5"),
        (Needs("10.0", code=(OWN_PTX, CUBLAS_10)), "a100", "460", "fails", "up to 7.5"),
        (stack("12.8", "jax==0.6.2"), "b300", None, "fails", "ptxas"),
        (stack("12.4", "jax==0.6.2", "9.1"), "a100", None, "fails", "cuDNN 9.8"),
        (tensorflow("2.20.0"), "rtx5080", None, "fails", "INVALID_PTX"),
        (tensorflow("2.21.0"), "rtx5080", None, "jit", "only PTX"),
        (stack("12.9", "tensorflow==2.20.0"), "rtx5080", None, "runs", "machine code"),
        (tensorflow("2.19.0"), "h100", "550.54.15", "unknown", "ISA 8.5"),
        (tensorflow("2.18.0"), "h100", "550.54.15", "runs", "machine code"),
        (stack("12.8", cupy_cuda12x="13.4.0"), "b300", None, "fails", "NVRTC 12.8"),
        (stack("12.8", cupy_cuda12x="13.4.0"), "gb10", None, "fails", "Arm"),
        ("cupy-cuda12", "b300", None, "runs", "driver"),
        (stack(None, openmm="8.2", cuda_nvrtc="12.9.86"), "a100", "535.104", "fails", "driver 575"),
        (stack(None, openmm="8.2", cuda_nvrtc="12.2.140"), "a100", "535.104", "runs", "serves"),
        (stack("12.4", flash_attn="2.7.4"), "v100", None, "fails", "Ampere"),
        (stack("12.4", cudf_cu12="24.10.1"), "p100", None, "fails", "Volta"),
        (jaxlib("0.4.7+cuda11.cudnn86", "11.8", "8.4"), "a100", None, "fails", "cuDNN 8.6"),
        (jaxlib("0.4.7+cuda11.cudnn86", "11.8", "9.1"), "a100", None, "fails", "cuDNN 8.6"),
        (jaxlib("0.3.25+cuda11.cudnn805", "11.4", "8.2"), "a100", "470.57", "runs", "serves"),
        (jaxlib("0.3.15", "11.6"), "a100", "470.57", "unknown", "driver 510"),
        (jaxlib("0.4.13", "11.8"), "a100", "470.57", "runs", "serves"),
        (jaxlib("0.6.2", "12.9", jax_cuda12_plugin="0.6.0"), "a100", None, "unknown", "plugin"),
        (jaxlib("0.6.2", "12.9", jax_cuda12_plugin="0.6.2"), "a100", None, "runs", "present"),
        (stack("12.8", warp_lang="1.7.1"), "rtx4070", "13.0", "unknown", "1.8.1"),
        (stack("12.8", warp_lang="1.7.1"), "rtx4070", "570.181", "runs", "serves"),
        (stack("12.8", warp_lang="1.8.1"), "rtx4070", "580.65", "runs", "serves"),
        (stack("11.1", tensorrt="7.1.3"), "rtx3060", None, "fails", "7.2.1"),
        (stack("11.8", tensorrt="8.4.1"), "rtx4080", None, "fails", "8.5"),
        (stack("11.8", tensorrt="8.6.1"), "m60", None, "fails", "Pascal"),
        (stack("12.4", tensorrt="10.0.1"), "gtx1080", None, "fails", "Volta"),
        (stack("12.4", tensorrt_cu12="10.5.0"), "v100", None, "fails", "Turing"),
        (stack("12.4", tensorrt_cu12="10.4.0"), "v100", None, "runs", "driver"),
        (stack("12.8", tensorrt_cu12="10.7.0"), "rtx5070", None, "fails", "10.8"),
    ],
)
def test_a_fault_that_leaves_nothing_useful_decides(needs, card, driver, outcome, cause):
    found = verdict(needs, card, driver)
    assert found.outcome == outcome
    assert cause in "; ".join(found.reasons)
    assert not (found.fails and found.limits)


def test_every_model_has_its_capability_and_every_fault_its_source():
    assert all(facts.capability(model.capability) for model in models.known())
    unsettled = [model.name for model in models.known() if models.identify(model.name) != model]
    assert unsettled == ["TITAN X"]  # a Maxwell card and a Pascal card have this name
    assert all(row["source"] and None not in row for row in facts.table("faults"))
