"""The GitHub workflows."""

import subprocess

import pytest

from gpuimage.runtime import fetch
from gpuimage.sources import Sources
from gpuimage.spec.site import Site
from support.cli import REPO


@pytest.mark.real
def test_actionlint_finds_nothing(gpuimage, cache, monkeypatch):
    monkeypatch.setenv("GPUIMAGE_CACHE", str(cache))
    tools = gpuimage.home / "linters"
    fetch.install(("actionlint", "shellcheck"), tools, Sources.of(Site()), glibc="2.28")
    command = [tools / "bin/actionlint", "-shellcheck", tools / "bin/shellcheck"]
    command += (REPO / ".github/workflows").glob("*.yml")
    result = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
