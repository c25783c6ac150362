"""A full disk or quota is named with its folder, the need and the setting."""

import errno
import os
import shutil

import pytest

from gpuimage import cli, room
from gpuimage.image import parts
from gpuimage.image.assemble import assemble
from support.cli import Cli
from support.images import hollow


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The cache lies inside the home, and the disk has room."""
    monkeypatch.setattr(room, "_estimates", {})
    found = {"HOME": tmp_path / "home", "CACHE": tmp_path / "home/cache", "TMPDIR": tmp_path / "t"}
    for name, folder in found.items():
        monkeypatch.setenv(f"GPUIMAGE_{name}", str(folder))
        folder.mkdir()
    return found


@pytest.mark.parametrize("setting", ["HOME", "CACHE"])
def test_a_write_that_fails_on_the_way_names_its_own_folder(folders, tmp_path, setting):
    (tmp_path / "tree").mkdir()
    part = parts.pack(tmp_path / "tree", tmp_path / "part", "gzip")
    room.require({folders[setting]: 7e6})
    (full := folders[setting] / "file").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space") as caught:
        if setting == "HOME":
            assemble([part], full, "gzip")
        else:
            parts.pack(tmp_path / "tree", full, "gzip")
    failure = cli._from_system(caught.value)
    assert f"no room is left in {folders[setting]}:" in failure.message
    assert "needs about 7 MB" in failure.message
    assert f"GPUIMAGE_{setting}" in failure.hint


def test_a_copy_over_quota_names_its_destination(folders):
    source, words = str(folders["HOME"] / "image.sif"), os.strerror(errno.EDQUOT)
    failure = cli._from_system(OSError(errno.EDQUOT, words, source, None, "/project/out.sif"))
    assert failure.message == "no room is left for /project/out.sif"


def test_a_limit_on_the_size_of_files_is_named(tmp_path):
    gpuimage = Cli.in_folder(tmp_path)
    shutil.copy(hollow(gpuimage, "tf").path, gpuimage.folder / "copy.sif")
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh"]
    said = gpuimage("pull", "copy.sif", before=limited, status=1).stderr
    assert str(gpuimage.home) in said and "ulimit -f" in said
