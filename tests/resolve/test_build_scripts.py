"""Source packages whose build scripts are old, odd or broken."""

import hashlib

import pytest

from gpuimage.resolve.source_packages import Outline
from support.locking import linked, lock, printed_once_built, versions
from support.sdists import sdist

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("loopback_mirrors")]


def test_a_release_whose_build_script_fails_gives_way_only_to_a_wheel(gpuimage, server):
    backend = '[build-system]\nrequires = []\nbuild-backend = "build"\nbackend-path = ["."]'
    files = {"pyproject.toml": backend, "build.py": "raise SystemExit('libavformat is missing')"}
    name = f"ext{server.server_port}"
    server.publish("pip", "25", at="/pypi")  # a failed script is tried again beside it
    server.files[f"/pypi/{name}/"] = b""
    for file in (f"{name}-1.0.tar.gz", f"{name}-1.1.tar.gz"):
        server.files[f"/files/{file}"] = sdist(files)
        server.files[f"/pypi/{name}/"] += f'<a href="/files/{file}">{file}</a>'.encode()
    recipe = f'pip = ["{name}==1.0"]\nloose_pins = true'
    assert f"{name} 1.0 has no wheel" in lock(gpuimage, recipe, status=1)
    server.publish(name, "2.0", at="/pypi")
    assert "2.0 in place of 1.0, as it has no wheel" in lock(gpuimage, recipe)
    assert versions(gpuimage) == {name: "2.0"}


@pytest.mark.parametrize(
    ("condition", "is_certain"),
    [
        ('os.getenv("WITH_KERNELS", "0") == "1"', False),
        ("os.environ.get('WITH_KERNELS') == '1'", False),
        ('os.getenv("WITH_KERNELS", "1") == "1"', True),
        ('os.getenv("FORCE_CUDA", "0") == "1"', True),
        ('os.getenv("WITH_KERNELS", "0") == "1" or torch.cuda.is_available()', True),
    ],
)
def test_an_extension_that_waits_for_a_variable_is_optional(condition, is_certain):
    script = f"if {condition}:\n    import torch\n\n    found = [CUDAExtension('a', [])]\nsetup()\n"
    assert Outline(1, 1, {"setup.py": script}).has_cuda_extension == is_certain
    assert Outline(1, 1, {"setup.py": script + "CUDAExtension('b', [])\n"}).has_cuda_extension


@pytest.mark.parametrize(("default", "is_certain"), [("0", False), ("1", True)])
def test_an_extension_after_an_early_return_is_optional(default, is_certain):
    script = (
        f"def extensions():\n    if os.getenv('WITH_OPS', '{default}') == '0':\n        return []\n"
        "\n    kind = CUDAExtension\n    return [kind('a', [])]\n\nsetup()\n"
    )
    assert Outline(1, 1, {"setup.py": script}).has_cuda_extension == is_certain


@pytest.mark.parametrize(
    "use", ["import pkg_resources", "def configuration():\n    from numpy.distutils import core"]
)
def test_a_build_that_needs_an_old_setuptools_gets_one(gpuimage, server, use):
    gpuimage.write("site.toml", "")  # setuptools comes from the real index
    script = f"{use}\nimport setuptools\nsetuptools.setup(name='ext', version='1.0')"
    server.files["/ext-1.0.tar.gz"] = content = sdist({"setup.py": script})
    url = f"{server.url}/ext-1.0.tar.gz#sha256={hashlib.sha256(content).hexdigest()}"
    for _ in range(2):  # the second time, uv has its metadata
        (gpuimage.directory / "gpuimage.lock").unlink(missing_ok=True)
        assert "setuptools<81, for the build of ext" in lock(gpuimage, f'pip = ["ext @ {url}"]')
        assert int(versions(gpuimage, "conda")["setuptools"].partition(".")[0]) < 81


@pytest.mark.slow
def test_an_old_pin_gets_the_pkg_resources_that_it_took_for_granted(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'pip = ["webrtcvad-wheels==2.0.11.post1"]'
    lock(gpuimage, recipe)
    assert "gpuimage add 'setuptools<81'" in gpuimage("build", status=1).stderr
    assert "import its pkg_resources" in lock(gpuimage, f"{recipe}\nloose_pins = true")
    gpuimage("build")


def test_a_source_package_is_read_with_todays_tools_whatever_the_date(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'pip = ["seqeval"]\npython = "3.8"\nas_of = "2021-06-08"')
    gpuimage("lock")
    assert versions(gpuimage)["seqeval"] == "1.2.2"


def test_a_script_is_read_with_a_setuptools_that_suits_its_dates_packaging(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'pip = ["backports-strenum==1.1.1"]\npython = "3.8"\nas_of = "2022-07-26"'
    gpuimage.write("gpuimage.toml", recipe)
    gpuimage("lock")
    assert versions(gpuimage)["backports-strenum"] == "1.1.1"


@pytest.mark.slow
def test_an_invalid_version_is_repaired_on_python_3_7_too(gpuimage, server):
    gpuimage.write("site.toml", "")
    script = (
        "import setuptools, sys\nassert sys.version_info < (3, 8)\n"
        "setuptools.setup(name='ext', version='1.0', install_requires=['six>=1.'])"
    )
    link = linked(server, "early", script)
    gpuimage.write("gpuimage.toml", f'python = "3.7"\npip = ["{link}"]')
    gpuimage("build")
    assert versions(gpuimage).keys() == {"ext", "six"}


def test_a_linked_package_is_locked_under_the_name_that_it_declares(gpuimage, server):
    gpuimage.write("site.toml", "")
    script = "import setuptools\nsetuptools.setup(name='ext', version='1.0', py_modules=['ext'])"
    server.files["/named/main.tar.gz"] = sdist({"setup.py": script, "ext.py": "N = 7"})
    said = lock(gpuimage, f'pip = ["repository @ {server.url}/named/main.tar.gz"]')
    assert "the link of repository leads to ext" in said
    gpuimage("build")
    assert gpuimage("run", "--cpu", "python", "-c", "import ext; print(ext.N)").stdout == "7\n"


def test_a_script_that_downloads_is_said_to(gpuimage, server):
    gpuimage.write("site.toml", "")
    script = "import urllib.request\nurllib.request.urlopen('http://127.0.0.1:1')"
    link = linked(server, "fetching", script)
    gpuimage.write("gpuimage.toml", f'python = "3.11"\npip = ["{link}"]')
    assert "script downloads from a host" in gpuimage("lock", status=1, traceback=True).stderr


def test_a_script_that_refuses_this_python_is_read_with_the_images(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'pip = ["absl-py==0.7.0"]\npython = "3.6"')
    gpuimage("lock")
    assert versions(gpuimage).keys() == {"absl-py", "six"}


def test_a_script_may_import_what_the_image_has_without_declaring_it(gpuimage, server):
    gpuimage.write("site.toml", "")
    script = "import numpy, pip, setuptools\nsetuptools.setup(name='ext', version='1.0')"
    link = linked(server, "undeclared", script)
    gpuimage.write("gpuimage.toml", f'python = "3.11"\npip = ["{link}"]')
    assert "No module named 'numpy'" in gpuimage("lock", status=1, traceback=True).stderr
    lock(gpuimage, f'pip = ["{link}", "numpy"]')
    gpuimage("build")
    assert versions(gpuimage)["ext"] == "1.0"


def test_a_linked_package_is_read_with_tools_that_its_date_lacks(gpuimage, server):
    gpuimage.write("site.toml", "")
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools", "numpy"]',
        "setup.py": "import numpy, setuptools\nsetuptools.setup(name='ext', version='1.0')",
    }
    server.files["/dated/ext-1.0.tar.gz"] = sdist(files)
    recipe = f'pip = ["ext @ {server.url}/dated/ext-1.0.tar.gz"]\nas_of = "2021-08-01"'
    gpuimage.write("gpuimage.toml", f'python = "3.8"\n{recipe}')
    gpuimage("lock")
    assert versions(gpuimage)["ext"] == "1.0"


def test_an_extension_that_cannot_be_compiled_names_who_has_its_wheels(gpuimage):
    gpuimage.write("site.toml", "")
    said = lock(gpuimage, 'frameworks = ["torch==2.0.1"]\npip = ["torch-scatter==2.1.2"]', status=1)
    assert "no nvcc for CUDA 11.7" in said and "PyG's own index" in said


def test_a_release_that_would_have_to_be_compiled_is_not_locked(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'pip = ["scipy==1.5.4"]'
    assert "gpuimage add scipy==1.9.2" in lock(gpuimage, recipe, status=1)
    assert "has no wheel for this Python" in lock(gpuimage, f"{recipe}\nloose_pins = true")


@pytest.mark.slow
def test_a_source_package_builds_beside_an_old_packaging(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'python = "3.8"\npip = ["packaging==20.4", "docopt==0.6.2"{}]'
    gpuimage.write("gpuimage.toml", recipe.format(""))
    gpuimage("build")
    assert gpuimage("run", "--cpu", "python", "-c", "import docopt; print(1)").stdout == "1\n"
    gpuimage.write("gpuimage.toml", recipe.format(', "setuptools"'))
    gpuimage("lock", "--update")
    assert int(versions(gpuimage, "conda")["setuptools"].partition(".")[0]) < 71


@pytest.mark.slow
def test_old_packages_get_the_tool_and_the_library_that_they_took_for_granted(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'python = "3.6"\npip = ["seqeval==1.2.2", "pyarrow==0.15.1"]')
    gpuimage("build")
    assert "libxcrypt1" in versions(gpuimage, "conda")


def test_gym_with_its_invalid_version_builds(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'pip = ["gym==0.21.0"]')
    gpuimage("build")
    script = "import gym; print(gym.make('CartPole-v1').reset().shape)"
    assert gpuimage("run", "--cpu", "python", "-c", script).stdout == "(4,)\n"


def test_an_unused_package_whose_script_fails_is_left_out(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'pip = ["six", "jsonl==1.6"]\nloose_pins = true'
    gpuimage.write("train.py", "import jsonl")
    gpuimage.write("gpuimage.toml", f'python = "3.11"\n{recipe}')
    said = gpuimage("lock", status=1, traceback=True)
    assert "simplejson" in said.stderr and "pyproject.toml" not in said.stderr
    gpuimage.write("train.py", "import six")
    assert "left out jsonl: its build script fails" in lock(gpuimage, recipe)


def test_a_script_may_set_an_attribute_of_its_builtins(gpuimage, server):
    gpuimage.write("site.toml", "")
    script = (
        "import setuptools\nfrom setuptools.command.build_py import build_py\n"
        "class Build(build_py):\n    def finalize_options(self):\n"
        "        super().finalize_options()\n        __builtins__.__NUMPY_SETUP__ = False\n"
        "setuptools.setup(name='ext', version='1', py_modules=['ext'],"
        " cmdclass={'build_py': Build})"
    )
    assert printed_once_built(gpuimage, server, "builtins", script) == "7\n"


def test_a_script_whose_prebuilt_wheel_is_out_of_reach_builds_its_own(gpuimage, server):
    gpuimage.write("site.toml", "")
    script = """
import setuptools, urllib.error, urllib.request
wheel_url = "http://127.0.0.1:1/ext.whl"
try:
    urllib.request.urlretrieve(wheel_url, "ext.whl")
except urllib.error.HTTPError:
    setuptools.setup(name="ext", version="1", py_modules=["ext"])
"""
    assert printed_once_built(gpuimage, server, "prebuilt", script) == "7\n"


def test_a_private_module_of_a_namespace_is_not_verified(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'pip = ["google-cloud-storage==3.9.0"]')
    gpuimage("build")
    assert "grpcio" not in versions(gpuimage)
