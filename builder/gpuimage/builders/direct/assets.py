"""Build the parts that a job would otherwise download: models, files and a warm-up's caches."""

import os
import shutil
from pathlib import Path

from gpuimage.builders.workspace import RootFactory, Workspace
from gpuimage.host import console, files, progress
from gpuimage.host.errors import Error
from gpuimage.host.paths import CACHE, PACKAGE, PREFIX
from gpuimage.image.parts import Part
from gpuimage.render.contents import CACHE_VARIABLES, Contents
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec import local
from gpuimage.spec.lock import HubModel
from gpuimage.spec.recipe import File

_HUB_FILES_TO_DROP = ("token", "stored_tokens", "xet", "hub/.locks")
_WEIGHTS_BYTES = 20_000_000


def fetch_all(workspace: Workspace, contents: Contents) -> list[Part]:
    """Return the parts for the recipe's models and files, downloading those not yet cached."""
    recipe, lock = contents.recipe, contents.lock
    if not (lock.models or recipe.files or recipe.warmup):
        return []
    frameworks = list(lock.stack.frameworks)
    models = [_model(workspace, model, frameworks) for model in lock.models]
    return [
        _offline_hook(workspace, lock.python),
        *models,
        *(_file(workspace, file) for file in recipe.files),
    ]


def warm_up(workspace: Workspace, contents: Contents, root: RootFactory, binds: list[Bind]) -> Part:
    """Run the recipe's warm-up with network access, and return its caches as a part."""
    command = contents.recipe.warmup or ""

    def make(directory: Path) -> Path:
        workspace.sources.require_network("the warm-up has not run yet")
        cache, step = directory / f"tree{CACHE}", directory / "step"
        cache.mkdir(parents=True)
        step.mkdir()
        (step / ".cache").symlink_to(CACHE)
        env = {name: f"{CACHE}/{path}" for path, names in CACHE_VARIABLES.items() for name in names}
        env |= {"XDG_CACHE_HOME": CACHE, "HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0"}
        env |= {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("HF_HUB_D", "HF_TOKEN"))
        }
        env |= {"HF_ENDPOINT": url} if (url := workspace.sources.mirrors.get("huggingface")) else {}
        project = Bind(str(contents.directory), "/mnt", read_only=True)
        with progress.step("running the warm-up"):
            script = ["/bin/bash", "-ec", f"cd /mnt\n{command}"]
            workspace.run(
                root(),
                script,
                "the warm-up",
                step,
                binds=[Bind(str(cache), CACHE), project, *binds],
                env=env,
            )
        for name in _HUB_FILES_TO_DROP:
            path = cache / "huggingface" / name
            files.remove_tree(path) if path.is_dir() else path.unlink(missing_ok=True)
        _refuse_token(cache)
        if not any(cache.iterdir()):
            console.warn("the warm-up left nothing in ~/.cache, so it adds nothing to the image")
        return directory / "tree"

    scripts = local.warm_up_digest(contents.recipe, contents.directory)
    inputs = (contents.recipe.name, command, scripts, contents.lock.digest)
    return workspace.part(workspace.slot("warmup", *inputs), make)


def top_directories(parts: list[Part]) -> tuple[str, ...]:
    """Return the top-level names in the image's cache directory."""
    start = CACHE.lstrip("/") + "/"
    paths = (entry.path for part in parts for entry in part.entries)
    return tuple(
        sorted({path[len(start) :].partition("/")[0] for path in paths if path.startswith(start)})
    )


def _refuse_token(cache: Path) -> None:
    """Raise if a log or a settings file in the warm-up's cache holds the token that it was lent."""
    token = os.fsencode(os.environ.get("HF_TOKEN", "").strip())
    if not token.startswith(b"hf_"):  # any file may hold a placeholder such as "none"
        return
    for path in cache.rglob("*"):
        is_small = not path.is_symlink() and path.is_file() and path.stat().st_size < _WEIGHTS_BYTES
        if is_small and token in path.read_bytes():
            raise Error(
                f"the warm-up wrote HF_TOKEN to ~/.cache/{path.relative_to(cache)}",
                "images get shared, so make the warm-up delete that file",
            )


def _model(workspace: Workspace, model: HubModel, frameworks: list[str]) -> Part:
    def make(directory: Path) -> Path:
        from gpuimage.fetch import hub

        with progress.step(f"fetching {model.name}"):
            hub.fetch(
                model, directory / f"tree{CACHE}/huggingface/hub", frameworks, workspace.sources
            )
        return directory / "tree"

    return workspace.part(workspace.slot("model", vars(model), frameworks), make)


def _file(workspace: Workspace, file: File) -> Part:
    from gpuimage.fetch import download  # slow to import

    def make(directory: Path) -> Path:
        path = directory / f"tree{CACHE}" / file.path
        path.parent.mkdir(parents=True)
        with progress.step(f"fetching {path.name}"):
            shutil.move(download.cached(file.url, file.sha256, workspace.sources), path)
        return directory / "tree"

    return workspace.part(workspace.slot("file", file.sha256, file.path), make)


def _offline_hook(workspace: Workspace, python: str) -> Part:
    """Return the part with the hook that prints advice when a job fails on a download."""
    hook = (PACKAGE / "inside" / "gpuimage_offline.py").read_text()

    def make(directory: Path) -> Path:
        site = directory / f"tree{PREFIX}/lib/python{python}/site-packages"
        files.write_text(site / "gpuimage_offline.py", hook)
        files.write_text(site / "gpuimage_offline.pth", "import gpuimage_offline\n")
        (directory / f"tree{CACHE}").mkdir()
        return directory / "tree"

    return workspace.part(workspace.slot("advice", hook, python), make)
