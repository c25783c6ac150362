"""The user's own packages: editable, local, from git, and compiled."""

import hashlib
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.real

PYPROJECT = """
[project]
name = "lab"
version = "1.0"
dependencies = ["six"]
scripts = { train = "lab:main" }
[tool.setuptools]
py-modules = ["lab"]
"""
READS_A_LIST = """
import setuptools
setuptools.setup(name="lab", install_requires=open("deps.txt").read().split())
"""
NAMES_A_LIST = """
[project]
name = "lab"
version = "1.0"
dynamic = ["dependencies"]
[tool.setuptools.dynamic]
dependencies = { file = ["deps.txt"] }
"""
SETUP = """
import os, pathlib, setuptools, subprocess
flags = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in os.environ["CUDAARCHS"].split(";")]
subprocess.check_call(["nvcc", "-shared", "-Xcompiler=-fPIC", "k.cu", "-o", "ext/libk.so", *flags])
pathlib.Path("ext/__init__.py").write_text("TARGETS = %r" % os.environ["TORCH_CUDA_ARCH_LIST"])
setuptools.setup(packages=["ext"], package_data={"ext": ["*.so"]})
"""


def write_lab(gpuimage, directory, word):
    gpuimage.write(f"{directory}/pyproject.toml", PYPROJECT)
    gpuimage.write(f"{directory}/lab.py", f"import six\ndef main(): print({word!r})")


def test_an_edit_to_an_editable_project_needs_no_rebuild(equipped, project):
    project('editable = ["."]')
    write_lab(equipped, ".", "before")
    equipped("build")
    write_lab(equipped, ".", "after")
    ran = equipped("run", "--cpu", "train")
    assert (ran.stdout, ran.stderr) == ("after\n", "")
    assert equipped("run", "--image", "project", "--cpu", "train", cwd="/").stdout == "after\n"
    assert "up to date" in equipped("build").stderr
    equipped("module", "project")
    (python,) = equipped.home.glob("modules/.gpuimage/project/*/bin/python")
    arguments = [python, "--cpu", "-c", "import lab; lab.main()"]
    assert subprocess.check_output(arguments, env=equipped.env, cwd="/", text=True) == "after\n"


def test_a_local_package_is_locked_by_its_content(equipped, project):
    project('local = ["lab"]')
    write_lab(equipped, "lab", "before")
    equipped("build")
    write_lab(equipped, "lab", "after")
    for image in ([], ["--image", "project"]):
        old = equipped("run", *image, "--cpu", "train")
        assert old.stdout == "before\n"
        assert "lab/lab.py has changed since it went into project" in old.stderr
    equipped("build")
    write_lab(equipped, "lab", "after")  # only the files' times change
    new = equipped("run", "--cpu", "train")
    assert (new.stdout, new.stderr) == ("after\n", "")
    assert str(equipped.directory) not in (equipped.directory / "gpuimage.lock").read_text()


@pytest.mark.parametrize(
    ("key", "script", "text"),
    [
        ("local", "setup.py", READS_A_LIST),
        ("editable", "setup.py", READS_A_LIST),
        (
            "editable",
            "setup.cfg",
            "[metadata]\nname=lab\n[options]\ninstall_requires=file:deps.txt",
        ),
        ("editable", "pyproject.toml", NAMES_A_LIST),
    ],
)
def test_a_lock_follows_the_list_that_a_build_script_reads(equipped, project, key, script, text):
    project(f'{key} = ["lab"]')
    equipped.write("lab/setup.py", "import setuptools; setuptools.setup()")
    equipped.write(f"lab/{script}", text)
    for wanted, other in (("six", "idna"), ("idna", "six")):
        equipped.write("lab/deps.txt", wanted)
        equipped("lock")
        lock = (equipped.directory / "gpuimage.lock").read_text()
        assert f'"{wanted}"' in lock
        assert f'"{other}"' not in lock


def test_a_build_finds_a_new_package_of_an_editable_project(equipped, project):
    project('editable = ["lab"]')
    find = "[tool.setuptools.packages.find]"
    equipped.write("lab/pyproject.toml", f'[project]\nname = "lab"\nversion = "1"\n{find}')
    for name in ("first", "second"):
        equipped.write(f"lab/{name}/__init__.py", f"print({name!r})")
        equipped("build")
        assert equipped("run", "--cpu", "python", "-c", f"import {name}").stdout == f"{name}\n"


def test_a_copy_of_a_project_runs_its_own_sources_from_anywhere(equipped):
    for name, word in (("a/lab", "original"), ("b/lab", "copy"), ("other", "unrelated")):
        equipped.write(f"{name}/gpuimage.toml", 'python = "3.12"\neditable = ["."]')
        write_lab(equipped, name, word)
    original, copy, other = (equipped.directory / name for name in ("a/lab", "b/lab", "other"))
    equipped("build", cwd=original)
    shutil.copy(original / "gpuimage.lock", copy)
    recipe = ("--image", str(copy / "gpuimage.toml"), "--cpu")
    for directory in ("/", original, other):
        assert equipped("run", *recipe, "train", cwd=directory).stdout == "copy\n"
    assert equipped("run", "--image", "lab", "--cpu", "train", cwd=other).stdout == "original\n"
    assert equipped("run", "--image", "lab", "--cpu", "train", cwd=copy).stdout == "copy\n"
    job = equipped("submit", "--dry-run", "--scheduler", "slurm", *recipe, "train", cwd=other)
    assert f"--bind={copy}:/src/lab" in job.stdout


def test_an_update_takes_a_wheel_that_was_replaced_at_its_url(equipped, project, server):
    server.headers["Cache-Control"] = "max-age=86400"
    path = "/files/ext-1.0-py3-none-any.whl"
    project(f'pip = ["ext @ {server.url}{path}"]')
    for text in ("old", "new"):
        server.publish("ext", "1.0", {"ext.py": text})
        equipped("lock", "--update")
        lock = (equipped.directory / "gpuimage.lock").read_text()
        assert hashlib.sha256(server.files[path]).hexdigest() in lock


def test_a_git_requirement_stays_at_its_locked_commit(equipped, project):
    def commit(word):
        write_lab(equipped, "lab", word)
        git = "git -c user.name=test -c user.email=test"
        script = f"git init -q; git add .; {git} commit -qm {word}; git rev-parse HEAD"
        return subprocess.check_output(
            ["sh", "-c", script], cwd=equipped.directory / "lab", text=True
        )

    first, spec = commit("first").strip(), f"lab @ git+{(equipped.directory / 'lab').as_uri()}"
    project(f'pip = ["{spec}"]')
    equipped("lock")
    commit("second")
    project(f'pip = ["{spec}", "idna"]')
    equipped("lock")
    assert first in (equipped.directory / "gpuimage.lock").read_text()


@pytest.mark.slow
def test_an_extension_gets_its_architectures_from_the_target(equipped):
    """Compile it with a real nvcc, so that `check` judges the resulting binary."""
    equipped.write("ext/k.cu", "__global__ void twice(float* x) { *x *= 2; }")
    equipped.write("ext/ext/__init__.py", "")
    equipped.write("ext/setup.py", SETUP)
    equipped.write("ext/pyproject.toml", '[project]\nname = "ext"\nversion = "1.0"')
    conda = '["cuda-nvcc", "gcc=14", "gxx=14"]'
    equipped.write(
        "gpuimage.toml", f'cuda = "12.9"\npython = "3.12"\nconda = {conda}\nlocal = ["ext"]'
    )
    equipped("build", "--gpu", "v100", "--gpu", "a40")
    shown = equipped("run", "--cpu", "python", "-c", "import ext; print(ext.TARGETS)")
    assert shown.stdout == "7.0;8.6\n"
    assert "ext has no code for 9.0" in equipped("check", "--gpu", "h100", status=1).stdout
