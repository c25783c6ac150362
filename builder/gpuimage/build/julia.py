"""The Julia part: a depot with the packages, their artifacts and their compiled code."""

import shutil
import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from gpuimage import progress
from gpuimage.build.bench import Bench, Root
from gpuimage.errors import Failure
from gpuimage.image.parts import Part
from gpuimage.paths import JULIA, PREFIX, SCRIPTS
from gpuimage.render.contents import Contents
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec import local
from gpuimage.spec.document import read_text

# With no driver to ask, CUDA.jl takes its toolkit's version from these packages' preferences.
_CUDA_PACKAGES = {
    "CUDA_Runtime_jll": "76a88914-d11a-5bdc-97e0-2f5a05c973a2",
    "CUDA_Compiler_jll": "d1e2174e-dfdc-576e-b43e-73b79eb1aca8",
}


def depot(bench: Bench, contents: Contents, root: Root) -> Part:
    recipe, stack = contents.recipe, contents.lock.stack
    packages = list(recipe.julia_packages)
    if "flux" in stack.frameworks and not recipe.julia_project:
        packages += ["CUDA", "cuDNN", f"Flux@{stack.frameworks['flux']}"]

    def make(folder: Path) -> Path:
        bench.origin.require_network("the Julia packages are not in the cache")
        own, step = folder / f"tree{JULIA}", folder / "step"
        step.mkdir()
        _write_project(own / "project", contents)
        env = {"JULIA_DEPOT_PATH": f"{JULIA}/depot:", "JULIA_PKG_OFFLINE": "false"}
        env |= {"JULIA_PKG_SERVER": url} if (url := bench.origin.mirrors.get("julia")) else {}
        command = [f"{PREFIX}/bin/julia", f"{SCRIPTS}/install_julia.jl", *packages]
        with progress.step("installing Julia packages"):
            bench.run(
                root(),
                command,
                "installing Julia packages",
                step,
                binds=[Bind(str(own), JULIA)],
                env=env,
            )
        return folder / "tree"

    julia = next(package.sha256 for package in contents.lock.conda if package.name == "julia")
    project = contents.lock.inputs.get(f"julia:{recipe.julia_project}")
    return bench.part(bench.slot("julia", julia, packages, project, stack.cuda), make)


def _write_project(folder: Path, contents: Contents) -> None:
    folder.mkdir(parents=True)
    if name := contents.recipe.julia_project:
        for source in filter(
            Path.exists, (contents.folder / name / each for each in local.JULIA_PROJECT)
        ):
            shutil.copyfile(source, folder / source.name)
    project, preferences = _table(folder / "Project.toml"), _table(folder / "LocalPreferences.toml")
    for key in ("name", "uuid"):  # its dependencies are installed; its own source is not here
        project.pop(key, None)
    for package, uuid in _CUDA_PACKAGES.items():
        project.setdefault("extras", {})[package] = uuid
        preferences[package] = {"version": contents.lock.stack.cuda}
    (folder / "Project.toml").write_text(tomlkit.dumps(project))
    (folder / "LocalPreferences.toml").write_text(tomlkit.dumps(preferences))


def _table(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise Failure(f"{path.name} is not valid TOML: {error}", "correct it") from None
