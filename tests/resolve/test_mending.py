"""Pins that conflict or cannot be had, and how a lock mends them."""

import pytest

from support.locking import LINUX, lock, versions

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("loopback_mirrors")]


@pytest.mark.parametrize(("wanted", "nearest"), [(">=1.2", "1.2"), (">=1,!=1.1,!=1.2,<2", "1.3")])
def test_a_pin_moves_to_the_nearest_release_only_if_allowed(gpuimage, server, wanted, nearest):
    for version in ("1.0", "1.1", "1.2", "1.3", "2.0"):
        server.publish("base", version, at="/pypi")
    server.publish("top", "1", requires=[f"base{wanted}"], at="/pypi")
    recipe = 'pip = ["top==1", "base==1.1"]'
    assert f"gpuimage add base=={nearest}" in lock(gpuimage, recipe, status=1)
    said = lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert f"warning: locked base {nearest} in place of 1.1, as top" in said
    assert versions(gpuimage) == {"base": nearest, "top": "1"}


@pytest.mark.parametrize("pin", ["~=1.1.0", "==1.1.*"])
def test_a_pinned_series_moves_like_a_pin(gpuimage, server, pin):
    for version in ("1.1.0", "1.1.5", "1.2", "1.3"):
        server.publish("base", version, at="/pypi")
    server.publish("top", "1", requires=["base>=1.2"], at="/pypi")
    lock(gpuimage, f'pip = ["top==1", "base{pin}"]\nloose_pins = true')
    assert versions(gpuimage) == {"base": "1.2", "top": "1"}


def test_of_two_pins_that_disagree_about_a_third_one_moves_in_its_major(gpuimage, server):
    for version in ("1", "2"):
        server.publish("base", version, at="/pypi")
    for version, base in (("1.0", "1"), ("1.1", "2"), ("2.0", "1")):
        server.publish("left", version, requires=[f"base=={base}"], at="/pypi")
    for version in ("1.0", "1.1"):
        server.publish("right", version, requires=["base==1"], at="/pypi")
    recipe = 'pip = ["left==1.1", "right==1.0"]'
    assert "gpuimage add left==1.0\n" in lock(gpuimage, recipe, status=1)
    assert "left 1.0 in place of 1.1" in lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert versions(gpuimage) == {"base": "1", "left": "1.0", "right": "1.0"}


def test_a_release_with_invalid_metadata_gives_way(gpuimage, server):
    server.publish("base", "1.0", requires=["pytz (>=2011k)"], at="/pypi")
    server.publish("base", "1.1", at="/pypi")
    assert "invalid metadata" in lock(gpuimage, 'pip = ["base==1.0"]\nloose_pins = true')
    assert versions(gpuimage) == {"base": "1.1"}


def test_a_missing_release_is_replaced_only_within_its_series(gpuimage, server):
    server.publish("near", "1.0.2", at="/pypi")
    server.publish("far", "2.0", at="/pypi")
    said = lock(gpuimage, 'pip = ["near==1.0.1", "far==1.0"]\nloose_pins = true', status=1)
    assert "no version of far==1.0" in said
    assert "near 1.0.2 in place" in lock(gpuimage, 'pip = ["near==1.0.1"]\nloose_pins = true')


def test_a_pin_that_conda_forge_lacks_is_taken_from_pypi(gpuimage, server):
    server.publish("six", "1.16.77", at="/pypi")
    assert "six 1.16.78" in lock(gpuimage, 'conda = ["six=1.16.78"]', status=1)
    assert "warning: taken from PyPI" in lock(gpuimage, 'conda = ["six=1.16.77"]')
    assert versions(gpuimage) == {"six": "1.16.77"}
    assert "warning: taken from PyPI" in lock(gpuimage, 'conda = ["six~=1.16.70"]')


def test_a_mirror_that_forbids_an_unknown_name_does_not_hide_condas_conflict(gpuimage, server):
    server.files["/pypi/six/"] = 403
    said = lock(gpuimage, 'conda = ["six=1.16.78"]', status=1)
    assert "six 1.16.78" in said and "403" not in said


@pytest.mark.parametrize("relation", ["==", "~="])
def test_a_pinned_setuptools_replaces_condas_while_it_is_pinned(gpuimage, server, relation):
    server.publish("setuptools", "67.0.77", at="/pypi")
    lock(gpuimage, f'pip = ["setuptools{relation}67.0.77"]')
    assert versions(gpuimage) == {"setuptools": "67.0.77"}
    assert "setuptools" not in versions(gpuimage, "conda")
    lock(gpuimage, "")
    assert "setuptools" in versions(gpuimage, "conda")


def test_a_yanked_release_is_taken_only_if_allowed_and_nothing_else_will_do(gpuimage, server):
    for version in ("1", "2"):
        server.publish("base", version, at="/pypi")
    server.files["/pypi/base/"] = server.files["/pypi/base/"].replace(
        b">base-2", b' data-yanked="">base-2'
    )
    recipe = 'pip = ["base>=2"]'
    assert "all the same: gpuimage add base==2" in lock(gpuimage, recipe, status=1)
    assert "its makers yanked it" in lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert versions(gpuimage) == {"base": "2"}


def test_a_first_lock_of_mpi4py_has_an_mpi_and_keeps_it(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'pip = ["mpi4py"]')
    first = versions(gpuimage, "conda")
    assert {"mpi4py", "openmpi"} <= first.keys() and not versions(gpuimage)
    lock(gpuimage, 'pip = ["mpi4py", "six"]')
    assert versions(gpuimage, "conda") == first


def test_a_pin_that_conda_overrules_stays_in_its_major_version(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'pip = ["mpi4py==3.0.2"]\npython = "3.9"\nloose_pins = true')
    gpuimage("lock")
    assert versions(gpuimage, "conda")["mpi4py"].startswith("3.")


def test_a_package_that_conda_forge_lacks_is_not_blamed_on_a_pin(gpuimage):
    assert "conda-forge has no no-such-one" in lock(gpuimage, 'conda = ["no-such-one"]', status=1)


def test_a_pin_that_conda_overrules_is_named(gpuimage, server):
    server.publish("mpi4py", "0.9", at="/pypi")
    assert "conda-forge supplies mpi4py" in lock(gpuimage, 'pip = ["mpi4py==0.9"]', status=1)


def test_a_pin_that_conda_overrules_moves_within_its_major_version(gpuimage, server):
    for version in ("0.9", "1.0.77"):
        server.publish("six", version, at="/pypi")
    server.publish("six", "1.17.0", at="/pypi")
    recipe = 'conda = ["python-dateutil"]\nloose_pins = true\npip = ["six=={}"]'
    server.publish("python-dateutil", "2.9.0.post0", at="/pypi")
    assert "conda-forge supplies six" in lock(gpuimage, recipe.format("0.9"), status=1)
    assert "in place of 1.0.77, as conda-forge" in lock(gpuimage, recipe.format("1.0.77"))


def test_a_conda_pin_with_no_build_is_widened_only_if_allowed(gpuimage):
    assert "jq 1.7.77" in lock(gpuimage, 'conda = ["jq=1.7.77"]', status=1)
    assert "took jq=1.7 in place" in lock(gpuimage, 'conda = ["jq=1.7.77"]\nloose_pins = true')
    assert versions(gpuimage, "conda")["jq"].startswith("1.7")


@pytest.mark.parametrize("missing", ["leftover", "far==1.0"])
def test_a_missing_package_is_left_out_only_if_the_code_does_not_name_it(gpuimage, server, missing):
    server.publish("base", "1.0", at="/pypi")
    server.publish("far", "2.0", at="/pypi")
    name, recipe = missing.partition("=")[0], f'pip = ["base", "{missing}"]'
    gpuimage.write("train.py", f"import base, {name}")
    assert name in lock(gpuimage, f"{recipe}\nloose_pins = true", status=1)
    gpuimage.write("train.py", "import base")
    assert name in lock(gpuimage, recipe, status=1)
    assert f"warning: left out {name}" in lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert versions(gpuimage) == {"base": "1.0"}


def test_a_pinned_package_of_another_channel_is_named(gpuimage):
    gpuimage.write("site.toml", "")
    said = lock(gpuimage, 'frameworks = ["tensorflow"]\nconda = ["no-such-one=1.7.3"]', status=1)
    assert "conda-forge has no no-such-one, and is the only channel" in said


def test_an_unknown_package_that_the_code_does_not_name_can_be_removed(gpuimage):
    gpuimage.write("train.py", "import os")
    assert "gpuimage remove made-up" in lock(gpuimage, 'pip = ["made-up"]', status=1)
    gpuimage.write("train.py", "import made_up")
    assert "gpuimage remove" not in lock(gpuimage, 'pip = ["made-up"]', status=1)


def test_a_release_that_cannot_be_installed_does_not_hide_the_one_before(gpuimage, server):
    for version, requires in (("0.6.1", []), ("0.6.2", ["plugin==2"])):
        server.publish("jax", version, requires=requires, at="/pypi")
        server.publish("jaxlib", version, tag=LINUX, at="/pypi")
    server.publish("plugin", "1", at="/pypi")
    server.publish("absl-py", "2.0", at="/pypi")
    lock(gpuimage, 'frameworks = ["jax"]')
    assert versions(gpuimage)["jax"] == "0.6.1"


def test_a_linked_wheel_decides_the_python(gpuimage, server):
    server.publish("ext", "1.0", tag="cp310-cp310-linux_x86_64")
    link = f"{server.url}/files/ext-1.0-cp310-cp310-linux_x86_64.whl"
    gpuimage.write("gpuimage.toml", f'pip = ["ext @ {link}"]')
    assert gpuimage.json("lock")["python"] == "3.10"


def test_a_package_that_was_just_added_is_not_left_out(gpuimage, server):
    server.publish("base", "1.0", at="/pypi")
    gpuimage.write("train.py", "import base")
    lock(gpuimage, 'loose_pins = true\npip = ["base"]')
    assert "no package named 'tpyo'" in lock(
        gpuimage, 'loose_pins = true\npip = ["base", "tpyo"]', 1
    )
    said = lock(gpuimage, 'loose_pins = true\npip = ["base"]\nconda = ["tpyo"]', status=1)
    assert "conda-forge has no tpyo" in said


def test_what_conda_forge_lacks_comes_from_pypi_or_is_left_out(gpuimage, server):
    server.publish("made-up", "1.0", at="/pypi")
    recipe = 'conda = ["made-up", "no-such-one", "tarfile"]'
    gpuimage.write("train.py", "import made_up, tarfile")
    assert "conda-forge has no" in lock(gpuimage, recipe, status=1)
    said = lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert "took made-up from PyPI" in said and "left out no-such-one" in said
    assert versions(gpuimage) == {"made-up": "1.0"}
    gpuimage.write("run.sh", "no-such-one --fast")
    (gpuimage.directory / "gpuimage.lock").unlink()
    assert "has no no-such-one" in lock(gpuimage, f"{recipe}\nloose_pins = true", status=1)


def test_a_version_that_conda_holds_is_named_and_then_taken_from_pypi(gpuimage, server):
    server.publish("six", "0.9", at="/pypi")
    server.publish("python-dateutil", "2.9.0.post0", at="/pypi")
    server.publish("addon", "1", requires=["six<1"], at="/pypi")
    recipe = 'conda = ["python-dateutil"]\npip = ["addon"]'
    assert "conda-forge supplies six==" in lock(gpuimage, recipe, status=1)
    assert "taken from PyPI" in lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert versions(gpuimage) == {"addon": "1", "python-dateutil": "2.9.0.post0", "six": "0.9"}


def test_all_leftovers_go_after_one_failure(gpuimage, server):
    server.publish("base", "1.0", at="/pypi")
    gpuimage.write("train.py", "import base")
    leftovers = [f"leftover{number}==1.0" for number in range(40)]  # more than there are rounds
    said = lock(gpuimage, f"loose_pins = true\npip = {['base', *leftovers]}")
    assert said.count("warning: left out") == 40 and versions(gpuimage) == {"base": "1.0"}
