"""Where things are kept."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent

PREFIX = "/opt/env"
"""Inside an image: the one environment that holds every conda package and wheel."""

CACHE = "/opt/cache"
"""Inside an image: the models and files that travel with it."""

JULIA = "/opt/julia"
"""Inside an image: Julia's `depot` and `project`."""

SOURCES = "/src"
"""Inside an image: where editable projects are bound."""

METADATA = "/.gpuimage"
"""Inside an image: its recipe, lock and manifest."""

SCRIPTS = f"{METADATA}/inside"
"""Inside an image: the code of `inside/`."""

VERIFY = (f"{PREFIX}/bin/python", "-B", f"{SCRIPTS}/verify.py", f"{METADATA}/verify.json")
"""Inside an image: the command that verifies it."""

RUNTIME = "/.singularity.d"
"""Inside an image: the scripts and the description that Apptainer reads."""

DRIVER = f"{RUNTIME}/libs"
"""Inside an image: where `--nv` puts the driver's libraries."""


def user_home() -> Path | None:
    """The user's home folder. HTCondor jobs have no HOME, and may have no passwd entry."""
    home = os.environ.get("HOME") or os.path.expanduser(f"~{_user_name()}")
    return Path(home) if os.path.isabs(home) else None


def home() -> Path:
    """Images, sites and fetched tools. GPU nodes must be able to read it."""
    return _folder("GPUIMAGE_HOME", "XDG_DATA_HOME", ".local/share")


def cache() -> Path:
    """What makes the next build fast. It can be deleted at any time."""
    return _folder("GPUIMAGE_CACHE", "XDG_CACHE_HOME", ".cache")


def tmp() -> Path:
    """Staging for builds, and unpacked images. It should be local to the node."""
    chosen = os.environ.get("GPUIMAGE_TMPDIR", "")
    if not chosen and not os.path.isdir(chosen := os.environ.get("TMPDIR", "")):
        chosen = "/tmp"  # schedulers pass on a TMPDIR that exists on the login node alone
    return Path(chosen).expanduser().absolute() / f"gpuimage-{os.getuid()}"


def _folder(own: str, xdg: str, default: str) -> Path:
    if chosen := os.environ.get(own):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get(xdg) or (user_home() or tmp()) / default).absolute() / "gpuimage"


def _user_name() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "?"
