"""conda works from inside an event loop, which is how Jupyter runs a cell."""

import asyncio
import hashlib
import json
import signal
import tarfile
import threading
from pathlib import Path

import pytest

from gpuimage.fetch import conda
from gpuimage.fetch.sources import Sources
from gpuimage.host.errors import Conflict, Error

RECORD = {"name": "tiny", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A channel in a directory, with one package."""
    monkeypatch.setenv("GPUIMAGE_CACHE", str(tmp_path / "cache"))
    for name in ("package/info", "channel/noarch", "channel/linux-64"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "package/hello").write_text("hello")
    (tmp_path / "package/info/files").write_text("hello\n")
    (tmp_path / "package/info/index.json").write_text(json.dumps(RECORD))
    archive = tmp_path / "channel/noarch/tiny-1-0.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for name in ("info", "hello"):
            tar.add(tmp_path / "package" / name, name)
    listed = {archive.name: RECORD | {"sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}}
    for subdir, packages in (("noarch", listed), ("linux-64", {})):
        index = {"info": {"subdir": subdir}, "packages": packages}
        (tmp_path / "channel" / subdir / "repodata.json").write_text(json.dumps(index))
    return conda.Channel(Sources({"conda": (tmp_path / "channel").as_uri()}))


def test_solving_and_installing_inside_an_event_loop(channel, tmp_path):
    async def cell():
        [package] = map(conda.as_package, channel.solve(["tiny"], glibc="2.34"))
        archives = {package: channel.download(package)}
        conda.install(archives, tmp_path / "env", "/opt/env", tmp_path / "scratch")
        with pytest.raises(Conflict):
            channel.solve(["tiny>1"], glibc="2.34")

    asyncio.run(cell())
    assert (tmp_path / "env/hello").read_text() == "hello"


@pytest.mark.usefixtures("channel")
def test_a_mirrors_login_is_asked_for_and_hidden_from_other_users(server, tmp_path):
    for index in tmp_path.glob("channel/*/repodata.json"):
        server.files[f"/{index.parent.name}/repodata.json"] = index.read_bytes()
    server.logins["/"] = "me:swordfish"
    with pytest.raises(Error, match="401") as refusal:
        conda.Channel(Sources({"conda": server.url})).records(["tiny"])
    assert "netrc" in refusal.value.hint
    private = server.url.replace("//", "//me:swordfish@")
    assert conda.Channel(Sources({"conda": private})).records(["tiny"])
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        assert b"swordfish" not in path.read_bytes() or path.parent.stat().st_mode & 0o077 == 0


@pytest.mark.usefixtures("channel")
def test_a_query_that_waited_for_a_failed_one_names_the_cause(server):
    server.logins["/"] = "me:swordfish"
    failure = conda._failure("a coalesced request failed", Sources({"conda": server.url}))
    assert ("401" in failure.message, "netrc" in failure.hint) == (True, True)


@pytest.mark.usefixtures("channel")
def test_the_working_directory_need_not_be_named_in_unicode(tmp_path, monkeypatch):
    (tmp_path / "th\udce8se").mkdir()
    monkeypatch.chdir(tmp_path / "th\udce8se")
    assert conda.Channel(Sources({"conda": (tmp_path / "channel").as_uri()})).records(["tiny"])


def test_an_interrupt_cancels_the_work():
    outcome = []

    async def work():
        try:
            await asyncio.sleep(0.1)  # until the main thread waits for the result
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            outcome.append("cancelled")

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            conda._run(work())
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert outcome == ["cancelled"]


@pytest.mark.parametrize("other", ["0_native223_graalpy", "0_73_pypy", "h1_0_cp313t"])
@pytest.mark.parametrize("own", ["h1_2", "h1_9_cpython", "h1_100_cp313"])
def test_only_cpython_is_python(channel, tmp_path, own, other):
    """The other build is the newer one, and has no requirement that could conflict."""
    python = RECORD | {"name": "python", "subdir": "linux-64"}
    packages = {
        f"python-1-{own}.tar.bz2": python | {"build": own},
        f"python-2-{other}.tar.bz2": python | {"build": other, "version": "2"},
    }
    index = {"info": {"subdir": "linux-64"}, "packages": packages}
    (tmp_path / "channel/linux-64/repodata.json").write_text(json.dumps(index))
    assert [str(each.build) for each in channel.solve(["python"], glibc="2.17")] == [own]
    with pytest.raises(Conflict):
        channel.solve(["python=2"], glibc="2.17")
