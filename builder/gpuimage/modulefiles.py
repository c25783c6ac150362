"""Module files, after whose `module load` the name `python` means an image's.

TREE/NAME/VERSION[.lua]                 the module file; NAME/default links to the latest
TREE/.gpuimage/NAME/VERSION/bin/        a script for each program, which ends in `gpuimage run`
TREE/.gpuimage/NAME/VERSION/jupyter/    a kernel, if the image has ipykernel
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuimage import files, shell, templating
from gpuimage.errors import Failure
from gpuimage.image.store import Image

FORMATS = ("lua", "tcl")
OWN_FOLDER = ".gpuimage"

_MARK = "Written by `gpuimage module`"
_DEFAULT_FILES = (".version", ".modulerc", ".modulerc.lua")
_PROGRAM_OF_PACKAGE = {"torch": "torchrun", "ipython": "ipython", "julia": "julia"}


@dataclass(frozen=True)
class Module:
    tree: Path
    """The folder that `module use` is given."""
    name: str
    version: str
    image: Image
    run_options: Sequence[str] = ()
    extra_programs: Sequence[str] = ()
    tools: str | None = None
    """The writer's fetched Apptainer, for users who have none of their own."""

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.version}"

    @property
    def folder(self) -> Path:
        return self.tree / OWN_FOLDER / self.name / self.version

    @property
    def has_kernel(self) -> bool:
        return "ipykernel" in self._packages and "python" in self.programs

    @property
    def programs(self) -> dict[str, str]:
        """Each name on the host, with the name in the image."""
        manifest = self.image.manifest
        ours, python = (manifest.lock, manifest.python) if manifest else (None, None)
        names = ["python", "python3"] if python or not ours else []
        names += [f"python{'.'.join(python.split('.')[:2])}"] if python else []
        found = {name: name if ours else "python3" for name in names}
        known = (name for package, name in _PROGRAM_OF_PACKAGE.items() if package in self._packages)
        return found | {name: name for name in (*known, *self.extra_programs)}

    @property
    def _packages(self) -> set[str]:
        manifest = self.image.manifest
        if manifest is None:
            return set()
        return {*manifest.frameworks, *(package["name"].lower() for package in manifest.packages)}


def write(module: Module, form: str) -> Path:
    """Write the module file and all that it refers to, and return the file."""
    path = module.tree / module.name / (module.version + ".lua" * (form == "lua"))
    if path.exists() and not _is_ours(path):
        raise Failure(
            f"{path} exists, and gpuimage did not write it", "choose another --name NAME/VERSION"
        )
    _write_programs(module)
    _write_kernel(module)
    files.write_text(path, _render(f"module.{form}.j2", module, summary=_summary(module.image)))
    _make_default(path)
    return path


def _make_default(path: Path) -> None:
    """Digests have no order, so no module system can tell the newest. An admin's choice stays."""
    link = path.with_name("default")
    chosen = any(path.with_name(name).exists() for name in _DEFAULT_FILES)
    if link.exists() and not (link.is_symlink() and _is_ours(link)):
        return
    if chosen:
        link.unlink(missing_ok=True)
        return
    with files.replacing(link) as draft:
        draft.symlink_to(path.name)


def _write_programs(module: Module) -> None:
    folder = module.folder / "bin"
    let_in = {word.removeprefix("--env=") for word in module.run_options}
    for name, program in module.programs.items():
        script = _render(
            "module.program.j2",
            module,
            gpuimage=shell.join(shell.own_command()),
            program=program,
            takes_cpu=name not in module.extra_programs,
            dropped=[each for each in ("PYTHONHOME", "PYTHONPATH") if each not in let_in],
        )
        files.write_text(folder / name, script, executable=True)
    for path in folder.iterdir():
        if path.name not in module.programs and not path.name.startswith("."):
            path.unlink()


def _write_kernel(module: Module) -> None:
    name = re.sub(r"[^a-z0-9._-]", "-", module.name.lower())  # what Jupyter allows
    path = module.folder / "jupyter" / "kernels" / name / "kernel.json"
    if module.has_kernel:
        python = str(module.folder / "bin" / "python")
        kernel = {
            "argv": [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
            "display_name": f"Python ({module.full_name})",
            "language": "python",
        }
        files.write_text(path, json.dumps(kernel, indent=2) + "\n")
    else:
        path.unlink(missing_ok=True)


def _summary(image: Image) -> str:
    manifest = image.manifest
    layers: Mapping[str, str | None] = (
        {**manifest.frameworks, "Python": manifest.python, "CUDA": manifest.cuda}
        if manifest
        else {}
    )
    text = ", ".join(f"{name} {version}" for name, version in layers.items() if version)
    # A manifest may come from anyone, and module commands print this text through the shell.
    return re.sub(r"[^A-Za-z0-9 ,._+-]", "?", text) or "a container image"


def _is_ours(path: Path) -> bool:
    return path.is_file() and _MARK.encode() in path.read_bytes()


def _render(template: str, module: Module, **values: object) -> str:
    filters = {"lua": _lua, "tcl": _tcl, "sh": lambda value: shell.quote(str(value))}
    return templating.render(template, filters, module=module, mark=_MARK, **values)


def _lua(value: object) -> str:
    text = os.fsencode(str(value))
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '\\"' else f"\\{b:03d}" for b in text)
    return f'"{"".join(plain)}"'


def _tcl(value: object) -> str:
    return '"' + re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", str(value)) + '"'
