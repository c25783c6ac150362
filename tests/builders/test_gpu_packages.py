"""Real GPU packages, built for one card that is not there, and imported."""

import re

import pytest

pytestmark = [pytest.mark.real, pytest.mark.slow]

TORCH = 'frameworks = ["torch==2.16.0"]\npython = "3.12"\n'
A100 = ("--gpu", "a100", "--driver", "580.95.05")

SETUP = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
too_old = {"cxx": [], "nvcc": ["-std=c++14"]}
kernels = CUDAExtension("ext._C", ["kernel.cu"], libraries=["cusparse"], extra_compile_args=too_old)
setup(
    name="ext", version="1.0", packages=["ext"], setup_requires=["iniconfig"],
    ext_modules=[kernels] if CONDITION else [], cmdclass={"build_ext": BuildExtension},
)
import iniconfig
"""
KERNEL = """
#include <Python.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cusparse.h>
__global__ void twice(float* x) { *x *= 2; }
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, NULL};
PyMODINIT_FUNC PyInit__C(void) {
    int major;
    cusparseGetProperty(MAJOR_VERSION, &major);
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "CUSPARSE", major);
    PyModule_AddIntConstant(module, "GPUS", c10::cuda::device_count());
    return module;
}
"""


def python(user, script):
    return user("run", "--cpu", "python", "-c", script).stdout.splitlines()[-1]


def test_a_cuda_extension_of_ones_own(equipped):
    equipped.write("gpuimage.toml", TORCH + 'editable = ["."]')
    equipped.write("kernel.cu", KERNEL)
    equipped.write("ext/__init__.py", "import torch")
    equipped.write("setup.py", SETUP.replace("CONDITION", "os.path.exists('/dev/nvidia7')"))
    assert "made no GPU code" in equipped("build", *A100, status=1).stderr

    sees_the_card = "torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)"
    equipped.write("setup.py", SETUP.replace("CONDITION", sees_the_card))
    equipped("build", *A100)
    script = "import os, ext._C as c; print(c.CUSPARSE, c.GPUS, os.path.exists('/opt/toolchain'))"
    assert python(equipped, script) == "12 0 False"
    assert "ext has no code for 9.0" in equipped("check", "--gpu", "h100", status=1).stdout


WITH_CMAKE = {
    "pyproject.toml": """
[project]
name = "ext"
version = "1.0"
[build-system]
requires = ["scikit-build-core", "torch"]
build-backend = "scikit_build_core.build"
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.18)
project(ext CXX CUDA)
find_package(CUDAToolkit REQUIRED)
find_package(Torch REQUIRED)
add_library(kernel SHARED kernel.cu)
target_link_libraries(kernel ${TORCH_LIBRARIES} CUDA::cudart CUDA::cublas)
install(TARGETS kernel DESTINATION ext)
""",
    "kernel.cu": """
#include <c10/cuda/CUDAStream.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvml.h>
__global__ void twice(float* x) { *x *= 2; }
""",
}


def test_a_cuda_extension_that_cmake_builds(equipped):
    equipped.write("gpuimage.toml", 'frameworks = ["torch==2.4.1"]\nlocal = ["ext"]')
    for name, text in WITH_CMAKE.items():
        equipped.write(f"ext/{name}", text)
    equipped("build", *A100)
    assert "ext has no code for 7.0" in equipped("check", "--gpu", "v100", status=1).stdout


LOADS = """
import os
from torch.utils.cpp_extension import load
os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
load("kernel", ["kernel.cu"], is_python_module=False, build_directory=".")
print("loaded")
"""


def test_a_job_compiles_its_own_kernels(equipped):
    equipped.write("gpuimage.toml", TORCH)
    equipped.write("kernel.cu", KERNEL)
    equipped.write("job.py", LOADS)
    assert "job.py compiles CUDA code" in equipped("build", *A100).stderr
    equipped("install", "--conda", "cuda-nvcc", *A100)
    assert equipped("run", "--cpu", "job.py").stdout.endswith("loaded\n")


@pytest.mark.timeout(3600)
def test_torch_scatter(equipped):
    # These settings only shorten the compilation: no second set of libraries, and less optimising.
    quick = 'FORCE_ONLY_CUDA = "1"\nCXXFLAGS = "-fno-inline"\nNVCC_APPEND_FLAGS = "-Xcompiler=-O0"'
    equipped.write("gpuimage.toml", TORCH + f'pip = ["torch-scatter==2.1.2"]\n[env]\n{quick}')
    equipped("build", *A100)
    call = "torch_scatter.scatter_max(torch.tensor([1, 5, 2]), torch.tensor([0, 0, 1]))"
    assert python(equipped, f"import torch, torch_scatter; print({call}[0].tolist())") == "[5, 2]"
    refused = equipped("check", "--gpu", "h100", status=1)
    assert "torch-scatter has no code for 9.0" in refused.stdout


def test_deepspeed_finds_its_compilers_in_a_job(equipped):
    equipped.write("gpuimage.toml", TORCH + 'pip = ["deepspeed==0.20.3"]')
    equipped("build", *A100)
    script = "from deepspeed.ops.op_builder import builder; print(builder.installed_cuda_version())"
    assert python(equipped, script) == "(13, 2)"
    equipped.write("k.cu", "#include <curand.h>\n#include <cublas_v2.h>\nint main() {}")
    link = "nvcc k.cu -Xlinker --no-as-needed -lcurand -lcublas -o k && ./k"
    equipped("run", "--cpu", "sh", "-c", link)


def test_pycuda_alone_gets_a_toolkit_and_compiles_a_kernel(equipped):
    equipped.write("gpuimage.toml", 'pip = ["pycuda==2026.1"]')
    equipped("build", *A100)
    kernel = "__global__ void twice(float* x) { *x *= 2; }"
    script = f"from pycuda import compiler as c; print(c.compile({kernel!r}, arch='sm_80')[:4])"
    stub = "LD_PRELOAD=/opt/toolchain/cuda/lib64/stubs/libcuda.so"  # it links to the driver
    assert equipped("run", "--cpu", "env", stub, "python", "-c", script).stdout == "b'\\x7fELF'\n"


@pytest.mark.parametrize(
    ("package", "module", "part"), [("vllm", "vllm", "vllm"), ("cudf-cu13", "cudf", "libcudf")]
)
def test_a_large_gpu_package_builds_and_imports(equipped, package, module, part):
    equipped.write("gpuimage.toml", f'pip = ["{package}"]')
    (verdict,) = equipped.json("build", *A100)["gpus"]
    assert verdict["verdict"] == "runs"
    assert python(equipped, f"import {module}; print({module}.__name__)") == module
    assert any(part in code["name"] for code in equipped.json("inspect", "project")["code"])


@pytest.mark.parametrize("version", ["0.4.30", "0.6.0"])
def test_an_older_jax_builds_and_finds_its_plugin(equipped, version):
    equipped.write("gpuimage.toml", f'frameworks = ["jax=={version}"]')
    (verdict,) = equipped.json("build", *A100)["gpus"]
    assert verdict["verdict"] == "runs"
    report = equipped.json("selftest", "--cpu")
    assert report["ok"]
    assert report["versions"]["cuda"] // 1000 == 12


@pytest.mark.parametrize(
    "frameworks",
    [["torch==1.1.0"], ["torch==2.1.2", "cupy==12.1"], ["torch==2.0.1", "cupy==13.6"]],
)
def test_an_old_framework_passes_verification(equipped, frameworks):
    equipped.write("gpuimage.toml", f'frameworks = {frameworks}\npip = ["torchvision"]')
    equipped("build")
    script = "import torch, torchvision; print(torch.__version__)"
    assert python(equipped, script).startswith(frameworks[0].removeprefix("torch=="))


def test_a_cupy_for_one_cuda_release_passes_verification(equipped):
    equipped.write("gpuimage.toml", 'frameworks = ["cupy==8.6"]\ncuda = "10.1"')
    (verdict,) = equipped.json("build", "--gpu", "v100", "--driver", "535")["gpus"]
    assert verdict["verdict"] == "runs"
    assert python(equipped, "import numpy; print(numpy.bool)") == "<class 'bool'>"


def test_a_tensorflow_that_links_the_driver_passes_verification(equipped):
    equipped.write("gpuimage.toml", 'frameworks = ["tensorflow==1.13"]')
    (verdict,) = equipped.json("build", "--gpu", "v100", "--driver", "535")["gpus"]
    assert verdict["verdict"] == "runs"


def test_tensorflow_2_12_works_without_the_jax_that_it_requires(equipped):
    equipped.write("gpuimage.toml", 'frameworks = ["tensorflow==2.12"]')
    (verdict,) = equipped.json("build", *A100)["gpus"]
    assert verdict["verdict"] == "runs"
    assert equipped.json("selftest", "--cpu")["ok"]
    assert python(equipped, "import importlib.util as u; print(u.find_spec('jax'))") == "None"


def test_a_package_that_needs_torchscript_is_named(equipped):
    equipped.write("gpuimage.toml", TORCH + 'pip = ["e3nn==0.4.4"]')
    warned = equipped("build", *A100).stderr
    assert "e3nn uses TorchScript" in warned
    module = re.search(r"`import ([\w.]+)` will fail", warned)[1]
    script = f"try:\n import {module}\nexcept AttributeError as error:\n print(error)"
    assert python(equipped, script) == "module 'torch.jit' has no attribute 'script'"


def test_audio_packages_get_the_ffmpeg_that_they_take_for_granted(equipped):
    equipped.write("gpuimage.toml", TORCH + 'pip = ["openai-whisper", "torchcodec"]')
    equipped("build", *A100)
    equipped("run", "--cpu", *("ffmpeg", "-f", "lavfi", "-i", "sine=duration=1", "tone.flac"))
    script = """import whisper, torchcodec.decoders as decoders
samples = decoders.AudioDecoder("tone.flac").get_all_samples()
print(len(whisper.load_audio("tone.flac")), samples.data.shape[1])"""
    assert python(equipped, script) == "16000 44100"


CUPY_KERNEL = """
from cupy._core import core
from cupy.cuda import compiler, nccl
if hasattr(core, "add_runtime_include_dirs"):
    options = core.add_runtime_include_dirs(core.add_cupy_include_dirs(()))
else:
    options = core.assemble_cupy_compiler_options(())
source = "#include <mma.h>\\n#include <curand_kernel.h>\\n__global__ void draw() {}"
compiler._NVRTCProgram(source, "draw.cu").compile((*options, "-arch=compute_80"))
print(nccl.available)
"""


@pytest.mark.parametrize(("cupy", "cuda"), [("14.3", "12"), ("13.6", "13")])
def test_cupy_has_nccl_and_the_headers_that_kernels_include(equipped, cupy, cuda):
    equipped.write("gpuimage.toml", f'frameworks = ["cupy=={cupy}"]\ncuda = "{cuda}"')
    equipped("build", *A100)
    assert python(equipped, CUPY_KERNEL) == "True"


OPENS_OPENCL = """
import lightgbm, numpy
try:
    lightgbm.train({"device": "gpu"}, lightgbm.Dataset(numpy.eye(50), numpy.arange(50)))
except lightgbm.basic.LightGBMError:
    print("no device")
"""


def test_opencl_is_led_to_the_drivers_library(equipped):
    equipped.write("gpuimage.toml", 'pip = ["lightgbm==4.7.0"]')
    equipped("build")
    traced = equipped("run", "--cpu", "env", "LD_DEBUG=libs", "python", "-c", OPENS_OPENCL)
    assert "find library=libnvidia-opencl.so.1" in traced.stderr


FIRST_MINUTE = """
import keras, torch, torchaudio, transformers
from numba import cuda, float32
def twice(x):
    x[cuda.grid(1)] *= 2
assert ".entry" in cuda.compile_ptx(twice, (float32[:],), device=False, cc=(8, 0))[0]
torchaudio.save("a.wav", torch.zeros(1, 1600), 16000)
transformers.BertModel(transformers.BertConfig(num_hidden_layers=1))
batches = torch.utils.data.DataLoader(range(8), num_workers=2, collate_fn=lambda each: each)
print(torchaudio.load("a.wav")[0].shape[1], keras.backend.backend(), len(list(batches)))
"""


def test_unpinned_packages_beside_an_earlier_torch_do_what_jobs_ask_of_them(equipped):
    packages = '["torchaudio", "transformers", "keras", "numba"]'
    equipped.write("gpuimage.toml", f'frameworks = ["torch"]\npip = {packages}')
    equipped.write("job.py", FIRST_MINUTE)
    (verdict,) = equipped.json("build", "--gpu", "a100", "--driver", "535.104")["gpus"]
    features = [each["feature"] for each in verdict["limits"]]
    assert (verdict["verdict"], features) == ("runs", ["numba.cuda's grid sync"])  # CUDA 12.8
    assert equipped("run", "--cpu", "job.py").stdout.endswith("1600 torch 8\n")
