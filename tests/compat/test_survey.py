"""Whose GPU code a file is, which targets count, and whether a job can do without it."""

import json

import pytest

from gpuimage.compat import binaries, models, survey
from gpuimage.compat.binaries import Scan
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.verdict import judge
from gpuimage.image import parts
from support.binaries import Environment, fatbin, library, write


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path / "image/opt/env")


def scan(env):
    root = env.prefix.parents[1]
    return binaries.scan(root, list(parts.walk(root)))


def code(env):
    return {each.name: each for each in survey.summarise(scan(env)).code}


def test_a_package_is_judged_by_most_units_and_a_cuda_library_by_all(env):
    content = library("sm80 sm90 ptx90", "sm80 sm90 ptx90", "sm80 sm89", isa="8.1")
    files = ("torch/lib/libtorch_cuda.so", "nvidia/cublas/lib/libcublas.so.12", "mine/_ext.so")
    write(env.site, dict.fromkeys(files, content) | {"nvidia/libcufft.so.11": library("sm52")})
    assert survey.summarise(scan(env)).code == (
        GpuCode("torch", ("8.0", "9.0"), ("9.0",), "8.1"),
        GpuCode("mine", ("8.0", "9.0"), ("9.0",), "8.1"),
        GpuCode("cuBLAS", ("8.0", "8.9", "9.0"), ("9.0",), "8.1"),
    )


def test_a_target_counts_whether_units_have_it_plain_or_with_a_suffix(env):
    write(env.site, {"mine/a.so": library("sm80 sm90", "sm80 sm90a")})
    assert code(env)["mine"].sm == ("8.0", "9.0", "9.0a")


def test_fast_paths_for_one_gpu_do_not_outvote_the_rest(env):
    write(env.site, {"mine/a.so": library("sm75 sm80 sm90a", "sm90a", "sm90a", "sm90a")})
    assert code(env)["mine"].sm == ("7.5", "8.0", "9.0a")


def test_torchs_own_list_outweighs_the_code_that_is_linked_in(env):
    files = {
        "torch/lib/libtorch_cuda.so": library("sm35", "sm35", "sm35", "sm37 sm70"),
        "torch/lib/libtorch_python.so": library(data=b"sm_37 sm_70 sm_75 compute_70"),
    }
    write(env.site, files)
    assert code(env)["torch"].sm == ("3.7", "7.0")


def test_cudnn_is_judged_by_its_operators(env):
    files = {"libcudnn_ops.so.9": library("sm75"), "libcudnn_engines.so.9": library("sm70 sm75")}
    write(env.site / "nvidia", files)
    assert code(env)["cuDNN"].sm == ("7.5",)


def test_tensorflows_generated_kernels_are_a_part_of_their_own(env):
    content = library("sm80 sm90 ptx90", isa="8.3", data=fatbin("sm80 ptx90", isa="8.5"))
    write(env.site, {"tensorflow/libtensorflow_cc.so.2": content})
    assert list(code(env).values()) == [
        GpuCode("tensorflow", ("8.0", "9.0"), ("9.0",), "8.3"),
        GpuCode("tensorflow (element-wise kernels)", ("8.0",), ("9.0",), "8.5", optional=True),
    ]


def test_each_file_is_attributed_and_optional_parts_are_told_from_required_ones(env):
    content, extension = library("sm80"), library("sm80", needs=("libc10.so",))
    env.torch(requires=["side_lib>=1", "compiled", 'My.Ops; extra == "ops"'])
    env.pip("nvidia-nccl-cu12", "2.20.5", {"nvidia/nccl/lib/libnccl.so.2": content})
    env.pip("flash-attn", "2.6.3", {"flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so": content})
    env.pip("side-lib", "1", {"side/_C.so": extension})
    env.pip("compiled", "1", {"compiled/_C.so": content}, tag="linux_x86_64")
    env.pip("my-ops", "1", {"ops/a,b.so": extension, "ops/tests/other.so": library("sm35")})
    env.pip("boost", "1", {"boost/libboost.so": content})
    env.conda("gromacs", "2025.1", {"lib.AVX2_256/libgromacs.so.10.0.0": content})
    env.conda("amber", "24", {"bin/pmemd.cuda": library("sm80", program=True)})
    write(env.prefix, {"stray/benchmark": content, "lib/stubs/libcublas.so": library("sm35")})
    found = {name: each.optional for name, each in code(env).items()}
    assert found == dict.fromkeys(["torch", "amber", "compiled", "gromacs", "my-ops"], False) | (
        dict.fromkeys(["NCCL", "flash-attn", "side-lib", "boost", "benchmark"], True)
    )


def test_a_file_that_serves_fewer_gpus_than_its_package_is_named(env):
    files = {
        "serve/_C.so": library("sm75 sm80 sm90"),
        "serve/_same.so": library("sm75 sm80 sm90"),
        "serve/_attention.abi3.so": library("sm80", "sm80"),
        "serve/_hopper.so": library("sm90a", "sm90a", "sm90a"),
    }
    env.pip("serve", "1", files)
    assert list(code(env).values()) == [
        GpuCode("serve", ("7.5", "8.0", "9.0")),
        GpuCode("serve (_attention)", ("8.0",), optional=True),
    ]


@pytest.mark.parametrize(("units", "outcome"), [(20, "runs"), (21, "fails")])
def test_a_small_helper_does_not_stand_for_its_package(env, units, outcome):
    files = {
        "solver/libphi.so": library(*["sm61 sm70"] * units),
        "solver/libwarpctc.so": library("sm60 sm61 sm70"),
    }
    env.pip("solver", "1", files)
    needs = Needs("11.8", code=tuple(code(env).values()))
    assert judge(needs, models.gpu("p100")).outcome == outcome


def test_of_builds_for_several_cudas_the_frameworks_own_counts(env):
    def built(cuda, targets):
        return library(section=fatbin(targets, cuda=cuda))

    builds = {118: "sm35 sm50 sm60", 121: "sm50 sm60", 128: "sm75"}
    env.pip("quant", "1", {f"quant/lib_cuda{n}.so": built(n, sm) for n, sm in builds.items()})
    files = {"torch/lib/libtorch_cuda.so": built(124, "sm50")}
    files |= {"a/libcublas.so.11": built(118, "sm35"), "a/libcublas.so.12": built(124, "sm50")}
    write(env.site, files)
    found = {name: each.sm for name, each in code(env).items()}
    assert found == {"torch": ("5.0",), "quant": ("5.0", "6.0"), "cuBLAS": ("5.0",)}


def test_tools_are_read_where_frameworks_call_them(env):
    def compiler(release):
        return library(data=f"Cuda compilation tools, release {release}, V{release}.1".encode())

    files = {
        "triton/backends/nvidia/bin/ptxas": compiler("12.4"),
        "triton/backends/nvidia/bin/ptxas-blackwell": compiler("12.9"),
        "private/bin/ptxas": compiler("11.0"),
        "nvidia/cuda_nvcc/bin/ptxas": compiler("12.3"),
        "nvidia/cuda_nvrtc/lib/libnvrtc.so.12": compiler("12.1"),
        "nvidia/nccl/lib/libnccl.so.2": library(data=b"NCCL version 2.20.5+cuda12.4"),
    }
    write(env.site, files)
    write(env.prefix, {"bin/nvcc": compiler("12.6"), "lib/libcufft.so.10.7.2.124": library()})
    assert survey.summarise(scan(env)).tools == {
        "triton-ptxas": "12.4",
        "triton-ptxas-blackwell": "12.9",
        "ptxas": "12.3",
        "nvcc": "12.6",
        "nvrtc": "12.1",
        "nccl": "2.20.5",
        "cufft": "10.7.2",
    }


def test_an_images_links_are_not_followed_to_this_machine(env, tmp_path):
    write(tmp_path, {"outside.so": library("sm80")})
    (env.site / "link.so").symlink_to(tmp_path / "outside.so")
    assert not code(env)


def test_the_notes_of_parts_add_up_to_the_scan_of_their_image(tmp_path):
    first, second, whole = (Environment(tmp_path / name / "opt/env") for name in "abc")
    for env in (first, whole):
        env.torch(requires=["side"], needs=("libcudart.so.12",))
    for env in (second, whole):
        env.pip("side", "1", {"side/_C.so": library("sm80 ptx80")})
    notes = json.loads(json.dumps([scan(each).to_notes() for each in (first, second)]))
    assert Scan.from_notes(notes) == scan(whole)
    assert code(whole)["side"].optional


@pytest.mark.parametrize("has_torch", [True, False])
def test_a_wheel_for_another_cuda_than_the_installed_one_cannot_use_the_gpu(env, has_torch):
    def verdict():
        needs = Needs("12.8", code=tuple(code(env).values()))
        return judge(needs, models.gpu("a100"))

    provider = library("sm80", needs=("libcublasLt.so.13", "libcudart.so.12"))
    env.pip("onnxruntime-gpu", "1.27", {"onnxruntime/libonnxruntime_providers_cuda.so": provider})
    env.pip("nvidia-cuda-runtime-cu12", "12.8", {"nvidia/lib/libcudart.so.12.8.90": library()})
    env.pip("nvidia-cublas-cu12", "12.8", {"nvidia/lib/libcublasLt.so.12": library()})
    if has_torch:
        env.torch()
    said = [limit.reason for limit in verdict().limits] if has_torch else list(verdict().reasons)
    assert said == ["onnxruntime-gpu cannot use a GPU without libcublasLt.so.13"]
    assert verdict().fails != has_torch
    env.pip("nvidia-cublas", "13.0", {"nvidia/cu13/libcublasLt.so.13": library()})
    assert (verdict().outcome, verdict().limits) == ("runs", ())


def test_an_editable_projects_library_is_a_required_part_of_that_name(env):
    env.torch()
    write(env.prefix.parent, {"compiled/ext/ext/_C.cpython-311.so": library("sm80")})
    assert (code(env)["ext"].sm, code(env)["ext"].optional) == (("8.0",), False)


def test_vllm_does_without_its_flash_attention_before_ampere(env):
    """vllm-project/vllm#5199. The wheel's tag is that of a local build."""
    env.torch()
    files = {"vllm_flash_attn_2_cuda.so": library("sm80")}
    env.pip("vllm-flash-attn", "2.5.9", files, tag="linux_x86_64")
    found = judge(Needs("12.1", code=tuple(code(env).values())), models.gpu("t4", "550"))
    assert (found.outcome, [each.feature for each in found.limits]) == ("runs", ["vllm-flash-attn"])
