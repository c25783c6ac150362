"""nvcc refuses a GCC that is later than its release knows."""

import os
import subprocess

import pytest

from gpuimage.convert import environment, search_paths
from support.binaries import Environment, program, write

REFUSAL = "#error -- unsupported GNU version! gcc versions later than 12 are not supported!"


@pytest.fixture
def env(tmp_path, monkeypatch):
    for name in ("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(search_paths, "program_directories", lambda: [tmp_path / "usr/bin"])
    made = Environment(tmp_path / "env", config=None)
    made.conda("cuda-nvcc", "12.1.105", {"include/crt/host_config.h": REFUSAL})
    return made


def lacks(prefix):
    return "".join(c.lacks[0] for c in environment.read(prefix).code if c.name == "nvcc (GCC)")


@pytest.mark.parametrize(("version", "refused"), [("12.4.0", False), ("14.3.0", True)])
def test_condas_gcc_comes_first(env, tmp_path, version, refused):
    program(tmp_path / "usr/bin/gcc")
    write(tmp_path / "usr", {"libexec/gcc/x86_64-redhat-linux/13/cc1": ""})
    env.conda("gcc_linux-64", version, {})
    assert ("12 or older and not 14: install gxx=12" in lacks(env.prefix)) == refused
    assert bool(lacks(env.prefix)) == refused


def test_debians_gcc_is_known_by_its_name(env, tmp_path, monkeypatch):
    program(tmp_path / "usr/bin/x86_64-linux-gnu-gcc-13")
    (tmp_path / "usr/bin/gcc").symlink_to("x86_64-linux-gnu-gcc-13")
    assert "not 13" in lacks(env.prefix)
    monkeypatch.setenv("NVCC_CCBIN", "g++-12")
    assert not lacks(env.prefix)


@pytest.mark.parametrize(("versions", "refused"), [(["13.2.0"], True), (["11", "13"], False)])
def test_another_gcc_is_known_by_its_only_compiler(env, tmp_path, versions, refused):
    program(tmp_path / "usr/bin/gcc")
    write(tmp_path / "usr", {f"libexec/gcc/x86_64-pc-linux-gnu/{v}/cc1": "" for v in versions})
    assert bool(lacks(env.prefix)) == refused


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize(("gcc", "refused"), [("12", False), ("13", True)])
def test_the_real_nvcc_agrees(conda_programs, tmp_path, monkeypatch, gcc, refused):
    toolkit = conda_programs("cuda-version=12.2", "cuda-nvcc-impl")
    module = conda_programs(f"gxx={gcc}")
    monkeypatch.setenv("PATH", f"{module}{os.pathsep}{os.environ['PATH']}")
    source = write(tmp_path, {"k.cu": "__global__ void k() {}"}) / "k.cu"
    command = [toolkit / "nvcc", "--cubin", source]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ("unsupported GNU version" in run.stderr, run.returncode != 0) == (refused, refused)
    assert bool(lacks(toolkit.parent)) == refused
