"""Run the real command, as a user would, in folders of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

REPO = Path(__file__).parents[2]
GPUIMAGE = str(Path(sys.executable).with_name("gpuimage"))
NO_NETWORK = ("unshare", "--user", "--map-current-user", "--net")
NOT_OURS = ("GPUIMAGE_", "SLURM_", "CUDA_", "APPTAINER", "SINGULARITY", "XDG_", "PYTHONPATH")


def need(condition, why):
    """Skip on a machine that lacks something. In CI, nothing may be lacking."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


@dataclass
class Cli:
    folder: Path
    env: dict
    command: tuple = (GPUIMAGE,)

    @classmethod
    def in_folder(cls, base, cache=None):
        for name in ("project", "user", "home"):
            (base / name).mkdir(parents=True, exist_ok=True)
        env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_OURS)}
        env |= {
            "HOME": str(base / "user"),
            "GPUIMAGE_HOME": str(base / "home"),
            "GPUIMAGE_CACHE": str(cache or base / "cache"),
            "GPUIMAGE_TMPDIR": str(base / "tmp"),
        }
        return cls(base / "project", env)

    @property
    def home(self):
        return Path(self.env["GPUIMAGE_HOME"])

    def __call__(self, *words, status=0, env=None, stdin="", cwd=None, before=()):
        """Run it and check its status (None takes any). `before` is a wrapping command."""
        result = subprocess.run(
            [*map(str, before), *self.command, *map(str, words)],
            env=self.env | (env or {}),
            cwd=cwd or self.folder,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=550,
        )
        assert 'gpuimage/cli/__init__.py", line' not in result.stderr, result.stderr
        assert status in (None, result.returncode), (
            result.returncode,
            result.stdout,
            result.stderr,
        )
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def start(self, *words, **options):
        command = [*self.command, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.env, cwd=self.folder, **pipes | options)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
