"""What a job loads late: Triton, bitsandbytes' library for one CUDA, and cuDNN's parts."""

import pytest

from gpuimage.compat import binaries, linker_cache, models
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment
from gpuimage.image import manifest, parts
from support.binaries import Environment, library, write

ENGINE = "libcudnn_engines_tensor_ir.so"


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(linker_cache, "PATH", tmp_path / "ld.so.cache")
    return Environment(tmp_path / "image/opt/env")


def limits(env):
    stored = manifest.parse(environment.read(env.prefix).to_json(), "it")
    found = judge(stored.needs, models.gpu("a100", "580"))
    assert found.outcome == "runs", found.reasons
    return {each.feature: each.reason for each in found.limits}


@pytest.mark.parametrize(("torch", "is_limit"), [("2.0.1", True), ("2.1.0", False)])
def test_a_virtualenvs_python_can_be_too_new_for_torch_compile(env, torch, is_limit):
    """pytorch/pytorch#125093."""
    files = {"libtorch_cuda.so": library("sm80"), "libtorch_python.so": library()}
    env.pip("torch", torch, {f"torch/lib/{name}": each for name, each in files.items()})
    assert ("Python 3.10 or older, not 3.11" in limits(env).get("torch.compile", "")) == is_limit


def test_torch_compile_needs_triton(env):
    env.torch()
    write(env.site, {"torch/compiler/__init__.py": "", "other/triton/__init__.py": ""})
    assert "torch.compile fails" in limits(env)["torch (triton)"]
    env.pip("triton", "3.3.0", {"triton/__init__.py": ""})
    assert limits(env) == {}


@pytest.mark.parametrize(
    ("release", "toolkit", "is_limit"),
    [("0.39.1", "10.1.243", True), ("0.39.1", "11.7.99", False), ("0.41.0", "10.1.243", False)],
)
def test_early_bitsandbytes_goes_by_condas_cuda(env, release, toolkit, is_limit):
    """bitsandbytes-foundation/bitsandbytes#575."""
    env.torch(cuda="11.7")
    env.conda("cudatoolkit", toolkit, {f"lib/libcudart.so.{toolkit}": library()})
    env.pip("bitsandbytes", release, {"bitsandbytes/libbitsandbytes_cuda117.so": library("sm80")})
    said = [each for each in limits(env) if each.startswith("bitsandbytes")]
    assert said == ["bitsandbytes (CUDA)"] * is_limit


def test_condas_cuda_is_named_beside_the_libraries_that_another_build_lacks(env):
    env.torch(cuda="10.2", targets="sm80")
    env.conda("cudatoolkit", "10.1.243", {"lib/libcudart.so.10.1.243": library()})
    build = library("sm80", needs=("libcublas.so.12",))
    env.pip("bitsandbytes", "0.39.1", {"bitsandbytes/libbitsandbytes_cuda121.so": build})
    assert "bitsandbytes (CUDA)" in [code.name for code in environment.read(env.prefix).code]


@pytest.fixture
def cudnn(env):
    env.torch()
    core = library(data=f"{ENGINE}\0".encode())
    env.pip("nvidia-cudnn-cu12", "9.20.0.48", {"nvidia/cudnn/lib/libcudnn_graph.so.9": core})


def test_cudnn_takes_a_part_that_it_lacks_from_the_system(env, cudnn):
    """pytorch/pytorch#188892."""
    assert limits(env) == {}
    linker_cache.PATH.write_text(f"\0/usr/lib/libcudnn_ext.so.9\0/usr/lib/{ENGINE}.8\0")
    assert limits(env) == {}
    linker_cache.PATH.write_text(f"\0/usr/lib/{ENGINE}.9\0")
    assert f"/usr/lib/{ENGINE}.9" in limits(env)["cuDNN (parts)"]
    write(env.site, {f"nvidia/cudnn/lib/{ENGINE}.9": library()})
    assert limits(env) == {}


def test_cudnn_takes_it_from_a_loaded_module(env, cudnn, tmp_path, monkeypatch):
    module = write(tmp_path / "module", {f"{ENGINE}.9": library()})
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/absent:{module}")
    assert list(limits(env)) == ["cuDNN (parts)"]


def test_an_images_cudnn_goes_by_the_images_own_cache(env, cudnn, tmp_path):
    root, listed = tmp_path / "image", f"\0/usr/lib/{ENGINE}.9\0"
    linker_cache.PATH.write_text(listed)
    assert not binaries.scan(root, list(parts.walk(root))).conflicts
    write(root, {"etc/ld.so.cache": listed})
    assert "cuDNN (parts)" in binaries.scan(root, list(parts.walk(root))).conflicts


def locked(cuda, **packages):
    needs = Needs(cuda, code=(GpuCode("torch", ("8.0",)),), packages=packages)
    return [each.feature for each in judge(needs, models.gpu("a100", "580")).limits]


def test_a_lock_of_condas_torch_may_lack_triton():
    assert locked("11.8", pytorch="2.3.1") == ["torch (triton)"]
    assert locked("12.6", pytorch="2.5.1", triton="3.1.0") == []
    assert locked("11.2", pytorch="1.11.0") == []


@pytest.mark.parametrize(
    ("release", "toolkit", "is_limit"),
    [
        ("0.34.0", "11.8.0", True),
        ("0.35.0", "11.8.0", False),
        ("0.39.0", "11.4.3", True),
        ("0.40.0.post1", "11.3.1", True),
        ("0.40.0.post4", "11.3.1", False),
        ("0.41.0", "11.2.2", False),
    ],
)
def test_a_lock_of_early_bitsandbytes_may_lack_its_build(release, toolkit, is_limit):
    found = locked(toolkit[:4], pytorch="1.11.0", bitsandbytes=release, cudatoolkit=toolkit)
    assert found == ["bitsandbytes (CUDA)"] * is_limit
