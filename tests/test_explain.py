"""`explain`: each kind in several wordings, harmless and healthy logs, and logs of any shape."""

import gzip
import json
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuimage.explain import signatures
from gpuimage.explain.scan import scan
from gpuimage.explain.sieve import Clue, Vocabulary
from support.images import hollow

# An id, and under it one line of a log for each wording.
WORDINGS = r"""
driver-too-old
  RuntimeError: The NVIDIA driver on your system is too old (found version 12090).
  InternalError: cudaGetDevice() failed. Status: CUDA driver version is insufficient for CUDA
  CUDA error at bandwidthTest.cu:255 code=35(cudaErrorInsufficientDriver) "cudaSetDevice(0)"
  error: t cannot run on A40 (compute capability 8.6): CUDA 13.0 needs driver 580 or newer
ptx-too-new
  CUDADriverError: CUDA_ERROR_UNSUPPORTED_PTX_VERSION
  RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.
  ptxas /tmp/a.ptx, line 5; fatal   : Unsupported .version 8.4; current version is '8.2'
driver-older-than-ptxas
  The NVIDIA driver's CUDA version is 12.2 which is older than the ptxas CUDA version (12.6.20).
gpu-not-supported
  Found GPU0 Tesla V100-SXM2-16GB which is of cuda capability 7.0.
  RuntimeError: cuDNN version 91100 is not compatible with devices with SM < 7.5.
  RuntimeError: CUDA error: no kernel image is available for execution on the device
  A100 with CUDA capability sm_80 is not compatible with the current PyTorch installation.
  cupy_backends.cuda.api.driver.CUDADriverError: CUDA_ERROR_NO_BINARY_FOR_GPU
  error: t cannot run on A40 (compute capability 8.6): cuDNN 7.6 supports up to 7.5
gpu-code-compiled-at-start
  TensorFlow was not built with CUDA kernel binaries compatible with compute capability 9.0.
cuda10-on-ampere
  InternalError: Blas GEMM launch failed : a.shape=(32, 784), b.shape=(784, 128)
  InternalError: Blas xGEMMBatched launch failed : a.shape=[2,3,4]
  RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED
missing-cuda-library
  W dso_loader.cc:60] Could not load dynamic library 'libcusolver.so.11'; dlerror: libcus
  I dso_loader.cc:53] Could not dlopen library 'libcudnn.so.7'; dlerror: libcudnn.so.7
  ImportError: libcublas.so.9.0: cannot open shared object file: No such file or directory
  Skipping registering GPU devices...
  Could not locate libcudnn_ops_infer.so.8. Please make sure it is in your library path!
  Warning: CUDA.jl found cuda, but did not find libcudnn. Some functionality will not be
  Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}
  RuntimeError: Unable to load cuSPARSE. Is it installed?
mixed-cuda-versions
  Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.2.0.
  RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (8, 7, 0)
  ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1, version libnv
  symbol cublasLtGetStatusString version libcublasLt.so.11 not defined in file libcublasLt
no-ptxas
  F nvptx_compiler.cc:419] Can't find ptxas binary in ${CUDA_DIR}/bin.
  OP_REQUIRES failed at xla_ops.cc:489 : Not found: ./bin/ptxas not found
  XlaRuntimeError: NOT_FOUND: Couldn't find a suitable version of ptxas.
ptxas-fallback
  Can't find ptxas binary in ${CUDA_DIR}/bin.  Will back to the GPU driver for PTX -> sass
  Couldn't get ptxas version string: INTERNAL: Couldn't invoke ptxas --version
no-libdevice
  InternalError: libdevice not found at ./libdevice.10.bc [Op:__inference_step_10]
libdevice-warning
  Can't find libdevice directory ${CUDA_DIR}/nvvm/libdevice. This may result in compilation
no-c-compiler
  RuntimeError: Failed to find C compiler. Please specify via CC environment variable.
  InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config.cpp.cxx
nvrtc-compilation
  cupy_backends.cuda.libs.nvrtc.NVRTCError: NVRTC_ERROR_COMPILATION (6)
  catastrophic error: cannot open source file "cuda_fp16.h"
cpu-build
  AssertionError: Torch not compiled with CUDA enabled
  An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed.
jax-cuda-plugin-failed
  Jax plugin configuration error: Exception when calling jax_plugins.xla_cuda12.initialize()
extension-built-without-gpu
  arch_list[-1] += '+PTX'
protobuf-too-new
  TypeError: Descriptors cannot be created directly.
  TypeError: Descriptors cannot not be created directly.
numpy-too-new
  A module that was compiled using NumPy 1.x cannot be run in
  AttributeError: module 'numpy' has no attribute 'object'.
  ValueError: numpy.dtype size changed, may indicate binary incompatibility.
dependency-drift
  AttributeError: 'str' object has no attribute 'decode'
tensorflow1-code
  AttributeError: module 'tensorflow' has no attribute 'Session'
  AttributeError: module 'tensorflow' has no attribute 'get_default_graph'
  AttributeError: module 'tensorflow._api.v2.train' has no attribute 'AdamOptimizer'
  AttributeError: module 'tensorflow._api.v2.image' has no attribute 'resize_images'
  ModuleNotFoundError: No module named 'tensorflow.contrib'
  RuntimeError: tf.placeholder() is not compatible with eager execution.
driver-files-in-image
  Failed to initialize NVML: Driver/library version mismatch
  Error 803: system has unsupported display driver / cuda driver combination
  failed call to cuInit: CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
  cudaGetDeviceCount returned 804
glibc-too-old
  /lib/libc.so.6: version `GLIBC_2.34' not found (required by /.singularity.d/libs/libGLX.so.0)
  GLIBC_2.34 not found (required by /.singularity.d/libs/libGL.so.1)
libstdcxx-too-old
  ImportError: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.29' not found
no-space
  FATAL: While making image: write /tmp/build-temp-1/rootfs/a: no space left on device
  OSError: [Errno 122] Disk quota exceeded
thread-limit
  FATAL ERROR:Failed to create thread
  OpenBLAS blas_thread_init: pthread_create failed for thread 60 of 64
infiniband-unused
  n1:12:12 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]
offline-node
  OSError: We couldn't connect to 'https://hub.example.org' to load this file
  HTTPSConnectionPool(host='hub.example.org', port=443): Max retries exceeded with url: /a
  urllib.error.URLError: <urlopen error [Errno 101] Network is unreachable>
  ERROR: Unable to automatically download/install artifact 'CUDA_Runtime' from sources
julia-without-cuda-runtime
  Error: CUDA.jl could not find an appropriate CUDA runtime to use.
no-driver
  Could not load dynamic library 'libcuda.so.1'; dlerror: libcuda.so.1: cannot open shared
  failed call to cuInit: UNKNOWN ERROR (303)
  failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN ERROR (303)
  RuntimeError: Found no NVIDIA driver on your system.
no-gpu-allocated
  failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected
  RuntimeError: No CUDA GPUs are available
  CUDA_VISIBLE_DEVICES=10000
fell-back-to-cpu
  WARNING - No GPU/TPU found, falling back to CPU. (Set TF_CPP_MIN_LOG_LEVEL=0 and rerun
cuda-not-found
  I cudart_stub.cc:28] Could not find cuda drivers on your machine, GPU will not be used.
gpu-busy
  RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable
  RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable
gpu-uuid
  ValueError: invalid literal for int() with base 10: 'GPU-8d1e2f3a'
  ValueError: invalid literal for int() with base 10: 'MIG-41b3359c-e721'
uvm-not-loaded
  failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error
  RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment
  RuntimeError: cuda runtime error (999) : unknown error at THCGeneral.cpp:47
host-python-leaks-in
  ImportError: cannot import name 'a' from 'b' (/home/u/.local/lib/python3.8/site-packages/b.py)
  ModuleNotFoundError: No module named 'encodings'
user-site-in-traceback
  File "/home/u/.local/lib/python3.8/site-packages/numpy/__init__.py", line 3, in <module>
host-preload-leaks-in
  ERROR: ld.so: object '/opt/xalt/libxalt_init.so' from LD_PRELOAD cannot be preloaded
host-certificates-leak-in
  OSError: Could not find a suitable TLS CA certificate bundle, invalid path: /etc/pki/a.crt
  ConnectionPool(host='a.example.org'): Max retries exceeded (certificate verify failed)
no-nvcc
  FileNotFoundError: [Errno 2] No such file or directory: '/apps/cuda/11.2/bin/nvcc'
triton-cannot-find-libcuda
  AssertionError: libcuda.so cannot found!
  /usr/bin/ld: cannot find -lcuda: No such file or directory
read-only-image
  OSError: [Errno 30] Read-only file system: '/opt/env/lib/cache'
  IOError: mkdir("/opt/julia/logs"; mode=0o777): read-only file system (EROFS)
no-home
  KeyError: 'getpwuid(): uid not found: 20001'
checkpoint-lost
  slurm_script: line 9: 4711 Bus error               (core dumped) apptainer exec a.sif python
  Signal 7 (SIGBUS) received by PID 4711
shared-memory-full
  RuntimeError: DataLoader worker (pid 81) is killed by signal: Bus error.
invalid-device-ordinal
  NCCL WARN Cuda failure 101 'invalid device ordinal'
rendezvous
  [c10d] The client socket has timed out after 900s while trying to connect to (n1, 29500).
  DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 clients joined.
  job.sh: line 3: scontrol: command not found
gpu-out-of-memory
  torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB
  ResourceExhaustedError: OOM when allocating tensor with shape[64,512,512]
cudnn-cannot-start
  Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR
device-assert
  RuntimeError: CUDA error: device-side assert triggered
host-out-of-memory
  slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.
time-limit
  slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-03-01T10:00:00 DUE TO TIME LIMIT ***
no-tensorrt
  Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared
  library 'libnvinfer_plugin.so.6'; dlerror: libnvrtc.so.10.2: cannot open shared object file
  W py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
no-cupti
  Could not load dynamic library 'libcupti.so.10.1'; dlerror: libcupti.so.10.1: cannot open
registered-twice
  E cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory
no-nccl-plugin
  NCCL INFO NET/Plugin : Plugin load returned 2 : libnccl-net.so: cannot open shared object file
allocator-retried
  ran out of memory trying to allocate 2GiB. The caller indicates that this is not a failure
"""

HEALTHY = """\
I dso_loader.cc:48] Successfully opened dynamic library libcudart.so.10.1
I dso_loader.cc:48] Successfully opened dynamic library libcuda.so.1
I cpu_feature_guard.cc:142] This TensorFlow binary is optimized with oneAPI
I successful NUMA node read from SysFS had negative value (-1), but there must be at least one
I gpu_device.cc:1402] Created TensorFlow device (/job:localhost/replica:0/task:0/device:GPU:0)
I cuda_dnn.cc:428] Loaded cuDNN version 8100
INFO:jax._src.xla_bridge:Unable to initialize backend 'tpu': Failed to open libtpu.so
n1:12:12 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB
RuntimeWarning: numpy.dtype size changed, may indicate binary incompatibility.
CUDA_VISIBLE_DEVICES=GPU-8d1e2f3a MASTER_ADDR=n1 TORCH_CUDA_ARCH_LIST=8.6+PTX
Epoch 803/999: loss 0.804, error 803.5, validation error 999
GLIBC_2.34 found; checkpoint not found; a SIGBUS handler is installed
The name tf.Session is deprecated. Please use tf.compat.v1.Session instead.
step 803, error 804: lower than before
"""
FATAL = b"RuntimeError: CUDA error: no kernel image is available for execution on the device"


def cases():
    kind = None
    for line in WORDINGS.strip().splitlines():
        if line.startswith(" "):
            yield kind, line.strip()
        else:
            kind = line


def found(text):
    data = text if isinstance(text, bytes) else text.encode()
    return [(finding.id, finding.line) for finding in scan([data])]


@pytest.mark.parametrize(("kind", "line"), list(cases()))
def test_a_wording_gives_its_kind_and_no_other(kind, line):
    assert found(f"starting\n\n{line}\ndone\n") == [(kind, 3)]


def test_every_signature_is_complete_and_has_an_example():
    known = {each.id: each for each in signatures.known()}
    reported = [each for each in known.values() if each.severity != signatures.EVIDENCE]
    assert {each.id for each in reported} == {kind for kind, _ in cases()}
    manual = (Path(__file__).parents[1] / "docs" / "explain.md").read_text()
    for each in reported:
        assert each.severity in signatures.SEVERITIES and each.cause and each.fix
        assert set(each.yields_to) <= known.keys()
        assert f"`{each.id}`" in manual


def test_the_sieve_never_loses_a_phrase():
    for phrase in (phrase for each in signatures.known() for phrase in each.phrases):
        assert all(phrase.pieces)
        for around in (b"", b"x", b" 7\xff"):
            text = around + around.join(phrase.pieces).upper() + around
            assert Vocabulary(text).admits(Clue.of(phrase)), phrase


@pytest.mark.parametrize(
    ("log", "kinds"),
    [
        ("Could not find cuda drivers on your machine\n" + HEALTHY, []),
        ("module 'tensorflow' has no attribute '__version__'", []),
        ("CUBLAS_STATUS_ALLOC_FAILED\nBlas GEMM launch failed", ["gpu-out-of-memory"]),
        ("libcuda.so.1: cannot open\nCUDA driver version is insufficient", ["no-driver"]),
        ("redzone_allocator.cc] Failed to launch ptxas\nFailed to launch ptxas", ["no-ptxas"]),
    ],
)
def test_other_lines_change_what_a_line_means(log, kinds):
    assert [kind for kind, _ in found(log)] == kinds


def test_a_healthy_log_is_met_with_silence(gpuimage):
    log = gpuimage.write("job.out", HEALTHY)
    assert gpuimage("explain", log).stdout == ""
    assert gpuimage.json("explain", log) == {"findings": []}
    assert gpuimage.json("explain", stdin="") == {"findings": []}


def test_harmless_lines_and_warnings_do_not_fail(gpuimage):
    log = "Could not find TensorRT\n" * 3 + "Failed to open libibverbs.so\n"
    findings = gpuimage.json("explain", "-", stdin=log)["findings"]
    assert [(f["severity"], f["line"]) for f in findings] == [("harmless", 1), ("warning", 4)]


def test_the_report_leads_with_what_is_fatal(gpuimage):
    log = f"Could not find TensorRT\n\x1b]0;title\x07 \udcff {FATAL.decode()}\n"
    report = gpuimage("explain", stdin=log, status=1, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert report.startswith("fatal: gpu-not-supported, line 2\n")
    assert "gpuimage check" in report and "harmless: no-tensorrt, line 1" in report
    assert "\x1b" not in report
    finding = gpuimage.json("explain", stdin=log, status=1)["findings"][1]
    assert finding.keys() == {"id", "severity", "line", "text", "cause", "fix"}


def test_the_refusals_of_run_are_explained(gpuimage):
    hollow(gpuimage, "tf")
    refusal = gpuimage("run", "python", status=125, env={"SLURM_JOB_ID": "1"}).stderr
    assert found(refusal) == [("no-gpu-allocated", 1)]


def test_gzipped_logs_and_bad_input(gpuimage):
    packed = gzip.compress(b"one\n" + FATAL)
    (gpuimage.folder / "job.gz").write_bytes(packed)
    (gpuimage.folder / "cut.gz").write_bytes(packed[:30])
    assert gpuimage.json("explain", "job.gz", status=1)["findings"][0]["line"] == 2
    for name, why in (("cut.gz", "cut short"), ("none", "No such file"), (".", "Is a directory")):
        message = gpuimage("explain", name, status=1).stderr
        assert why in message and "hint: " in message


@settings(max_examples=40)
@given(st.integers(0, 5000), st.integers(0, 5000), st.integers(40, 4000), st.sampled_from(b"x\n\0"))
def test_where_the_blocks_are_cut_does_not_matter(before, after, size, filler):
    harmless = b"Could not load dynamic library 'libnvinfer.so.6'; dlerror: libcudnn.so.8: "
    coloured = FATAL.replace(b"kernel", b"\x1b[1;31mkernel\x1b[0m")
    head = bytes([filler]) * before + coloured + b"\n"
    log = head + harmless + b"cannot open shared object" + bytes([filler]) * after
    findings = scan(log[at : at + size] for at in range(0, len(log), size))
    line = head.count(b"\n")
    assert [(f.id, f.line) for f in findings] == [
        ("gpu-not-supported", line),
        ("no-tensorrt", line + 1),
    ]


@pytest.mark.parametrize("line_end", [b"\n", b" "])
def test_a_large_log_with_stray_bytes_streams_in_constant_memory(gpuimage, line_end):
    noise = random.Random(0).randbytes(2000).replace(b"\n", b"")
    steps = (b"step %d: loss 0.%d, 412 images/s" % (n, n * 7919) for n in range(30000))
    block = line_end.join([*steps, noise, b""])
    process = gpuimage.start("explain", "--json", stdin=subprocess.PIPE, text=False)
    with process:
        for _ in range(150):
            process.stdin.write(block)
        process.stdin.flush()
        status = Path(f"/proc/{process.pid}/status").read_text()
        output, _ = process.communicate(FATAL)
    (finding,) = json.loads(output)["findings"]
    assert finding["line"] == 150 * block.count(b"\n") + 1
    assert "no kernel image" in finding["text"] and len(finding["text"]) < 400
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    assert peak < 80e6 < 150 * len(block) / 2
