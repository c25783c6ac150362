"""Packages that compile their CUDA sources in the job."""

import pytest

from gpuimage.convert import search_paths
from support.binaries import Environment, library, program
from support.verdicts import features

LOADS = "from torch.utils.cpp_extension import load\n"


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.setattr(search_paths, "program_directories", list)
    for name in ("CUDA_HOME", "CUDA_PATH", "CXX"):
        monkeypatch.delenv(name, raising=False)
    made = Environment(tmp_path)
    made.torch()
    return made


def install(env, name="scan", source=LOADS, **more):
    env.pip(name, "1.0", {f"{name}/ops/__init__.py": source, f"{name}/src/scan.cu": ""} | more)


@pytest.mark.parametrize(
    ("source", "compiles"),
    [
        (LOADS, True),
        ("from torch.utils.cpp_extension import (\n    CUDA_HOME,\n    load,\n)\n", True),
        ("ops = cpp_extension.load('scan', sources)\n", True),
        ("from torch.utils.cpp_extension import CUDA_HOME\nweights = load(path)\n", False),
        ("import cupy\n", False),
    ],
)
def test_a_package_is_named_if_it_has_torch_compile_its_sources(env, source, compiles):
    install(env, source=source)
    assert features(env) == ["scan (nvcc)"] * compiles


@pytest.mark.parametrize("name", ["modelscope", "xgrammar"])
def test_a_package_whose_jobs_seldom_reach_those_sources_is_not_named(env, name):
    install(env, name)
    assert features(env) == []


def test_cpp_sources_need_no_nvcc(env):
    env.pip("coder", "1.0", {"coder/__init__.py": LOADS, "coder/coder.cpp": ""})
    assert features(env) == []


@pytest.mark.parametrize(("nvcc", "named"), [("12.1.105", []), ("11.8.89", ["scan (nvcc)"])])
def test_the_environments_nvcc_must_be_of_torchs_cuda(env, nvcc, named):
    install(env)
    env.conda("cuda-nvcc-impl", nvcc, {})
    program(env.prefix / "bin/ninja")
    assert features(env) == named


def test_torch_compiles_nothing_without_ninja(env):
    install(env)
    env.conda("cuda-nvcc-impl", "12.1.105", {})
    assert features(env) == ["scan (ninja)"]


def test_a_package_that_came_with_its_kernels_is_not_named(env):
    install(env, **{"scan/_C.so": library("sm80")})
    assert features(env) == []


def test_a_listed_package_is_named_once(env):
    install(env, "xlstm")
    assert features(env) == ["xlstm's kernels"]


def test_a_package_that_another_requires_is_not_named(env):
    install(env)
    env.pip("server", "1.0", requires=["scan"])
    assert features(env) == []


@pytest.mark.parametrize("has_toolkit", [False, True])
def test_the_nvcc_of_a_wheel_is_not_found_by_itself(env, has_toolkit):
    """vllm-project/vllm#58236."""
    nvcc = library(data=b"Cuda compilation tools, release 12.1, V12.1.105", program=True)
    env.pip("flashinfer-python", "0.6.18")
    env.pip("nvidia-cuda-nvcc", "12.1.105", {"nvidia/cu12/bin/nvcc": nvcc})
    if has_toolkit:
        env.conda("cuda-nvcc-tools", "12.1.105", {"bin/nvcc": nvcc})
    assert features(env) == ([] if has_toolkit else ["flashinfer-python's kernels"])
