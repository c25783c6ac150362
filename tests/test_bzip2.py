"""The quick way through conda's old archives, with a real one."""

import pytest

from gpuimage import conda
from gpuimage.build import bzip2
from gpuimage.image import parts
from gpuimage.paths import PREFIX
from gpuimage.sources import Sources
from gpuimage.spec.site import Site
from support.images import shipped_lock

pytestmark = pytest.mark.real

(OLD,) = (package for package in shipped_lock("julia-flux").conda if package.name == "p7zip")


@pytest.fixture
def channel(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUIMAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(bzip2, "_WORTH_IT", 0)
    return conda.Channel(Sources.of(Site()))


def packed(archive, folder):
    conda.install({OLD: archive}, folder / "root", PREFIX, folder / "unpacked")
    return parts.pack(folder / "root", folder / "part", "gzip").path.read_bytes()


def test_both_ways_give_the_same_part(channel, tmp_path):
    archive = channel.download(OLD)
    quick = bzip2.quick_to_unpack(archive, channel, tmp_path / "a b,c:d")
    assert quick.suffix == ".conda"
    assert packed(quick, tmp_path / "quick") == packed(archive, tmp_path / "plain")


def test_without_lbzip2_the_archive_is_used_as_it_is(channel, tmp_path):
    archive = channel.download(OLD)
    empty_mirror = Sources(mirrors={"conda": (tmp_path / "mirror").as_uri()})
    for origin in (empty_mirror, Sources(offline=True)):
        assert bzip2.quick_to_unpack(archive, conda.Channel(origin), tmp_path / "work") == archive
