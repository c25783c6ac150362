"""Releases that fail beside certain others, with their nearest neighbours that work."""

import pytest

from gpuimage.compat import models
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.verdict import judge

CONDAS_TRITON = {"pytorch": "2.5.1", "triton": "3.1.0", "cuda-nvcc-tools": "12.6.85"}
HISTOGRAMS = {"torch": "1.13.1", "numpy": "1.24.0"}
ENGINE = {"torch": "2.6.0", "transformer-engine-cu12": "1.13.0"}


def said(packages, cuda="12.4", card="a100", driver="550", *targets):
    code = (GpuCode("torch", ("6.0", "7.0", "8.0", *targets)),)
    verdict = judge(Needs(cuda, code=code, packages=packages), models.gpu(card, driver))
    reasons = verdict.reasons if verdict.outcome != "runs" else ()
    return " ".join((*reasons, *(each.reason for each in verdict.limits)))


@pytest.mark.parametrize(
    ("broken", "mended", "reason"),
    [
        ({"mujoco-mjx": "3.3.6", "warp-lang": "1.8.1"}, {"warp-lang": "1.9.0"}, "Warp backend"),
        ({"bitsandbytes": "0.45.0", "triton": "3.2.0"}, {"bitsandbytes": "0.45.1"}, "triton.ops"),
        ({"bitsandbytes": "0.45.0", "triton": "3.2.0"}, {"triton": "3.1.0"}, "triton.ops"),
        ({"deepspeed": "0.14.0", "torch": "2.4.0"}, {"deepspeed": "0.14.4"}, "has dropped"),
        ({"numba-cuda": "0.30.4", "numpy": "2.5.2"}, {"numpy": "2.4.0"}, "row_stack"),
        ({"numba-cuda": "0.24.0", "numpy": "2.4.6"}, {"numba-cuda": "0.26.0"}, "numpy.trapz"),
        ({"numba-cuda": "0.30.3", "numba": "0.66.0"}, {"numba": "0.65.1"}, "Numba has dropped"),
        ({"speechbrain": "1.0.3", "torchaudio": "2.9.0"}, {"torchaudio": "2.8.0"}, "backends"),
        ({"tensorflow-addons": "0.10.0", "tensorflow": "2.1.0"}, {"tensorflow": "2.2.0"}, "2.2 or"),
        ({"torch": "2.1.2", "setuptools": "70.0.0"}, {"setuptools": "71.1.0"}, "cpp_extension"),
        ({"torch": "2.1.2", "setuptools": "70.3.0"}, {"torch": "2.2.0"}, "cpp_extension"),
        ({"vllm": "0.7.2", "pynvml": "11.5.3"}, {"pynvml": "12.0.0"}, "finds no device"),
        ({"gs-madrona": "0.0.8", "nvidia-cuda-nvrtc": "13.0"}, {"gs-madrona": "0.0.9"}, "renderer"),
        ({"torchao": "0.12.0", "torch": "2.4.1"}, {"torch": "2.5.0"}, "importing it fails"),
        ({"numba": "0.63.0b1", "numpy": "2.6.0"}, {"numba": "0.68.1"}, "only its beta"),
        ({"tensorboard": "2.20.0", "setuptools": "82.0.0"}, {"setuptools": "81.0"}, "its command"),
        ({"mujoco": "3.3.0", "pyopengl": "3.1.0"}, {"pyopengl": "3.1.4"}, "rendering with EGL"),
        ({"mxnet-cu112": "1.9.1", "numpy": "1.24.0"}, {"numpy": "1.23.5"}, "numpy.bool"),
        ({"boltz": "2.2.1"}, {"cuequivariance-ops-torch-cu12": "0.11.0"}, "--no_kernels"),
        ({"xformers": "0.0.36", "mslk": "0.0.0"}, {"mslk": "1.0.0"}, "placeholder"),
        ({"transformers": "5.20.0", "torch": "2.5.1"}, {"torch": "2.6.0"}, "a later torch"),
        ({"transformers": "4.56.0", "torch": "2.1.2"}, {"transformers": "4.55.4"}, "a later torch"),
        ({"transformers": "4.51.3", "torch": "2.4.1"}, {"torch": "2.6.0"}, "cannot resume"),
        ({"diffusers": "0.43.0", "torch": "2.5.1"}, {"torch": "2.6.0"}, "a later torch"),
        ({"transformers": "5.0.0", "tensorflow": "2.19.0"}, {"torch": "2.6.0"}, "without torch"),
        ({"e3nn": "0.4.4", "torch": "2.6.0"}, {"e3nn": "0.5.0"}, "loads a pickle"),
        ({"e3nn": "0.4.4", "torch": "2.6.0"}, {"mace-torch": "0.3.14"}, "loads a pickle"),
        ({"sglang": "0.2.13"}, {"flashinfer": "0.1.5"}, "its server imports it"),
        ({"distrax": "0.1.5", "jax": "0.6.0"}, {"distrax": "0.1.6"}, "its Lambda"),
        ({"gpu4pyscf-cuda12x": "1.5.2", "pyscf": "2.15.1"}, {"pyscf": "2.11.0"}, "to_gpu()"),
        ({"gpu4pyscf-cuda11x": "1.5.1", "pyscf": "2.12.1"}, {"pyscf": "2.13.0"}, "to_gpu()"),
        ({"gpu4pyscf-cuda13x": "1.7.6"}, {"gpu4pyscf-cuda13x": "1.8.0"}, "only the first GPU"),
        ({"mace-torch": "0.3.3", "torch": "2.1.2"}, {"torch": "2.2.0"}, "float64"),
        (
            {"pyannote-audio": "3.0.0", "onnxruntime": "1.16.1"},
            {"pyannote-audio": "3.0.1"},
            "on the CPU",
        ),
        (
            {"unsloth": "2024.10.7", "unsloth-zoo": "2024.11.1"},
            {"unsloth": "2024.11.2"},
            "variable",
        ),
        ({"unsloth": "2025.9.2", "trl": "0.23.0"}, {"trl": "0.22.2"}, "trainer's source"),
        (
            {"sglang": "0.4.5", "flashinfer-python": "0.2.5"},
            {"flashinfer-python": "0.2.3"},
            "decod",
        ),
        (
            {"sglang": "0.4.6.post1", "flashinfer-python": "0.2.5"},
            {"sglang": "0.4.6.post2"},
            "decod",
        ),
        ({"colabdesign": "1.1.3", "jax": "0.8.0"}, {"jax": "0.7.2"}, "clear_mem"),
        (
            {"jax": "0.6.0", "nvidia-cudnn-cu12": "9.10.0.56", "nvidia-cublas-cu12": "12.9.0.13"},
            {"nvidia-cudnn-cu12": "9.10.1.4"},
            "several GPUs",
        ),
        (HISTOGRAMS | {"tensorboard": "2.14.0"}, {"numpy": "1.23.5"}, "add_histogram"),
        (
            {"numba-cuda": "0.22.2", "nvidia-cuda-runtime-cu12": "12.8.90"},
            {"nvidia-cuda-runtime-cu12": "12.9.79"},
            "libcudadevrt.a",
        ),
        (CONDAS_TRITON, {"cuda-cudart-dev-linux-64": "12.6.77"}, "without cuda.h"),
        (ENGINE, {"transformer-engine-torch": "1.13.0"}, "lacks transformer-engine-torch"),
        (
            ENGINE | {"transformer-engine-torch": "2.1.0"},
            {"transformer-engine-torch": "1.13.0"},
            "must be the same",
        ),
    ],
)
def test_a_pair_of_releases(broken, mended, reason):
    assert reason in said(broken)
    assert reason not in said(broken | mended)


@pytest.mark.parametrize(("numpy", "outcome"), [("2.5.5", "runs"), ("2.6.0", "fails")])
def test_a_framework_that_does_not_import_beside_numpy_fails(numpy, outcome):
    packages = {"tensorflow": "2.22.1", "numpy": numpy}
    needs = Needs("12.9", code=(GpuCode("tensorflow", ("8.0",)),), packages=packages)
    assert judge(needs._replace(tools={"ptxas": "12.9"}), models.gpu("a100")).outcome == outcome


def test_the_wheels_of_torch_1_8_with_pruned_libraries():
    assert "cannot start cuBLAS" in said({"torch": "1.8.0"}, "10.2", "t4")
    assert not said({"torch": "1.8.1"}, "10.2", "t4")
    assert not said({"torch": "1.8.0"}, "10.2", "v100")
    assert not said({"torch": "1.8.0", "pytorch": "1.8.0"}, "10.2", "t4")
    assert "fail on Pascal" in said({"torch": "1.8.1"}, "11.1", "p100")


def test_jax_0_4_35_beside_a_ptxas_wheel_that_is_a_namespace():
    def beside(jax, wheel):
        packages = {"jax": jax, "jaxlib": "0.4.34", "nvidia-cuda-nvcc-cu12": wheel}
        needs = Needs("12.8", code=(GpuCode("jax", ("8.0",)),), packages=packages)
        return judge(needs, models.gpu("a100", "570")).outcome

    assert beside("0.4.35", "12.9.86") == "fails"
    assert beside("0.4.35", "12.8.93") == beside("0.4.34", "12.9.86") == "runs"


def test_vllm_0_4_on_driver_535():
    assert "peer access" in said({"vllm": "0.4.2"}, driver="535.104")
    assert not said({"vllm": "0.4.2"})


def test_triton_before_ampere():
    assert "half-precision products" in said({"triton": "3.3.1"}, card="t4")
    assert "prefix caching" in said({"vllm": "0.8.5", "triton": "3.2.0"}, card="v100")
    assert not said({"triton": "3.2.0"}, card="v100")
    assert not said({"vllm": "0.10.2", "triton": "3.4.0"}, card="t4")


def test_a_compiler_whose_toolkit_is_the_nodes_is_named():
    verdict = judge(Needs(packages={"numba-cuda": "0.2.0"}), models.gpu("t4", "550"))
    assert verdict.outcome == "unknown"
    assert "numba-cuda compiles its kernels with the node's CUDA" in verdict.reasons[0]


@pytest.mark.parametrize(
    ("packages", "failing", "working", "reason"),
    [
        ({"mujoco-warp": "3.5.0"}, ("l4", "535"), ("l4", "550"), "conditional nodes"),
        ({"bitsandbytes": "0.43.1"}, ("v100", "550"), ("t4", "550"), "before Turing"),
        ({"spconv-cu121": "2.3.8"}, ("gtx1080ti", "550"), ("p100", "550"), "CUDA toolkit"),
        ({"boltz": "2.0.3"}, ("t4", "550"), ("a100", "550"), "--no_trifast"),
        ({"cuequivariance-ops-cu12": "0.7.0"}, ("a100", "550"), ("l4", "550"), "MIG slice"),
        ({"vllm": "0.7.1"}, ("l40s", "550"), ("a100", "550"), "stub on Ada"),
        ({"alphafold3": "3.0.0"}, ("v100", "550"), ("a100", "550"), "gives noise"),
        ({"xformers": "0.0.16"}, ("a40", "550"), ("a100", "550"), "backward passes"),
    ],
)
def test_a_release_on_some_cards_or_drivers(packages, failing, working, reason):
    assert reason in said(packages, "12.4", *failing)
    assert reason not in said(packages, "12.4", *working)


def test_turbomind_needs_memory_pools():
    assert "driver 460" in said({"lmdeploy": "0.0.10"}, "11.7", driver="450.102")
    assert not said({"lmdeploy": "0.0.10"}, "11.7", driver="460.32")


def test_quanto_beside_its_successor():
    assert "remove quanto" in said({"optimum-quanto": "0.2.4", "quanto": "0.2.0"})
    assert not said({"optimum-quanto": "0.2.4"})


def test_awq_s_kernels_lack_marlin():
    assert "marlin_cuda" in said({"autoawq-kernels": "0.0.9"})


@pytest.mark.parametrize(("release", "refuses"), [("0.6.6", 0), ("0.6.7", 1), ("0.7.1", 0)])
def test_flashinfer_asks_for_a_later_nvcc_than_the_card_does(release, refuses):
    packages = {"torch": "2.10.0", "flashinfer-python": release, "cuda-nvcc-impl": "12.8.93"}
    assert ("asks for 12.9" in said(packages, "12.8", "rtx5090", "580", "12.0")) == refuses
    assert "asks for" not in said(packages, "12.8")


def test_jetson_runs_only_its_own_machine_code():
    def outcome(*targets):
        return judge(Needs("12.2", code=(GpuCode("jax", *targets),)), models.gpu("8.7")).outcome

    assert [outcome(("8.0", "8.6")), outcome(("8.0",), ("8.0",))] == ["fails", "jit"]
    assert outcome(("8.7",)) == "runs"


def of_jax(version, cudnn, ptxas="12.6", **more):
    packages = {"jaxlib": version, "jax-cuda12-plugin": version} | more
    tools = {"ptxas": ptxas, "triton-ptxas": "12.4"}
    needs = Needs("12.6", cudnn, (GpuCode("jax", ("8.0",)),), packages=packages, tools=tools)
    return judge(needs, models.gpu("a100", "560"))


@pytest.mark.parametrize("version", ["0.4.23", "0.4.28"])
def test_early_plugins_of_jax_need_cudnn_8(version):
    assert of_jax(version, "9.1").fails
    assert not of_jax(version, "8.9").fails and not of_jax("0.4.29", "9.1").fails


@pytest.mark.parametrize(("ptxas", "limits"), [("12.3", ["jax-triton's kernels"]), ("12.4", [])])
def test_jax_assembles_what_triton_writes(ptxas, limits):
    found = of_jax("0.4.34", "9.5", ptxas, **{"jax-triton": "0.2.0", "triton": "3.1.0"})
    assert [each.feature for each in found.limits] == limits


def test_flashinfer_downloads_some_kernels_for_the_b200():
    packages = {"flashinfer-python": "0.7.6"}
    assert "offline" in said(packages, "13.0", "b200", "580", "10.0")
    assert "offline" not in said(packages, "13.0", "a100", "580")
    assert "offline" not in said(
        packages | {"flashinfer-cubin": "0.7.6"}, "13.0", "b200", "580", "10.0"
    )


@pytest.mark.parametrize(("more", "is_named"), [({}, True), ({"cuda-nvvm-impl": "12.4"}, False)])
def test_numba_as_the_only_user_of_cuda_needs_an_nvvm(more, is_named):
    found = judge(Needs("12.4", packages={"numba": "0.65.1"} | more), models.gpu("a100", "550"))
    assert [each.feature for each in found.limits] == ["numba.cuda"] * is_named


def test_cutile_needs_its_compiler():
    packages = {"cuda-tile": "1.9.0"}
    assert "tileiras" in said(packages, driver="580")
    assert not said(packages | {"nvidia-cuda-tileiras": "13.3.36"}, driver="580")


def test_histograms_are_no_limit_without_tensorboard():
    assert not said(HISTOGRAMS)


@pytest.mark.parametrize(
    ("cupy", "wheels", "more", "links"),
    [
        ("13.6.0", "12.9", {}, True),
        ("13.6.0", "12.8", {}, False),
        ("13.6.0", "12.8", {"cuda-cudart-dev": "12.8.90"}, True),
        ("14.3.0", "12.9", {}, False),
    ],
)
def test_cupy_links_relocatable_code_with_the_device_runtime(cupy, wheels, more, links):
    names = ("nvidia-cuda-runtime-cu12", "nvidia-cuda-nvrtc-cu12")
    packages = {"cupy-cuda12x": cupy, **dict.fromkeys(names, wheels), **more}
    found = judge(Needs(wheels, packages=packages), models.gpu("a100", "570"))
    assert [each.feature for each in found.limits] == ["CuPy's relocatable code"] * (not links)
    assert not said(packages | {"torch": "2.8.0"}, wheels)
