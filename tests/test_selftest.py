"""The self-test: in real images, and its own logic with a probe that misbehaves."""

import json
import shutil
import subprocess
import sys

import pytest

from gpuimage.paths import PACKAGE
from support.driver import V100

OPERATIONS = ["devices", "dot_product", "matrix_product", "convolution", "save_and_load"]
PROBE = """
import os, time
HAS_CPU = True
def versions(): return {}
def gpus(): return ["first", "second"]
def dot_product(device, a, b): %s
"""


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


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return [a @ b], device", None),
        ("return [a @ b + 1], device", "off by"),
        ("return [a @ b * float('nan')], device", "off by"),
        ("return [a @ b], None", "it ran on cpu"),
        ("raise RuntimeError('no kernel image')", "no kernel image"),
        ("os._exit(7)", "status 7"),
        ("time.sleep(600)", "time limit"),
    ],
)
def test_it_judges_each_gpu_outside_a_container_too(tmp_path, body, problem):
    shutil.copy(PACKAGE / "inside" / "selftest.py", tmp_path)
    (tmp_path / "probe_numpy.py").write_text(PROBE % body)
    limit = "3" if "sleep" in body else "300"
    command = [sys.executable, tmp_path / "selftest.py", "--json", "--timeout", limit]
    ran = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(ran.stdout)
    assert (ran.returncode, report["ok"]) == ((1, False) if problem else (0, True))
    if problem:
        assert problem in report["checks"][-1]["detail"]
    else:
        assert [check["device"] for check in report["checks"][1:]] == ["gpu:0", "gpu:1"]
