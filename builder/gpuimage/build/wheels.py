"""The pip parts: one for each package, installed by uv inside the image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuimage import process, sources
from gpuimage.build.bench import WORK, Bench
from gpuimage.errors import Failure
from gpuimage.image.parts import Part
from gpuimage.paths import SCRIPTS
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec.lock import Lock, Package

_BATCH_BYTES, _BATCH_PACKAGES = 30_000_000, 10


def slot(bench: Bench, lock: Lock, package: Package, env: Mapping[str, str]) -> Path:
    python = next(each.sha256 for each in lock.conda if each.name == "python")
    inputs: list[object] = [package.sha256, package.url, python]
    if not package.is_wheel:  # what it may be compiled against
        compilers = [each.sha256 for each in lock.conda if each.name in ("gcc", "cuda-nvcc")]
        inputs += [lock.stack.frameworks, lock.stack.cuda, compilers, env]
    return bench.slot(package.name, *inputs)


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


def install(
    bench: Bench, root: Path, slots: Mapping[Package, Path], env: Mapping[str, str]
) -> dict[Package, Part]:
    """Install each package into a tree of its own, and pack it into its slot."""
    import uv

    bench.origin.require_network(f"{next(iter(slots)).name} is not in the cache")
    index = next(
        (p.source.partition("/")[2] for p in slots if p.source.startswith("pytorch/")), None
    )
    with bench.folder() as folder:
        for number, package in enumerate(slots):
            (folder / f"{number}.txt").write_text(package.requirement + "\n")
        (folder / "uv").touch()
        script = ["/bin/bash", f"{SCRIPTS}/install_wheels.sh"]
        script += [f"{'wheel' if p.is_wheel else 'source'}:{n}" for n, p in enumerate(slots)]
        try:
            bench.run(
                root,
                script,
                f"installing {', '.join(package.name for package in slots)}",
                folder,
                binds=[Bind(uv.find_uv_bin(), f"{WORK}/uv", read_only=True)],
                env={**env, **bench.origin.uv_variables(index)},
            )
        except process.ProgramFailed as error:
            raise _explained(error, folder) from None
        return {p: bench.pack(folder / str(n), path) for n, (p, path) in enumerate(slots.items())}


def _explained(error: process.ProgramFailed, folder: Path) -> Failure:
    from gpuimage import limits

    output = error.output.lower()
    if "no space left" in output or "quota exceeded" in output:
        return limits.no_room(folder)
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
