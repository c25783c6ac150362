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


@pytest.mark.parametrize(
    "conda",
    ["", pytest.param('"gcc=14", "gxx=14"', marks=pytest.mark.slow)],
    ids=["no compiler", "own compiler"],
)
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


DISTRIBUTIONS_TOOLS = """
import subprocess, sys
if "bdist_wheel" in sys.argv:
    for command in ("pkg-config --exists zlib", "cmake -S c -B c/out", "swig -version"):
        subprocess.run(command.split(), check=True)
"""
OLD_CMAKE = "cmake_minimum_required(VERSION 3.1)\nproject(one C)\nfind_package(ZLIB REQUIRED)\n"
OLD_C = "#define ANSWER 1\nlong one(char* p) { int* q = p; return *q; }\n"


@pytest.mark.slow
def test_an_old_build_has_a_distributions_tools_and_they_find_the_images_libraries(
    equipped, project
):
    project('local = ["lab"]\nconda = ["zlib"]')
    sources = {"setup.py": DISTRIBUTIONS_TOOLS + SETUP, "lab/__init__.py": "", "c/fast.c": MODULE}
    sources |= {"c/answer.h": OLD_C, "c/CMakeLists.txt": OLD_CMAKE}
    for name, text in sources.items():
        equipped.write(f"lab/{name}", text)
    equipped("build")
    job = "import shutil, lab.fast; print(lab.fast.ANSWER, shutil.which('cmake'))"
    assert equipped("run", "--cpu", "python", "-c", job).stdout == "1 None\n"


@pytest.mark.slow
def test_packages_that_expect_a_distributions_headers_build(equipped, project):
    uses = {
        "evdev": "import evdev; assert evdev.ecodes.KEY_A == 30",
        "pillow-simd": "from PIL import features; assert features.check('jpg')",
        "psycopg2": "import psycopg2; assert psycopg2.extensions.libpq_version()",
        "pyaudio": "import pyaudio; assert pyaudio.get_portaudio_version()",
        "pycairo": "import cairo; assert cairo.ImageSurface(0, 2, 3).get_height() == 3",
        "box2d-py": "import Box2D; assert Box2D.b2Vec2(3, 4).length == 5",
    }
    project(f"pip = {list(uses)}")
    equipped("build")
    assert equipped("run", "--cpu", "python", "-c", "\n".join(uses.values())).stderr == ""


FOR_THIS_PROCESSOR = """
#if defined __AVX512F__ || defined __SSE4A__ || defined __AVXVNNI__ || defined __SHA__
#error a node may lack these instructions
#endif
#define ANSWER 1
"""


@pytest.mark.parametrize(
    "conda",
    [
        "",
        pytest.param('"gcc=14", "gxx=14"', marks=pytest.mark.slow),
        pytest.param('"gcc_linux-64", "gxx_linux-64"', marks=pytest.mark.slow),
    ],
    ids=["ours", "own", "activated"],
)
def test_a_build_does_not_take_the_login_nodes_processor_for_the_jobs(equipped, project, conda):
    project(f'local = ["lab"]\nconda = [{conda}]')
    setup = SETUP.replace('.c"]', '.c"], extra_compile_args=["-march=native"]')
    sources = {"setup.py": setup, "lab/__init__.py": "", "c/fast.c": MODULE}
    for name, text in {**sources, "c/answer.h": FOR_THIS_PROCESSOR}.items():
        equipped.write(f"lab/{name}", text)
    equipped("build")
    assert equipped("run", "--cpu", "python", "-c", "import lab.fast").stderr == ""


@pytest.mark.slow
def test_an_extension_is_recompiled_when_a_conda_library_changes(equipped, project):
    setup = SETUP.replace('.c"]', '.c"], include_dirs=["/opt/env/include"]')
    header = "#include <libdeflate.h>\n#define ANSWER LIBDEFLATE_VERSION_MINOR"
    sources = {"setup.py": setup, "lab/__init__.py": "", "c/fast.c": MODULE, "c/answer.h": header}
    for name, text in sources.items():
        equipped.write(f"lab/{name}", text)
    for minor in (20, 22):
        project(f'local = ["lab"]\nconda = ["libdeflate=1.{minor}"]')
        equipped("build")
        assert equipped("run", "--cpu", "python", "-c", JOB).stdout == f"{minor} None\n"


IN_FORTRAN = {
    "pyproject.toml": """
[project]
name = "lab"
version = "1.0"
[build-system]
requires = ["meson-python"]
build-backend = "mesonpy"
""",
    "meson.build": """
project('lab', 'c', 'fortran')
import('python').find_installation(pure: false).extension_module(
  'fast', ['fast.c', 'answer.f90'], install: true)
""",
    "fast.c": MODULE,
    "answer.h": "int answer(void);\n#define ANSWER answer()",
    "answer.f90": """
integer function answer() bind(c)
  character(2) :: text = '42'
  read (text, *) answer
end function
""",
}
IN_RUST = {
    "pyproject.toml": """
[project]
name = "lab"
version = "1.0"
[build-system]
requires = ["maturin"]
build-backend = "maturin"
""",
    "Cargo.toml": '[package]\nname = "lab"\nversion = "1.0.0"\nedition = "2021"',
    "src/main.rs": 'fn main() { println!("42"); }',
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sources", "job"),
    [(IN_FORTRAN, ["python", "-c", "import fast; print(fast.ANSWER)"]), (IN_RUST, ["lab"])],
    ids=["fortran", "rust"],
)
def test_other_languages_get_their_compilers(equipped, project, sources, job):
    project('local = ["vendor"]')
    for name, text in sources.items():
        equipped.write(f"vendor/{name}", text)
    equipped("build")
    assert equipped("run", "--cpu", *job).stdout == "42\n"
    equipped("run", "--cpu", "test", "!", "-e", "/opt/toolchain")


CYTHON = """
from setuptools import Extension, setup
module = Extension("lab", ["lab.pyx"])
setup(name="lab", version="1.0", setup_requires=["cython"], ext_modules=[module])
"""


def test_a_build_gets_the_cython_that_it_declares(equipped, project):
    project('local = ["lab"]')
    equipped.write("lab/setup.py", CYTHON)
    equipped.write("lab/lab.pyx", "cdef int answer = 42\nprint(answer)")
    equipped("build")
    assert equipped("run", "--cpu", "python", "-c", "import lab").stdout == "42\n"


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.7", "3.8.5"])
def test_an_extension_compiles_on_an_old_python(equipped, python):
    equipped.write("gpuimage.toml", f'python = "{python}"\npip = ["psutil==5.6.7"]')
    equipped("build")
    assert equipped("run", "--cpu", "python", "-c", "import psutil").stderr == ""


TRITON_HELPER = """
from triton.backends.nvidia import driver
from triton.runtime.build import _build
print(_build("helper", f"{driver.dirname}/driver.c", ".", [], driver.include_dir, []))
"""


@pytest.mark.slow
def test_condas_triton_compiles_its_helper(equipped):
    """Only conda-forge has this torch for this CUDA."""
    equipped.write("gpuimage.toml", 'frameworks = ["torch==2.5.1"]\ncuda = "12.6"')
    assert "cuda.h" not in equipped("build", "--gpu", "a100").stderr
    assert "helper.cpython" in equipped("run", "--cpu", "python", "-c", TRITON_HELPER).stdout
