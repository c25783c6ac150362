"""What a build says of a project that would fail in its job."""

import pytest

pytestmark = pytest.mark.real

SCRIPT = """
import os, six, PIL.Image
from helpers import tool
from PIL import ImageOps
import hydra as h
try:
    import apex
except ImportError:
    pass
"""
NOISY = """
import sys
print("2021-01-02 04:41:51.878010: W loader.cc:55] libnvinfer.so.6: cannot open", file=sys.stderr)
from os import keras_tensor
"""


def test_the_first_build_names_the_imports_that_the_image_lacks(equipped, project):
    project('pip = ["six"]')
    equipped.write("train.py", SCRIPT)
    equipped.write("src/helpers/tool.py", "import PIL, tomllib")
    equipped.write("hydra.ini", "")
    assert "files): PIL (2), hydra (1)\n" in equipped("build").stderr
    assert "lacks" not in equipped("build").stderr


def test_tensorflows_warnings_do_not_hide_why_an_import_fails(equipped, project, server):
    server.publish("addons", "1", {"addons.py": NOISY})
    project(f'pip = ["addons @ {server.url}/files/addons-1-py3-none-any.whl"]')
    said = equipped("build", status=1).stderr
    assert "addons: ImportError: cannot import name 'keras_tensor'" in said
    assert ("gpuimage remove addons" in said, "CUDA" in said) == (True, False)
    assert "set as_of to a day" in said


def test_a_requirement_that_a_package_does_not_declare_is_named(equipped, project, server):
    server.publish("client", "1", {"client.py": "import idna"})
    project(f'pip = ["client @ {server.url}/files/client-1-py3-none-any.whl"]')
    assert "add the package that has idna" in equipped("build", status=1).stderr
