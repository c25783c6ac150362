"""Source packages that compile: their toolchain, their GPU code, and editable extensions."""

import shutil

import pytest

from gpuimage.spec import lock as locks

pytestmark = pytest.mark.real

SETUP = """
from setuptools import Extension, setup
fast = Extension("lab.fast", ["c/fast.c"])
setup(name="lab", version="1.0", packages=["lab"], ext_modules=[fast])
"""
MODULE = """
#include <Python.h>
#include "answer.h"
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "ANSWER", ANSWER);
    return module;
}
"""
JOB = "import shutil, lab.fast; print(lab.fast.ANSWER, shutil.which('gcc'))"


def test_an_editable_extension_is_stale_after_an_edit_and_is_recompiled(equipped, project):
    project('editable = ["."]')
    sources = {"setup.py": SETUP, "lab/__init__.py": "", "c/fast.c": MODULE, "job.py": JOB}
    for name, text in {**sources, "c/answer.h": "#define ANSWER 1"}.items():
        equipped.write(name, text)
    old = equipped.json("build")["sha256"]
    equipped.write("lab/__init__.py", "# Python requires no rebuild.")
    ran = equipped("run", "--cpu", "job.py")
    assert (ran.stdout, ran.stderr) == ("1 None\n", "")

    equipped.write("c/answer.h", "#define ANSWER oops")
    for flags in ((), ("--image", "project")):
        assert "lab is stale" in equipped("run", *flags, "--cpu", "job.py").stderr
    assert "lab is stale" in equipped("submit", "--dry-run", "job.py", status=None).stderr
    assert "oops" in equipped("build", status=1).stderr
    assert equipped("run", "--cpu", "job.py").stdout == "1 None\n"

    equipped.write("c/answer.h", "#define ANSWER 2")
    equipped("build")
    ran = equipped("run", "--cpu", "job.py")
    assert (ran.stdout, ran.stderr) == ("2 None\n", "")
    assert equipped("run", "--image", old, "--cpu", "job.py").stdout == "1 None\n"

    clone = equipped.directory.with_name("clone")
    shutil.copytree(
        equipped.directory, clone, ignore=shutil.ignore_patterns("*.so", ".*", "*.egg*")
    )
    assert equipped("run", "--cpu", "job.py", cwd=clone).stdout == "2 None\n"
    (library,) = clone.glob("lab/*.so")
    library.unlink()
    library.write_text("another environment's build")
    assert "in place of" in equipped("run", "--cpu", "true", cwd=clone).stderr
    assert "compiling lab" not in equipped("build", "--offline", cwd=clone).stderr
    assert equipped("run", "--cpu", "job.py", cwd=clone).stdout == "2 None\n"
    assert locks.load(clone / "gpuimage.lock") == locks.load(equipped.directory / "gpuimage.lock")


ARCHIVING = """
import subprocess, sys
if "bdist_wheel" in sys.argv:
    subprocess.run(["make", "-C", "c"], check=True)
"""
MAKEFILE = "libone.a: one.o\n\t%s rcs $@ $<\n\tranlib $@\n"


@pytest.mark.parametrize("conda", ["", '"gcc=14", "gxx=14"'], ids=["no compiler", "own compiler"])
def test_a_build_has_make_and_ar_and_their_failure_is_shown(equipped, project, conda):
    project(f'local = ["lab"]\nconda = [{conda}]')
    sources = {"setup.py": ARCHIVING + SETUP, "lab/__init__.py": "", "c/fast.c": MODULE}
    sources |= {"c/answer.h": "#define ANSWER 1", "c/one.c": "int one = 1;"}
    for name, text in {**sources, "c/Makefile": MAKEFILE % "no-archiver"}.items():
        equipped.write(f"lab/{name}", text)
    assert "no-archiver: No such file" in equipped("build", status=1).stderr
    equipped.write("lab/c/Makefile", MAKEFILE % "ar")
    equipped("build")
    assert equipped("run", "--cpu", "python", "-c", "import lab.fast").stderr == ""
