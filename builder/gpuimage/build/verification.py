"""Run the image's own verification, and turn what it finds into advice."""

import json
import re
from pathlib import Path

from gpuimage import process, progress
from gpuimage.build.bench import Bench
from gpuimage.compat import facts
from gpuimage.errors import Failure
from gpuimage.paths import METADATA, PREFIX, SCRIPTS

_WORDS = (f"{PREFIX}/bin/python", "-B", f"{SCRIPTS}/verify.py", f"{METADATA}/verify.json")
COMMAND = " ".join(_WORDS)


def verify(bench: Bench, root: Path) -> None:
    with progress.step("verifying"), bench.folder() as folder:
        try:
            bench.run(root, [*_WORDS, "--json"], "verifying the image", folder, timeout=1800)
        except process.ProgramFailed as error:
            report = re.search(r'^\{"problems".*$', error.output, re.MULTILINE)
            raise _explained(json.loads(report[0])["problems"]) if report else error from None


def _explained(problems: list[str]) -> Failure:
    missing = re.findall(
        r"(lib[\w.+-]+?\.so)[\w.]*(?:: cannot open| => not found)", "\n".join(problems)
    )
    suppliers = {row["library"]: row["package"] for row in facts.table("system_libraries")}
    hint = None
    if known := [suppliers[library] for library in missing if library in suppliers]:
        flags = " ".join(f"--conda {package}" for package in dict.fromkeys(known))
        hint = f"conda-forge supplies what is missing: build with {flags}, or add it to `conda`"
    elif any(library.startswith(("libcu", "libnv")) for library in missing):
        hint = "a CUDA library is missing, so jobs would run on the CPU: gpuimage lock --update"
    elif missing:
        hint = f"find the conda-forge package that has {missing[0]}, and add it with --conda"
    listed = "\n".join("  " + problem.replace("\n", "\n    ") for problem in problems)
    return Failure(f"the image failed verification, and was not stored:\n{listed}", hint)
