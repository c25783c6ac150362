"""Libraries that a GPU package needs and nothing has, and CUDA's that no package uses."""

import pytest

from gpuimage.compat import linker_cache, models
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment, foreign, search_paths
from gpuimage.image import manifest
from support.binaries import Environment, library, write

CUBLAS = "nvidia/cublas/lib/libcublas.so.12"


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(search_paths, "toolkit_directories", lambda: [tmp_path / "toolkit"])
    monkeypatch.setattr(linker_cache, "PATH", tmp_path / "ld.so.cache")
    install_on_system(tmp_path)
    return Environment(tmp_path / "image/env")


def install_on_system(tmp_path, *names):
    files = dict.fromkeys(("libc.so.6", *names), library())
    system = write(tmp_path / "system", files)
    linker_cache.PATH.write_text("".join(f"\0{system / name}\0" for name in files))


def verdict(env):
    stored = manifest.parse(environment.read(env.prefix).to_json(), "it")
    return judge(stored.needs, models.gpu("a100", "580"))


def limits(env):
    return {each.feature: each.reason for each in verdict(env).limits}


@pytest.fixture
def torchcodec(env):
    env.torch()
    builds = {
        f"torchcodec/libtorchcodec_core{n}.so": library("sm80", needs=(f"libavutil.so.{52 + n}",))
        for n in (6, 7)
    }
    env.pip("torchcodec", "1.0.0", builds)


def test_one_build_of_a_package_must_find_its_libraries(env, torchcodec, tmp_path):
    """meta-pytorch/torchcodec#1131."""
    assert verdict(env).outcome == "runs"
    assert limits(env) == {"torchcodec (libraries)": "torchcodec lacks libavutil.so.59"}
    install_on_system(tmp_path, "libavutil.so.58")
    assert limits(env) == {}


@pytest.mark.parametrize("name", ["libavutil.so.59", "libavutil.so.59.8.100", "libavutil.so"])
def test_a_library_anywhere_in_the_environment_is_found(env, torchcodec, name):
    env.pip("other", "1", {f"other/{name}": library()})
    assert limits(env) == {}


def test_a_linker_whose_cache_lacks_even_libc_is_not_judged(env, torchcodec):
    linker_cache.PATH.unlink()
    assert limits(env) == {}


def test_the_only_program_is_in_doubt_until_its_module_is_loaded(env, tmp_path, monkeypatch):
    needs = ("libmpi.so.40", "libcuda.so.1", "libnvidia-ml.so.1")
    write(env.prefix, {"bin/lmp": library("sm80", needs=needs, program=True)})
    assert verdict(env)[1:3] == ("unknown", ("lmp lacks libmpi.so.40",))
    module = write(tmp_path / "module", {"libmpi.so.40": library()})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(module))
    assert verdict(env).outcome == "runs"


def test_an_image_goes_by_its_own_libraries(env, torchcodec, tmp_path):
    install_on_system(tmp_path, "libavutil.so.59")
    root = write(tmp_path / "image", {"lib/libc.so.6": library(), ".singularity.d/env/1.sh": ""})
    assert "torchcodec (libraries)" in [code.name for code in foreign.of_tree(root, "it").code]


def test_cupy_imports_without_the_libraries_of_its_functions(env, tmp_path):
    files = {"lib/libnvrtc.so.12": library(), "lib/libcudart.so.12.4.127": library()}
    env.conda("cuda-nvrtc", "12.4.127", files | {"include/cuda_fp16.h": ""})
    env.pip("cupy-cuda12x", "14.0.0", {"cupy/cuda/cub.so": library("sm80"), CUBLAS: library()})
    assert limits(env)["cupy (libraries)"].startswith("cupy lacks libcufft.so.11, libcurand.so.10")
    rest = ("libcufft.so.11", "libcurand.so.10", "libcusolver.so.11", "libcusparse.so.12")
    write(tmp_path / "toolkit", dict.fromkeys(rest, library()))
    assert limits(env) == {}


@pytest.fixture
def cpu_build(env):
    env.pip("nvidia-cuda-runtime-cu12", "12.4.127")
    env.pip("nvidia-cublas-cu12", "12.4.5", {CUBLAS: library("sm80")})
    env.pip("lightgbm", "4.7.0", {"lightgbm/lib_lightgbm.so": library()})


def test_cudas_own_kernels_do_not_make_a_cpu_build_run(env, cpu_build):
    found = verdict(env)
    assert found.outcome == "unknown"
    assert "may be CPU-only builds" in found.reasons[0]


@pytest.mark.parametrize(
    ("name", "targets", "needs"),
    [("numba", (), ()), ("kernels", ("sm80",), ()), ("linking", (), ("libcublas.so.12",))],
)
def test_any_user_of_cuda_ends_that_doubt(env, cpu_build, name, targets, needs):
    env.pip(name, "1.0", {f"{name}/ops.so": library(*targets, needs=needs)})
    assert verdict(env).outcome == "runs"


def test_cutensors_library_for_several_processes_is_no_program(env, cpu_build):
    """nvmath-python[cu12] installs it without NCCL."""
    env.pip("cuda-bindings", "12.9.11")
    build = library("sm80", needs=("libnccl.so.2",))
    env.pip("cutensor-cu12", "2.4.1", {"cutensor/lib/libcutensorMp.so.2": build})
    assert verdict(env).outcome == "runs"
