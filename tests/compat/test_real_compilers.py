"""The known faults of JAX and Triton, against what their compilers do for a card, with no GPU."""

import subprocess
from pathlib import Path

import pytest

from gpuimage.compat import models
from gpuimage.compat.needs import GpuCode, Needs
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment
from gpuimage.host import files
from support.wheels import install

pytestmark = [pytest.mark.real, pytest.mark.slow]

CARDS = ("7.0", "7.5", "8.6", "9.0", "10.0", "10.3", "12.0", "12.1")
FOR_PYTHON = ("--python-version", "3.11")
PROGRAMS = Path(__file__).parent / "compiling"


@pytest.fixture(scope="module")
def python(conda_programs):
    return conda_programs("python=3.11") / "python"


@pytest.fixture
def site(tmp_path):
    yield tmp_path / "site-packages"
    files.remove_tree(tmp_path)


def compiles(python, site, program, capability, **variables):
    variables |= {"PYTHONPATH": site, "HOME": site.parent, "PATH": python.parent}
    commands = ([python, PROGRAMS / program, capability, each] for each in ("float32", "float16"))
    results = (subprocess.run(each, env=variables, capture_output=True) for each in commands)
    return not any(each.returncode for each in results)


def is_plain_yes(needs, capability):
    verdict = judge(needs, models.gpu(capability, None))
    return verdict.outcome == "runs" and not verdict.limits


def with_every_target(site, framework, **packages):
    """Return what was installed, as if its framework had machine code for each card."""
    found = environment.read(site).needs
    packages |= {name: found.packages[name] for name in ("triton", "jax") if name in found.packages}
    return Needs("12.9", code=(GpuCode(framework, CARDS),), packages=packages, tools=found.tools)


def install_jax(site, version):
    names = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")
    install(
        site,
        *FOR_PYTHON,
        *(f"{name}=={version}" for name in names),
        "nvidia-cuda-nvcc-cu12==12.9.*",
    )


@pytest.mark.parametrize("version", ["3.2.0", "3.3.1", "3.5.1", "3.9.0"])
def test_triton_gets_a_plain_yes_where_it_compiles(python, site, version):
    install(site, *FOR_PYTHON, f"triton=={version}", "setuptools")
    needs = with_every_target(site, "torch", torch="2.8.0")
    expected = {card: compiles(python, site, "with_triton.py", card) for card in CARDS}
    assert {card: is_plain_yes(needs, card) for card in CARDS} == expected
    assert expected["8.6"]


@pytest.mark.parametrize("version", ["0.5.0", "0.5.1", "0.6.0"])
def test_jax_gets_a_plain_yes_where_it_compiles(python, site, version):
    install_jax(site, version)
    needs = with_every_target(site, "jax")
    expected = {card: compiles(python, site, "with_jax.py", card) for card in CARDS}
    assert {card: is_plain_yes(needs, card) for card in CARDS} == expected
    assert expected["8.6"]


def test_jax_follows_cuda_root_to_a_ptxas_that_does_not_know_the_card(python, site, monkeypatch):
    install_jax(site, "0.6.0")
    install(site.parent / "module", "nvidia-cuda-nvcc-cu12==12.4.131")
    root = str(site.parent / "module/nvidia/cuda_nvcc")
    monkeypatch.setenv("CUDA_ROOT", root)
    needs = with_every_target(site, "jax")
    for card, works in (("9.0", True), ("12.0", False)):
        assert compiles(python, site, "with_jax.py", card, CUDA_ROOT=root) == works
        assert is_plain_yes(needs, card) == works
