"""The pip parts: one for each package, installed by uv inside the image."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import uv

from gpuimage import process, room, sources
from gpuimage.build.bench import WORK, Bench
from gpuimage.errors import Failure
from gpuimage.image import parts
from gpuimage.image.parts import Part
from gpuimage.paths import SCRIPTS, SOURCES
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec import local
from gpuimage.spec.lock import Lock, Package

_BATCH_BYTES, _BATCH_PACKAGES = 30_000_000, 10


def slot(bench: Bench, lock: Lock, package: Package, env: Mapping[str, str]) -> Path:
    python = next(each.sha256 for each in lock.conda if each.name == "python")
    inputs: list[object] = [package.sha256, package.url, python]
    if not package.is_wheel:  # what it may be compiled against
        compilers = [each.sha256 for each in lock.conda if each.name in ("gcc", "cuda-nvcc")]
        inputs += [lock.stack.frameworks, lock.stack.cuda, compilers, env]
    return bench.slot(package.name, *inputs)


def cached(slots: Mapping[Package, Path]) -> dict[Package, Part]:
    return {package: part for package, slot in slots.items() if (part := parts.load(slot))}


def batches(packages: Sequence[Package]) -> list[list[Package]]:
    """Large wheels alone and first. Small ones share a container, which takes time to start."""
    found: list[list[Package]] = []
    for package in sorted(packages, key=lambda package: -package.size):
        last = found[-1] if found else None
        if last and len(last) < _BATCH_PACKAGES and sum(p.size for p in last) < _BATCH_BYTES:
            last.append(package)
        else:
            found.append([package])
    return found


@dataclass(frozen=True)
class Installer:
    bench: Bench
    root: Path
    env: Mapping[str, str]
    project: Path
    """Where the paths of the user's own packages count from."""
    uv: str = field(default_factory=uv.find_uv_bin)  # looked up here, as it is not thread-safe

    def install(self, slots: Mapping[Package, Path]) -> dict[Package, Part]:
        """Install each package into a tree of its own, and pack it into its slot."""
        with self.bench.claiming(slots.values()):
            ready = cached(slots)  # another build may have been faster
            missing = {package: slot for package, slot in slots.items() if package not in ready}
            return ready | (self._install(missing) if missing else {})

    def _install(self, slots: Mapping[Package, Path]) -> dict[Package, Part]:
        bench = self.bench
        if remote := [
            package.name for package in slots if package.source not in ("local", "editable")
        ]:
            bench.origin.require_network(f"{remote[0]} is not in the cache")
        indexes = (p.source.partition("/")[2] for p in slots if p.source.startswith("pytorch/"))
        env = {**self.env, **bench.origin.uv_variables(next(indexes, None))}
        binds = [Bind(self.uv, f"{WORK}/uv", read_only=True)]
        script = ["/bin/bash", f"{SCRIPTS}/install_wheels.sh"]
        with bench.folder() as folder:
            (folder / "uv").touch()
            for number, package in enumerate(slots):
                line, source = package.requirement, self.project / (package.url or "")
                if package.source == "editable":
                    binds.append(Bind(str(source.resolve()), f"{SOURCES}/{package.name}"))
                    line = f"--editable {SOURCES}/{package.name}"
                elif package.source == "local":
                    copy = _copy_in(source, folder / "local" / package.name)
                    line = (WORK / copy.relative_to(folder)).as_uri()
                (folder / f"{number}.txt").write_text(line + "\n")
                script.append(f"{'wheel' if package.is_wheel else 'source'}:{number}")
            doing = f"installing {', '.join(package.name for package in slots)}"
            try:
                bench.run(self.root, script, doing, folder, binds=binds, env=env)
            except process.ProgramFailed as error:
                raise _explained(error, folder) from None
            return {
                p: bench.pack(folder / str(n), path) for n, (p, path) in enumerate(slots.items())
            }


def _copy_in(source: Path, folder: Path) -> Path:
    """Copy exactly what the lock's digest covers."""
    is_archive = source.is_file()
    top, names = (
        (source.parent, [source.name]) if is_archive else (source, local.source_files(source))
    )
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(top / name, folder / name)
    return folder / source.name if is_archive else folder


def _explained(error: process.ProgramFailed, folder: Path) -> Failure:
    output = error.output.lower()
    if room.is_lacking(output):
        return room.used_up(folder)
    hints = {
        "hash mismatch": "the index's copy is damaged or was replaced; nothing was kept",
        "nvcc": "it compiles CUDA code: add --conda cuda-nvcc --conda cuda-libraries-dev",
        "'gcc'": "it needs a compiler: add --conda gcc --conda gxx --conda make",
        "'g++'": "it needs a compiler: add --conda gcc --conda gxx --conda make",
        "failed to fetch": sources.NETWORK_HINT,
        "failed to download": sources.NETWORK_HINT,
    }
    hint = next((hint for sign, hint in hints.items() if sign in output), None)
    return Failure(sources.redact(error.message), hint)
