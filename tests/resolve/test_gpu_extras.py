"""Wheels that leave their GPU support to an extra, on the real indexes."""

import pytest

from gpuimage.spec import lock as locks

pytestmark = pytest.mark.real


def locked(gpuimage, recipe, gpu="a100", driver="535.104"):
    """Return the locked versions and what `lock` said. The verdict must be a plain `runs`."""
    target = ("--gpu", gpu, "--driver", driver)
    gpuimage.write("gpuimage.toml", recipe)
    said = gpuimage("lock", *target).stderr
    (found,) = gpuimage.json("check", "gpuimage.lock", *target)["gpus"]
    assert (found["verdict"], found["limits"]) == ("runs", [])
    return locks.load(gpuimage.directory / "gpuimage.lock").needs.packages, said


@pytest.mark.parametrize(
    "recipe",
    ['pip = ["openmm"]', 'pip = ["openmm[cuda12]"]', 'pip = ["openmm[cuda12]"]\ncuda = "12"'],
)
def test_openmm_gets_its_plugin_with_the_drivers_own_nvrtc(gpuimage, recipe):
    found, _ = locked(gpuimage, recipe)
    assert found["openmm-cuda-12"] == found["openmm"]
    assert found["nvidia-cuda-nvrtc-cu12"].startswith("12.2.")


@pytest.mark.parametrize(
    ("gpu", "nvvm"), [("a100", "nvidia-nvvm"), ("v100", "nvidia-cuda-nvcc-cu12")]
)
def test_the_extra_is_for_the_newest_cuda_that_serves_the_card(gpuimage, gpu, nvvm):
    found, said = locked(gpuimage, 'pip = ["numba-cuda"]', gpu, "580.95")
    assert {nvvm, "numba"} <= found.keys()
    assert "since numba-cuda needs it" in said


@pytest.mark.parametrize(
    ("code", "has_target"),
    [("from numba import jit", False), ("from numba import jit, cuda", True)],
)
def test_numba_beside_a_framework_gets_it_if_the_code_has_kernels(gpuimage, code, has_target):
    gpuimage.write("job.py", code)
    found, _ = locked(gpuimage, 'frameworks = ["cupy==13.6"]\npip = ["numba"]')
    assert ("numba-cuda" in found) == has_target


def test_condas_numba_gets_it_where_nothing_else_uses_the_cuda(gpuimage):
    found, _ = locked(gpuimage, 'conda = ["numba"]\ncuda = "12"')
    assert "nvidia-cuda-nvcc-cu12" in found


@pytest.mark.slow
def test_an_extra_that_does_not_fit_is_a_warning(gpuimage):
    _, said = locked(
        gpuimage, 'frameworks = ["cupy==13.6"]\ncuda = "11.8"\npip = ["openmm==8.2.0"]'
    )
    assert "openmm lacks its GPU support" in said and "openmm[cuda12]" in said


def test_a_plugin_is_of_openmms_own_release(gpuimage):
    found, _ = locked(gpuimage, 'pip = ["openmm==8.3.1"]')
    assert found["openmm-cuda-12"] == "8.3.1"


@pytest.mark.parametrize(("release", "is_added"), [("2.1.1", False), ("2.2.1", True)])
def test_boltz_gets_its_kernels_from_the_release_that_made_them_an_extra(
    gpuimage, release, is_added
):
    gpuimage.write("gpuimage.toml", f'frameworks = ["torch==2.10"]\npip = ["boltz=={release}"]')
    said = gpuimage("lock", "--gpu", "a100", "--driver", "580.95").stderr
    found = locks.load(gpuimage.directory / "gpuimage.lock").needs.packages
    assert {"cuequivariance-torch", "cuequivariance-ops-torch-cu12"} <= found.keys()
    assert ("since boltz needs it" in said) == is_added
