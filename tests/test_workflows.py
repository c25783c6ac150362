"""The GitHub workflows."""

import subprocess

import pytest

from support.cli import REPO


@pytest.mark.real
def test_actionlint_finds_nothing(conda_programs):
    programs = conda_programs("actionlint", "shellcheck")
    command = [programs / "actionlint", "-shellcheck", programs / "shellcheck"]
    command += (REPO / ".github/workflows").glob("*.yml")
    result = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
