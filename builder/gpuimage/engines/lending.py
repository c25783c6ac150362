"""What a build from a definition borrows, and does not keep: micromamba, mirrors and a CA.

They are mounted at LENT while a step runs, so no layer, history or `ps` shows a password.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

from gpuimage import files, limits, paths, progress
from gpuimage.render.definitions import LENT
from gpuimage.runtime import fetch
from gpuimage.sources import CA_VARIABLES, Sources, proxies, timeout


def prepare(folder: Path, origin: Sources, pytorch_index: str | None) -> None:
    """Fill a new folder with `bin/micromamba`, `ca` and `settings`."""
    folder.mkdir(mode=0o700)
    (folder / "bin").mkdir()
    shutil.copy(micromamba(origin), folder / "bin")
    (folder / "ca").write_bytes(Path(origin.ca_bundle).read_bytes() if origin.ca_bundle else b"")
    files.write_text(folder / "settings", _settings(origin, pytorch_index))


def micromamba(origin: Sources) -> Path:
    """conda-forge's, which needs nothing but the oldest glibc that conda-forge supports."""
    folder = paths.cache() / "micromamba"
    program = folder / "bin" / "micromamba"
    with files.locked(paths.cache() / ".micromamba.lock"):
        if not program.exists():
            files.remove_tree(folder)
            with progress.step("fetching micromamba"):
                fetch.install(("micromamba >=2,<3",), folder, origin, glibc="2.17")
    return program


def _settings(origin: Sources, pytorch_index: str | None) -> str:
    exported = proxies() | origin.uv_variables(pytorch_index)
    exported |= {"PIP_TIMEOUT": str(timeout()), "MAX_JOBS": str(limits.workers())}
    if origin.ca_bundle:
        exported |= dict.fromkeys(CA_VARIABLES, f"{LENT}/ca")
    if index := origin.mirrors.get("pypi"):
        exported["PIP_INDEX_URL"] = index
    if plain := re.match(r"http://(?:[^/]*@)?([^/]+)", index or ""):
        exported["PIP_TRUSTED_HOST"] = plain[1]  # pip ignores an index without TLS otherwise
    conda = origin.mirrors.get("conda", "")
    place = re.sub(r"^\w+://([^/]*@)?", "", conda)
    own = {
        "lent": LENT,
        "conda_mirror": conda and json.dumps(conda),
        "conda_host": place.partition("/")[0],
        "conda_pattern": re.sub(r"[][\\.^$*+?(){}|#]", r"\\\g<0>", place),
        "apt_mirror": re.sub(r"[\\&#]", r"\\\g<0>", origin.mirrors.get("apt", "")),
    }
    lines = ["{ set +x; } 2>/dev/null"]  # Apptainer prints each command, and so each password
    lines += [f"export {name}={shlex.quote(value)}" for name, value in exported.items()]
    lines += [f"{name}={shlex.quote(value)}" for name, value in own.items()]
    return "\n".join([*lines, Path(__file__).with_name("settings.sh").read_text("utf-8")])
