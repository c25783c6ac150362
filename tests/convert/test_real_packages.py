"""The reader against cuobjdump and the frameworks' own accounts, on gigabytes of real packages."""

import ctypes
import json
import subprocess
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuimage.convert import environment
from gpuimage.fetch import conda
from gpuimage.fetch.sources import Sources
from gpuimage.spec import lock as locks
from gpuimage.spec import recipe_files
from gpuimage.spec.site import Site
from support.binaries import assert_agrees_with_cuobjdump
from support.cli import REPO
from support.wheels import install

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(1800)]

CATALOGUE = json.loads((REPO / "docs/catalogue.json").read_text())


@contextmanager
def installed(recipe, *names):
    """Install packages at the versions of a shipped lock, and yield their site-packages."""
    lock = locks.load(locks.path_for(recipe_files.locate(recipe)))
    pins = [f"{each.name}=={each.version}" for each in lock.pip if each.name in names]
    assert len(pins) == len(names)
    with tempfile.TemporaryDirectory() as directory:
        site = Path(directory, "site-packages")
        install(site, "--no-deps", "--python-version", lock.python, *pins)
        yield site


@pytest.fixture(scope="module")
def cuobjdump(conda_programs):
    return conda_programs("cuda-version=12.9", "cuda-cuobjdump") / "cuobjdump"


@pytest.mark.parametrize(
    ("recipe", "packages", "patterns"),
    [
        ("torch-cuda12", ["torch"], ["torch/lib/libtorch_cuda*.so"]),
        ("imate-cuda12", ["imate"], ["imate/_cu_trace_estimator/py_cu_*.so"]),
        ("jax-cuda12", ["jax-cuda12-pjrt"], ["jax_plugins/xla_cuda12/*.so"]),
        (
            "cupy-cuda12",
            ["cupy-cuda12x"],
            ["cupy/cuda/cub.*.so", "cupy/random/_generator_api.*.so"],
        ),
    ],
)
def test_a_wheel_reads_as_with_cuobjdump(cuobjdump, recipe, packages, patterns):
    with installed(recipe, *packages) as site:
        paths = [path for pattern in patterns for path in site.glob(pattern)]
        assert len(paths) >= len(patterns)
        for path in paths:
            assert_agrees_with_cuobjdump(cuobjdump, path)
        code, recorded = environment.read(site).code[0], CATALOGUE[recipe]["code"][0]
    assert (code.name, list(code.sm)) == (recorded["name"], recorded["sm"])


def test_gromacs_reads_as_with_cuobjdump(cuobjdump, shared, cache, monkeypatch):
    monkeypatch.setenv("GPUIMAGE_CACHE", str(cache))
    channel, prefix = conda.Channel(Sources.of(Site())), shared / "gromacs"
    solved = channel.solve(
        ["gromacs=*=nompi_cuda*", "cuda-version=12.9"], glibc="2.34", gpu={"__cuda": "12.9"}
    )
    wanted = [p for p in map(conda.as_package, solved) if p.name in ("gromacs", "libcufft")]
    archives = {package: channel.download(package) for package in wanted}
    conda.install(archives, prefix, str(prefix), shared / "gromacs-unpacked")
    library = next(prefix.glob("lib*/libgromacs.so"))
    assert_agrees_with_cuobjdump(cuobjdump, library)
    found, alone = environment.read(prefix), environment.read(library)
    assert (found.code[0].name, found.code[0].optional, found.missing) == ("gromacs", False, ())
    assert (found.code[0].sm, found.cuda) == (alone.code[0].sm, alone.cuda)


@pytest.mark.parametrize("recipe", [name for name in CATALOGUE if "torch_lists" in CATALOGUE[name]])
def test_the_reader_agrees_with_the_list_that_torch_printed(recipe):
    with installed(recipe, "torch") as site:
        found = environment.read(site)
    listed = [each for each in CATALOGUE[recipe]["torch_lists"] if each.startswith("sm_")]
    assert ["sm_" + each.replace(".", "") for each in found.code[0].sm] == listed
    assert found.cuda == CATALOGUE[recipe]["cuda"]


def test_libraries_versions_are_those_that_they_report():
    names = ("nvidia-cufft-cu12", "nvidia-nccl-cu12", "nvidia-cuda-nvrtc-cu12")
    with installed("torch-cuda12", *names) as site:
        tools = environment.read(site).tools

        def ask(pattern, function, count=1):
            numbers = [ctypes.c_int() for _ in range(count)]
            ctypes.CDLL(next(site.rglob(pattern)))[function](*map(ctypes.byref, numbers))
            return [each.value for each in numbers]

        (cufft,) = ask("libcufft.so.*", "cufftGetVersion")
        (nccl,) = ask("libnccl.so.*", "ncclGetVersion")
        nvrtc = ask("libnvrtc.so.*", "nvrtcVersion", 2)
    assert tools == {
        "cufft": f"{cufft // 1000}.{cufft // 100 % 10}.{cufft % 100}",
        "nccl": f"{nccl // 10000}.{nccl // 100 % 100}.{nccl % 100}",
        "nvrtc": "{}.{}".format(*nvrtc),
    }


CUPY_COMPILES = """
import sys
from cupy._core import core
from cupy.cuda import compiler
options = core.assemble_cupy_compiler_options(())
if hasattr(core, "add_runtime_include_dirs"):
    options = core.add_runtime_include_dirs(core.add_cupy_include_dirs(options))
if hasattr(compiler, "_get_extra_include_dir_opts"):
    options += compiler._get_extra_include_dir_opts()
source = f"#include <{sys.argv[1]}>\\n#include <cuda_fp16.h>\\n"
source += "__global__ void halve(__half* x) {}"
options += ("-arch=compute_80", "--device-as-default-execution-space")
compiler._NVRTCProgram(source, "k.cu").compile(options)
"""


def cupy_compiles(prefix, header):
    command = [prefix / "bin/python", "-c", CUPY_COMPILES, header]
    return subprocess.run(command, check=False).returncode == 0


def has_headers(prefix):
    return not any("headers" in str(each.lacks) for each in environment.read(prefix).code)


@pytest.mark.parametrize("cupy", ["13.6.0", "14.3.0"])
def test_cupy_is_said_to_lack_headers_where_it_does_not_compile(cupy, tmp_path, monkeypatch):
    venv.create(prefix := tmp_path / "venv", symlinks=True)
    site, compiled, passed = next(prefix.glob("lib/*/site-packages")), [], []
    install(site, f"cupy-cuda12x=={cupy}", "nvidia-cuda-nvrtc-cu12==12.6.*")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(site / "nvidia/cuda_nvrtc/lib"))
    for runtime in (None, "12.4", "12.6"):
        if runtime:
            install(site, f"nvidia-cuda-runtime-cu12=={runtime}.*")
        for toolkit in ("", tmp_path):  # this machine's, if it has one, and one with no headers
            monkeypatch.setenv("CUDA_PATH", str(toolkit))
            compiled.append(cupy_compiles(prefix, "cuda_fp16.h"))
            passed.append(has_headers(prefix))
    assert passed == compiled
    assert compiled[-1] and (cupy == "14.3.0" or not compiled[1])


def test_cupys_reductions_need_headers_as_late_as_nvrtc(tmp_path, monkeypatch):
    venv.create(prefix := tmp_path / "venv", symlinks=True)
    site = next(prefix.glob("lib/*/site-packages"))
    install(site, "cupy-cuda12x==14.3.0", "nvidia-cuda-nvrtc-cu12==12.9.*")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(site / "nvidia/cuda_nvrtc/lib"))
    for runtime, is_enough in (("12.6", False), ("12.8", True)):
        install(site, f"nvidia-cuda-runtime-cu12=={runtime}.*")
        assert cupy_compiles(prefix, "cuda_fp16.h")
        assert cupy_compiles(prefix, "cub/block/block_reduce.cuh") == is_enough
        assert has_headers(prefix) == is_enough


def test_tensorflows_operators_are_said_to_lack_symbols_where_they_do_not_load(
    conda_programs, tmp_path
):
    python, site = conda_programs("python=3.11") / "python", tmp_path / "site-packages"
    install(site, "--python-version", "3.11", "tensorflow-cpu==2.15.1")
    operators = ("tensorflow-addons==0.20.0", "tensorflow-text==2.14.0")
    install(site, "--python-version", "3.11", "--no-deps", *operators)
    loading = "import sys, tensorflow; tensorflow.load_op_library(sys.argv[1])"
    loads = {}
    for package, library in (("addons", "_image_ops.so"), ("text", "_normalize_ops.so")):
        command = [python, "-c", loading, next(site.rglob(library))]
        result = subprocess.run(command, env={"PYTHONPATH": site}, capture_output=True, text=True)
        assert result.returncode == 0 or "undefined symbol" in result.stderr
        loads[f"tensorflow-{package} (tensorflow)"] = result.returncode == 0
    remarks = {code.name for code in environment.read(site).code if code.aspect == "tensorflow"}
    assert remarks == {name for name, loaded in loads.items() if not loaded}
    assert set(loads.values()) == {True, False}
