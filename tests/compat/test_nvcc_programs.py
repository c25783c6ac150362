"""Programs that nvcc builds, against what each really did on an H100 with driver 580.178.04."""

import subprocess

import pytest

pytestmark = pytest.mark.real

SOURCE = """
__global__ void scale(int* x) { x[threadIdx.x] = threadIdx.x * 7 + 1; }
int main() { scale<<<1, 32>>>(nullptr); return cudaDeviceSynchronize(); }
"""


@pytest.fixture(scope="module")
def nvcc(conda_programs):
    packages = ("cuda-version=12.9", "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static")
    return conda_programs(*packages) / "nvcc"


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("-arch=sm_90", "runs"),
        ("-arch=sm_86", "jit"),
        ("-arch=sm_100", "fails"),
        ("-gencode=arch=compute_89,code=sm_89", "fails"),
        ("-gencode=arch=compute_90a,code=compute_90a", "jit"),
        ("-rdc=true -gencode=arch=compute_90,code=sm_90", "runs"),
        ("-rdc=true -arch=sm_80", "jit"),
        ("-rdc=true -gencode=arch=compute_80,code=compute_80", "jit"),
        ("-dlto -arch=sm_90", "runs"),
        ("-dlto -arch=sm_80", "jit"),
    ],
)
def test_the_verdict_is_what_the_card_did(gpuimage, nvcc, flags, verdict):
    gpuimage.write("k.cu", SOURCE)
    subprocess.run([nvcc, "k.cu", "-o", "k", *flags.split()], cwd=gpuimage.directory, check=True)
    report = gpuimage.json("check", "./k", "--gpu=h100", "--driver=580.178.04", status=None)
    assert report["gpus"][0]["verdict"] == verdict


def test_a_link_is_refused_if_one_of_its_units_has_no_code_for_the_card(gpuimage, nvcc):
    """The card did run `scale` of this program. Files do not tell whether a job calls `other`."""
    gpuimage.write("k.cu", SOURCE)
    gpuimage.write("other.cu", "__global__ void other(int* x) { *x = 1; }")
    for arguments in (
        "-dc other.cu -gencode=arch=compute_80,code=sm_80",
        "-rdc=true k.cu other.o -arch=sm_80 -o k",
    ):
        subprocess.run([nvcc, *arguments.split()], cwd=gpuimage.directory, check=True)
    assert "no code for 9.0" in gpuimage("check", "./k", "--gpu=h100", status=1).stdout
