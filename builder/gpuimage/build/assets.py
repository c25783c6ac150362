"""The parts that hold what a job would otherwise download: models, files, a warm-up's results."""

import os
import shutil
from pathlib import Path

from gpuimage import console, download, files, progress
from gpuimage.build.bench import Bench, Root
from gpuimage.image.parts import Part
from gpuimage.paths import CACHE, PACKAGE, PREFIX
from gpuimage.render.contents import CACHE_VARIABLES, Contents
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec.lock import Model
from gpuimage.spec.recipe import File

_NOT_FOR_IMAGES = ("token", "stored_tokens", "xet", "hub/.locks")


def fetched(bench: Bench, contents: Contents) -> list[Part]:
    recipe, lock = contents.recipe, contents.lock
    if not (lock.models or recipe.files or recipe.warmup):
        return []
    frameworks = list(lock.stack.frameworks)
    models = [_model(bench, model, frameworks) for model in lock.models]
    return [_advice(bench, lock.python), *models, *(_file(bench, file) for file in recipe.files)]


def warmed_up(bench: Bench, contents: Contents, root: Root, binds: list[Bind]) -> Part:
    """Run the recipe's command with the network, and keep what it leaves in its caches."""
    command = contents.recipe.warmup or ""

    def make(folder: Path) -> Path:
        bench.origin.require_network("the warm-up has not run yet")
        cache, step = folder / f"tree{CACHE}", folder / "step"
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
        env |= {"HF_ENDPOINT": url} if (url := bench.origin.mirrors.get("huggingface")) else {}
        project = Bind(str(contents.folder), "/mnt", read_only=True)
        with progress.step("running the warm-up"):
            script = ["/bin/bash", "-ec", f"cd /mnt\n{command}"]
            bench.run(
                root(),
                script,
                "the warm-up",
                step,
                binds=[Bind(str(cache), CACHE), project, *binds],
                env=env,
            )
        for name in _NOT_FOR_IMAGES:
            path = cache / "huggingface" / name
            files.remove_tree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if not any(cache.iterdir()):
            console.warn("the warm-up left nothing in ~/.cache, so nothing of it is in the image")
        return folder / "tree"

    return bench.part(bench.slot("warmup", command, contents.lock.digest), make)


def top_folders(pieces: list[Part]) -> tuple[str, ...]:
    """The names at the top of the image's cache."""
    start = CACHE.lstrip("/") + "/"
    paths = (entry.path for piece in pieces for entry in piece.entries)
    return tuple(
        sorted({path[len(start) :].partition("/")[0] for path in paths if path.startswith(start)})
    )


def _model(bench: Bench, model: Model, frameworks: list[str]) -> Part:
    def make(folder: Path) -> Path:
        from gpuimage import hub

        with progress.step(f"fetching {model.name}"):
            hub.fetch(model, folder / f"tree{CACHE}/huggingface/hub", frameworks, bench.origin)
        return folder / "tree"

    return bench.part(bench.slot("model", vars(model), frameworks), make)


def _file(bench: Bench, file: File) -> Part:
    def make(folder: Path) -> Path:
        path = folder / f"tree{CACHE}" / file.path
        path.parent.mkdir(parents=True)
        with progress.step(f"fetching {path.name}"):
            shutil.move(download.cached(file.url, file.sha256, bench.origin), path)
        return folder / "tree"

    return bench.part(bench.slot("file", file.sha256, file.path), make)


def _advice(bench: Bench, python: str) -> Part:
    """A hook that says what to do when a job dies for want of a download."""
    hook = (PACKAGE / "inside" / "gpuimage_offline.py").read_text()

    def make(folder: Path) -> Path:
        site = folder / f"tree{PREFIX}/lib/python{python}/site-packages"
        files.write_text(site / "gpuimage_offline.py", hook)
        files.write_text(site / "gpuimage_offline.pth", "import gpuimage_offline\n")
        (folder / f"tree{CACHE}").mkdir()
        return folder / "tree"

    return bench.part(bench.slot("advice", hook, python), make)
