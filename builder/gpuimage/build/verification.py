"""Run the image's own verification, and turn what it finds into advice."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuimage import limits, process, progress
from gpuimage.build.bench import Bench
from gpuimage.compat import facts
from gpuimage.engines.client import EngineImage
from gpuimage.errors import Failure
from gpuimage.paths import VERIFY
from gpuimage.render.contents import ACTIVATED
from gpuimage.runtime.apptainer import Bind

_DOING, _PATIENCE = "verifying the image", 1800


def verify(
    bench: Bench, root: Path, binds: Sequence[Bind] = (), *, packages_only: bool = False
) -> list[str]:
    """Return the modules that the framework looked for."""
    command = [*VERIFY, "--json"] + ["--packages-only"] * packages_only
    with _verifying(), bench.folder() as folder:
        output = bench.run(root, command, _DOING, folder, binds=binds, timeout=_PATIENCE)
    return list(json.loads(output.splitlines()[-1])["modules"])


def verify_in(image: EngineImage) -> None:
    """With the engine that built it, since a workstation may be unable to run a SIF."""
    flags = ["--rm", "--network", "none", "--env", f"MAX_JOBS={limits.workers()}"]
    script = f". {ACTIVATED} && exec {' '.join(VERIFY)} --json"
    with _verifying():
        flags += image.engine.signal_flags
        words = ["run", *flags, "--entrypoint", "/bin/sh", image.id, "-c", script]
        image.engine.run(words, _DOING, _PATIENCE)


@contextmanager
def _verifying() -> Iterator[None]:
    with progress.step("verifying"):
        try:
            yield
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
