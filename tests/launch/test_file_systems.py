"""On a cluster, the store, the project and scratch are each on a file system of their own."""

import shlex
import shutil

import pytest

from support.cli import GPUIMAGE, need
from support.driver import V100
from support.images import hollow

pytestmark = pytest.mark.real

STEPS = """
for each in "$GPUIMAGE_HOME" "$GPUIMAGE_TMPDIR" "$HOME" "$HOME/bundle"; do
    mkdir -p "$each" && mount -t tmpfs tmpfs "$each"
done
mount --bind "$PWD" "$PWD" && cd "$PWD"
gpuimage() { %s "$@"; }
gpuimage build >&2
gpuimage run python -c 'print("image")'
gpuimage install six >&2
gpuimage run python -c 'import six; print("overlay")'
gpuimage build -o copy.sif >&2
gpuimage run --image copy.sif python -c 'import six; print("copy")'
gpuimage bundle project -o "$HOME/bundle" >&2
GPUIMAGE_HOME=$HOME/none "$HOME/bundle/gpuimage" run python -c 'import six; print("bundle")'
"""


def test_an_image_is_built_changed_and_run_across_mounts(gpuimage, driver):
    gpuimage.write("gpuimage.toml", 'python = "3.11"\n')
    gpuimage.command = ("unshare", "--map-root-user", "--mount", "sh", "-ec")
    ran = gpuimage(STEPS % shlex.quote(GPUIMAGE), env=driver(V100))
    assert ran.stdout.split() == ["image", "overlay", "copy", "bundle"]


def test_a_store_that_is_mounted_noexec_is_named_as_the_cause(gpuimage):
    need(not shutil.which("apptainer"), "this machine has an Apptainer of its own")
    hollow(gpuimage, "tf")
    script = 'mount --bind -o noexec "$GPUIMAGE_HOME" "$GPUIMAGE_HOME" && exec "$@"'
    noexec = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh")
    assert "noexec" in gpuimage("run", "--cpu", "true", before=noexec, status=125).stderr
    assert "noexec" in gpuimage("build", "--python=3.11", before=noexec, status=1).stderr
    assert "noexec" in gpuimage("doctor", before=noexec, status=1).stdout
