"""The self-test: in real images, and its own logic with a probe that misbehaves."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gpuimage.host.paths import PACKAGE
from support.cli import Cli
from support.driver import V100
from support.leftovers import is_running
from support.slurm import until

OPERATIONS = ["devices", "dot_product", "matrix_product", "convolution", "save_and_load"]
PROBE = """
import os, subprocess, time
HAS_CPU = True
def versions(): return {}
def gpus(): return ["first", "second"]
def dot_product(device, a, b): %s
"""
# It opens every card that it sees, and keeps them until every task has opened its own.
PROBE_OF_THE_DRIVER = """
import ctypes, glob, os, time
HAS_CPU = False
cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
def versions(): return {}
def gpus():
    cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
    cards = []
    for index in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(device), index)
        if not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device):
            cards.append(device.value)
    open("opened-" + os.environ["LOCAL_RANK"], "w").close()
    while len(glob.glob("opened-*")) < int(os.environ["LOCAL_WORLD_SIZE"]):
        time.sleep(0.01)
    assert len(cards) == count.value, "a card is busy"
    return cards
def dot_product(device, a, b): return [a @ b], device
"""


@pytest.fixture
def selftest(tmp_path):
    """A copy of the self-test with no probes. A test writes its own, named after any module."""
    shutil.copytree(
        PACKAGE / "inside", tmp_path / "inside", ignore=shutil.ignore_patterns("probe*")
    )
    return Cli(tmp_path, dict(os.environ), (sys.executable, tmp_path / "inside/selftest.py"))


@pytest.mark.real
@pytest.mark.parametrize("image", ["tf_image", "torch_image"])
def test_it_passes_on_the_cpu_and_says_that_no_gpu_was_tested(builder, request, image):
    ran = builder("selftest", "--image", request.getfixturevalue(image), "--cpu", "--json")
    report = json.loads(ran.stdout)
    assert (report["ok"], report["device"]) == (True, "cpu")
    assert [check["name"] for check in report["checks"]] == OPERATIONS
    assert "no GPU was tested" in ran.stderr


@pytest.mark.real
@pytest.mark.parametrize("image", ["tf_image", "torch_image"])
def test_it_fails_against_a_driver_that_cannot_compute(builder, request, driver, image):
    path = request.getfixturevalue(image)
    report = builder.json("selftest", "--image", path, env=driver(V100), status=1)
    assert (report["ok"], report["device"], report["driver"]) == (False, "gpu", "CUDA 12.4")
    assert "CPU-only" not in report["checks"][-1]["detail"]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return [a @ b], device", None),
        ("return [a @ b + 1], device", "off by"),
        ("return [a @ b * float('nan')], device", "off by"),
        ("return [], device", "0 results"),
        ("return [a @ b], None", "it ran on cpu"),
        ("raise RuntimeError('no kernel image')", "no kernel image"),
        ("os._exit(7)", "status 7"),
        ("import bytecode", "No module named 'bytecode'"),  # inside/bytecode.py is not found
        ("time.sleep(600)", "time limit"),
    ],
)
def test_it_judges_each_gpu_outside_a_container_too(selftest, body, problem):
    selftest.write("inside/probe_numpy.py", PROBE % body)
    flags = ["--timeout", 2] if "sleep" in body else []
    report = selftest.json(*flags, status=1 if problem else 0)
    assert report["ok"] == (not problem)
    if problem:
        assert problem in report["checks"][-1]["detail"]
    else:
        assert [check["device"] for check in report["checks"][1:]] == ["gpu:0", "gpu:1"]


def test_a_crash_between_two_checks_is_a_failure(selftest):
    crash = "import numpy; numpy.einsum = lambda *_: os._exit(0); return [a @ b], device"
    selftest.write("inside/probe_numpy.py", PROBE % crash)
    checks = selftest.json(status=1)["checks"]
    assert [check["ok"] for check in checks] == [True, True, False]


def test_a_signal_ends_the_processes_that_a_framework_started(selftest):
    body = "subprocess.call('echo $$ >draft; mv draft pid; exec sleep 600', shell=True)"
    selftest.write("inside/probe_numpy.py", PROBE % body)
    with selftest.start() as process:
        until((selftest.directory / "pid").exists, "the framework's child")
        process.terminate()
    assert process.returncode == 143
    assert not is_running(int((selftest.directory / "pid").read_text()))


def test_an_interpreter_with_no_framework_fails(selftest):
    selftest.write("inside/probe_uninstalled.py", PROBE % "return [a @ b], device")
    selftest.write("site/uninstalled/__pycache__/left.pyc", "")
    ran = selftest(env={"PYTHONPATH": "site"}, status=1)
    assert f"nothing to test: {sys.executable}" in ran.stdout


def test_an_interpreter_without_numpy_is_told_so(selftest):
    selftest.write("inside/probe_json.py", PROBE % "return [a @ b], device")
    selftest.command = (sys.executable, "-m", "venv", "--without-pip")
    selftest("bare")
    selftest.command = (selftest.directory / "bare/bin/python", "inside/selftest.py")
    assert "install numpy" in selftest(status=1).stdout


@pytest.mark.parametrize(
    ("exclusive", "visible", "tested"),
    [
        (True, [None], [[0, 1, 2, 3]]),
        (True, [None, None], [[0, 2], [1, 3]]),
        (True, ["3,1,0,2", "3,1,0,2"], [[3, 0], [1, 2]]),
        (True, ["0,1", "2,3"], [[0, 1], [2, 3]]),
        (False, [None, None], [[0, 1, 2, 3]] * 2),
    ],
)
def test_no_two_processes_open_an_exclusive_card(
    selftest, kernel_driver, exclusive, visible, tested
):
    for framework in ("numpy", "json"):
        selftest.write(f"inside/probe_{framework}.py", PROBE_OF_THE_DRIVER)
    env = os.environ | kernel_driver(*[V100] * 4) | {"SLURM_GPUS_ON_NODE": "4"}
    env |= {"LD_LIBRARY_PATH": str(kernel_driver.directory), "LOCAL_WORLD_SIZE": str(len(visible))}
    env |= {"PRETEND_EXCLUSIVE": str(selftest.directory)} if exclusive else {}
    tasks = []
    for rank, cards in enumerate(visible):
        selftest.env = env | {"LOCAL_RANK": str(rank)}
        selftest.env |= {"CUDA_VISIBLE_DEVICES": cards} if cards else {}
        tasks.append(selftest.start("--json", "--timeout", 120))
    reports = [json.loads(task.communicate()[0]) for task in tasks]
    assert [(each["ok"], each["gpus"]) for each in reports] == [(True, own) for own in tested]


@pytest.mark.real
@pytest.mark.slow
def test_cpu_only_frameworks_pass_on_the_cpu_and_fail_the_gpu_test_by_name(
    conda_programs, tmp_path
):
    programs = conda_programs(
        "python 3.11.*", "pytorch 2.10.* cpu*", "tensorflow 2.19.* cpu*", "jaxlib 0.9.0 cpu*", "jax"
    )
    command = (programs / "python", PACKAGE / "inside/selftest.py")
    selftest = Cli(tmp_path, dict(os.environ), command)
    assert selftest.json("--cpu")["ok"]
    checks = selftest.json(status=1)["checks"]
    assert [check["framework"] for check in checks] == ["jax", "tensorflow", "torch"]
    for check in checks:
        assert f"{check['framework']} is a CPU-only build" in check["detail"]


def test_python_tests_an_environment_with_no_container(gpuimage, driver):
    prefix = Path(sys.executable).parents[1]
    node = driver(V100) | {"LD_LIBRARY_PATH": str(driver.directory)}
    report = gpuimage.json("selftest", "--python", prefix, env=node, status=1)
    assert (report["driver"], report["checks"], report["ok"]) == ("CUDA 12.4", [], False)
    assert report["versions"] == {"python": sys.version.split()[0]}
    assert (
        "was given no GPU"
        in gpuimage("selftest", "--python", prefix, env={"SLURM_JOB_ID": "1"}, status=125).stderr
    )
    assert "not a Python" in gpuimage("selftest", "--python", "absent", status=125).stderr
    gpuimage("selftest", "--python", prefix, "--image", "tf", status=2)


def test_a_framework_that_does_not_load_is_reported_by_the_start_of_its_error(selftest):
    selftest.write("inside/probe_json.py", "raise OSError('no libnvrtc\\nlooked in:\\n  tk.sh')")
    (check,) = selftest.json("--cpu", status=1)["checks"]
    assert check["detail"].startswith("OSError: no libnvrtc")
