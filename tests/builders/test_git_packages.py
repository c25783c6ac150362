"""A git package builds wherever it locks: both use the user's git, with its settings and logins."""

import subprocess

import pytest

pytestmark = pytest.mark.real

SETUP = """
import pathlib, setuptools, subprocess
tag = subprocess.check_output(["git", "describe", "--always", "--tags"], text=True).strip()
word = pathlib.Path("../vendor/word.txt")
pathlib.Path("lab.py").write_text(f"print({tag!r}, {word.read_bytes() if word.exists() else None})")
setuptools.setup(name="lab", version="1.0", py_modules=["lab"])
"""
REMOTE = "ssh://alice@127.0.0.1:1/"
GIT = "git -c user.name=test -c user.email=test -c protocol.file.allow=always"


def shell(directory, script):
    command = ["sh", "-ec", script.replace("git ", f"{GIT} ")]
    return subprocess.check_output(command, cwd=directory, text=True).strip()


@pytest.fixture
def lab(equipped):
    """A repository whose package is in a subdirectory, with one tagged commit."""
    equipped.write("../remote/lab/python/setup.py", SETUP)
    shell(path := equipped.directory.parent / "remote/lab", "git init -q; git add .")
    shell(path, "git commit -qm first; git tag v7")
    return path


def rewrite_addresses(gpuimage, lab):
    settings = f'[url "{lab.parent.as_uri()}/"]\ninsteadOf = {REMOTE}\n'
    gpuimage.write("../gitconfig", f'{settings}[protocol "file"]\nallow = always\n')
    gpuimage.env["GIT_CONFIG_GLOBAL"] = str(gpuimage.directory.parent / "gitconfig")


def imported(gpuimage):
    return gpuimage("run", "--cpu", "python", "-c", "import lab").stdout


def test_the_locked_commit_is_built_with_its_tags_and_submodules(equipped, project, lab):
    equipped.write("../remote/vendor/word.txt", "vendored\n")
    shell(lab.with_name("vendor"), "git init -q; git add .; git commit -qm first")
    shell(lab, "git submodule -q add ../vendor; git commit -qm second; git tag v8")
    shell(lab, f"git config -f .gitmodules submodule.vendor.url {REMOTE}vendor")
    shell(lab, "git commit -qam third; git tag v9")
    rewrite_addresses(equipped, lab)
    shell(lab, f"git config -f {equipped.env['GIT_CONFIG_GLOBAL']} core.autocrlf true")
    project(f'pip = ["lab @ git+{REMOTE}lab#subdirectory=python"]')
    equipped("lock")
    assert f"git+{REMOTE}lab@" in (equipped.directory / "gpuimage.lock").read_text()
    shell(lab, "git commit -q --allow-empty -m later; git tag v10")
    equipped("build")
    assert imported(equipped) == "v9 b'vendored\\n'\n"


def test_a_commit_on_no_branch_is_built_and_a_lost_repository_is_named(equipped, project, lab):
    shell(lab, "git checkout -q --detach; git commit -q --allow-empty -m proposed")
    commit = shell(lab, "git update-ref refs/pull/1/head HEAD; git rev-parse --short HEAD")
    shell(lab, "git checkout -q -")
    project(f'pip = ["lab @ git+{lab.as_uri()}@refs/pull/1/head#subdirectory=python"]')
    equipped("lock")
    moved = lab.rename(lab.with_name("moved"))
    assert f"cannot fetch lab from {lab.as_uri()}" in equipped("build", status=1).stderr
    moved.rename(lab)
    equipped("build")
    assert imported(equipped) == f"v7-1-g{commit} None\n"


@pytest.mark.parametrize("source", ["NETRC", "PIP_EXTRA_INDEX_URL"])
def test_git_gets_the_logins_that_an_index_gets(equipped, project, lab, server, source):
    shell(lab, "git update-server-info")
    for file in filter(lambda path: path.is_file(), (lab / ".git").rglob("*")):
        server.files[f"/lab/{file.relative_to(lab / '.git')}"] = file.read_bytes()
    server.files["/lab/info/refs?service=git-upload-pack"] = server.files["/lab/info/refs"]
    server.logins["/lab"] = "me:swordfish"
    project(f'pip = ["lab @ git+{server.url}/lab#subdirectory=python"]')
    assert "a git repository" in equipped("lock", status=1).stderr
    equipped.write("../it's a netrc", "machine 127.0.0.1 login me password swordfish")
    equipped.env[source] = {
        "NETRC": str(equipped.directory.parent / "it's a netrc"),
        "PIP_EXTRA_INDEX_URL": server.url.replace("://", "://me:swordfish@"),
    }[source]
    assert "swordfish" not in equipped("build").stderr
    assert imported(equipped) == "v7 None\n"


def test_a_lock_that_names_no_commit_is_refused(equipped, project, lab):
    project(f'pip = ["lab @ git+{lab.as_uri()}#subdirectory=python"]')
    equipped("lock")
    lock = equipped.directory / "gpuimage.lock"
    lock.write_text(lock.read_text().replace(shell(lab, "git rev-parse HEAD"), "--all"))
    assert "a git package with no commit" in equipped("build", status=1).stderr
