"""The stock `apptainer build` and `docker build` take the rendered files, with no gpuimage."""

import json
import os
import re
import subprocess

import pytest

from gpuimage.fetch.sources import Sources
from gpuimage.host import files
from gpuimage.render.definitions import DEFAULT_BASE
from gpuimage.spec.site import Site
from support import engines
from support.cli import REPO
from support.registry import registry

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def directory(shared):
    yield shared / "stock"
    files.remove_tree(shared / "stock")


@pytest.fixture(scope="module")
def base(directory, conda_programs):
    """Like the default base, it has micromamba. It trusts the CAs that this machine trusts."""
    origin = Sources.of(Site())
    with registry(directory / "registry") as server:
        (directory / "pip.conf").write_text("[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n")
        extras = {
            "/usr/bin/micromamba": conda_programs("micromamba") / "micromamba",
            "/etc/ssl/certs/ca-certificates.crt": origin.ca_bundle,
            "/etc/pip.conf": directory / "pip.conf",
        }
        yield engines.serve_base(server, "base", extras)


@pytest.fixture(scope="module")
def docker(directory):
    with engines.docker(directory / "docker") as engine:
        yield engine


def apptainer_build(definition, base, tools, cli):
    text = re.sub(f"(?m)^From: {DEFAULT_BASE}$", f"From: {base}", definition)
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "HOME": cli.env["HOME"]}
    command = ["unshare", "--map-root-user", "apptainer", "build", "--disable-cache"]
    command += ["--mksquashfs-args", "-Xcompression-level 1", "stock.sif", cli.write("a.def", text)]
    result = subprocess.run(command, env=env, cwd=cli.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return cli.directory / "stock.sif"


def docker_build(dockerfile, base, docker):
    flags = ["--network", "host", "--build-arg", f"BASE={base}", "--tag", "stock"]
    docker("build", *flags, "-", stdin=dockerfile)
    return "docker-daemon:stock"


def inventory(cli, image):
    run = cli("run", "--cpu", "--image", image, "python", "-c", engines.INVENTORY)
    return json.loads(run.stdout)


def test_apptainer_builds_what_the_direct_builder_does(equipped, builder, tools, base):
    image = apptainer_build(builder("render", "small.toml").stdout, base, tools, equipped)
    assert inventory(equipped, image) == inventory(equipped, "small")


@pytest.mark.slow
def test_apptainer_builds_a_package_with_an_invalid_version(equipped, tools, base):
    equipped.write("gpuimage.toml", 'python = "3.10"\npip = ["gym==0.21.0"]')
    equipped("lock")
    image = apptainer_build(equipped("render").stdout, base, tools, equipped)
    script = "import gym; print(gym.__version__)"
    assert equipped("run", "--cpu", "--image", image, "python", "-c", script).stdout == "0.21.0\n"


@pytest.mark.slow
def test_docker_builds_what_the_direct_builder_does(equipped, builder, docker, base):
    docker_build(builder("render", "small.toml", "--format", "docker").stdout, base, docker)
    run = docker("run", "--rm", "--network", "none", "stock", "python", "-c", engines.INVENTORY)
    assert json.loads(run.stdout) == inventory(equipped, "small")


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("suffix", ["def", "Dockerfile"])
def test_the_shipped_files_for_tensorflow(equipped, tools, docker, base, tf_image, suffix):
    equipped.env |= docker.env
    text = (REPO / "defs" / f"tf-cuda10.1.{suffix}").read_text()
    if suffix == "def":
        image = apptainer_build(text, base, tools, equipped)
        verdicts = equipped.json("check", image, "--gpu", "v100", "--gpu", "a40", status=1)
        assert [each["verdict"] for each in verdicts["gpus"]] == ["runs", "fails"]
    else:
        image = docker_build(text, base, docker)
    assert inventory(equipped, image) == inventory(equipped, tf_image)
    ours, stock = (equipped.json("selftest", "--cpu", "--image", it) for it in (tf_image, image))
    assert stock["ok"] and stock == ours
