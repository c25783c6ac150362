"""Fetch a locked commit with the user's own git, whose settings and keys no container has."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from gpuimage.fetch import logins
from gpuimage.fetch.sources import Sources, timeout
from gpuimage.host import files, process
from gpuimage.host.errors import Error

_HELPER = Path(__file__).with_name("git_credential.py")


@dataclass(frozen=True)
class Commit:
    repository: str
    id: str
    subdirectory: str
    """Where the package is in the repository: empty, or a path that ends in a slash."""

    @classmethod
    def at(cls, url: str) -> "Commit":
        """Parse a lock's `git+REPOSITORY@COMMIT#subdirectory=PATH`."""
        address, _, subdirectory = url.removeprefix("git+").partition("#subdirectory=")
        repository, _, commit = address.rpartition("@")
        if not re.fullmatch(r"[0-9a-f]{40,64}", commit):  # git could take it for an option
            raise Error("the lock has a git package with no commit", "run: gpuimage lock --update")
        return cls(repository, commit, subdirectory and unquote(subdirectory).strip("/") + "/")


@dataclass(frozen=True)
class Git:
    directory: Path
    env: dict[str, str]

    def __call__(self, *arguments: str) -> str:
        return process.run(["git", *arguments], "git", env=self.env, cwd=self.directory)


def variables(sources: Sources, netrc: Path) -> dict[str, str]:
    """Return the variables that give git the logins of this netrc, and the site's CA."""
    helper = shlex.join([sys.executable, "-I", str(_HELPER), str(netrc)])
    setting = f"credential.helper=!{helper}".replace("'", r"'\''")
    # This is how `git -c` reaches git's children. GIT_CONFIG_COUNT would require git 2.31.
    settings = f"{os.environ.get('GIT_CONFIG_PARAMETERS', '')} '{setting}'".strip()
    found = {"GIT_CONFIG_PARAMETERS": settings, "GIT_TERMINAL_PROMPT": "0"}
    found |= {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(timeout())}
    return found | ({"GIT_SSL_CAINFO": str(sources.ca_bundle)} if sources.has_site_ca else {})


@contextmanager
def new_repository(commit: Commit, directory: Path, sources: Sources) -> Iterator[Git]:
    """Yield git in an empty repository, whose `origin` has the commit."""
    directory.mkdir(parents=True, exist_ok=True)
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    env["GIT_LFS_SKIP_SMUDGE"] = "1"  # as uv does, when it locks
    with files.work_dir(files.private_tmp()) as private:
        netrc = logins.write_netrc(private, sources.mirrors)
        git = Git(directory, env | variables(sources, netrc))
        git("init")
        git("remote", "add", "--", "origin", commit.repository)
        yield git


def check_out(commit: Commit, directory: Path, sources: Sources) -> Path:
    """Check a commit out with its submodules, and return the package's directory."""
    unconverted = ("-c", "core.autocrlf=false")
    with new_repository(commit, directory, sources) as git:
        git("fetch", "--tags", "origin")  # a build may take its version from the history
        try:
            git("cat-file", "-e", commit.id)
        except process.ProgramFailed:  # it is on no branch, like a pull request's
            git("fetch", "origin", commit.id)
        git(*unconverted, "checkout", "--detach", commit.id)
        git(*unconverted, "submodule", "update", "--init", "--recursive")
    return directory / commit.subdirectory
