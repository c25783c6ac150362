"""Installed outside the checkout, and used by someone who is not root."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import uv

from support.cli import REPO, Cli, need

pytestmark = pytest.mark.real
NOBODY = 65534


def install(folder, source):
    def run(*words):
        options = ["--quiet", "--cache-dir", folder.parent / "uv", "--system-certs"]
        subprocess.run([uv.find_uv_bin(), *words, *options], check=True)

    need(Path("/usr/bin/python3").exists(), "there is no Python that every user can run")
    if source == "wheel":
        run("build", "--wheel", "--out-dir", folder.parent, REPO)
        (source,) = folder.parent.glob("gpuimage-*.whl")
    run("venv", "--python", "/usr/bin/python3", folder)
    run("pip", "install", "--python", folder, source)
    return str(folder / "bin" / "gpuimage")


@pytest.fixture(scope="module")
def from_wheel(shared):
    return install(shared / "from-wheel", "wheel")


@pytest.fixture
def ordinary(gpuimage, from_wheel):
    """A user with empty caches."""
    need(os.getuid() == 0 and shutil.which("setpriv"), "becoming another user needs root")
    user = Cli.in_folder(gpuimage.folder / "someone")
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", user.folder.parent], check=True)
    user.env["PATH"] = os.defpath
    user.command = (
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        from_wheel,
    )
    return user


def test_an_ordinary_user_builds_and_runs_from_nothing(ordinary, builder, small_image):
    for name in ("small.toml", "small.lock"):
        ordinary.write(name, (builder.folder / name).read_text())
    assert ordinary.json("build", "small.toml")["sha256"] == small_image.stem
    ordinary.write("job.py", "import os, six; print(os.getuid())")
    ran = ordinary("run", "--cpu", "job.py")
    assert ran.stdout == f"{NOBODY}\n"
    has_fuse = os.path.exists("/dev/fuse") and os.stat("/dev/fuse").st_mode & 0o002
    assert ("cannot be mounted here" in ran.stderr) != bool(has_fuse)
    assert len(ordinary.json("recipes")["recipes"]) == len(list(REPO.glob("recipes/*.toml")))


def test_an_admins_store_serves_another_user_who_cannot_change_it(ordinary, builder, small_image):
    site = ordinary.write("site.toml", f'stores = ["{builder.home}"]\nmount = "unpack"')
    ordinary.env["GPUIMAGE_SITE"] = str(site)
    first, second = (ordinary("run", "--image", "small", "--cpu", "id", "-u") for _ in range(2))
    assert first.stdout == second.stdout == f"{NOBODY}\n"
    assert ("unpacked" in first.stderr, second.stderr) == (True, "")
    assert "not in your store" in ordinary("rm", "small", status=1).stderr
    assert ordinary.json("prune")["items"][0]["what"] == "unpacked images"
    assert small_image.exists()


def test_installed_from_a_git_url_it_builds_a_shipped_recipe(equipped, shared, tf_image):
    need((REPO / ".git").exists(), "this is not a git checkout")
    equipped.command = (install(shared / "from-git", f"git+{REPO.as_uri()}"),)
    assert equipped.json("build", "tf-cuda10.1")["frameworks"] == {"tensorflow": "2.3.4"}
