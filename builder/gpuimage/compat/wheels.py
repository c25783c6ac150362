"""Judge a wheel whose binaries were not read, as in a lock, by the CUDA that it is built for."""

from collections.abc import Collection, Container, Iterator, Mapping

from gpuimage.compat import drivers, facts
from gpuimage.compat.needs import Needs
from gpuimage.compat.versions import at_least, major

_SUFFIXES = {"-cu12": "12.0", "-cuda12x": "12.0", "-cu13": "13.0", "-cuda13x": "13.0"}
_ENDINGS = tuple(_SUFFIXES)


def misfits(needs: Needs, capability: str, driver: str | None) -> Iterator[tuple[str, str]]:
    """Yield each package that cannot use this GPU, and why."""
    read = {code.name for code in needs.code}
    for name, reason in misfits_by_name(needs.packages, capability, driver):
        if name not in read and not name.startswith("nvidia-"):
            yield name, reason
    if needs.cuda:
        yield from _listed(needs, needs.cuda, read, capability, driver)


def misfits_by_name(
    packages: Collection[str], capability: str, driver: str | None
) -> Iterator[tuple[str, str]]:
    """Yield each package whose name tells a CUDA that does not serve this GPU, and why."""
    for name in (each for each in packages if each.endswith(_ENDINGS)):
        stem, _, ending = name.rpartition("-")
        cuda = _SUFFIXES[f"-{ending}"]
        # Some projects install a build for each CUDA, and choose as they run.
        earlier = f"{stem}-{ending.replace(cuda[:2], str(major(cuda) - 1))}"
        if earlier not in packages and (why := _beyond(cuda, capability, driver)):
            yield name, f"{name} is built for CUDA {major(cuda)}, which needs {why}"


def rows_for(versions: Mapping[str, str]) -> Iterator[facts.Row]:
    """Yield the rows of `data/wheels.csv` that hold for these releases."""
    for row in facts.table("wheels"):
        version = versions.get(row["package"])
        if version and at_least(version, row["since"]) and at_least(row["until"], version):
            yield row


def fits_cuda(row: facts.Row, cuda: str | None) -> bool:
    return f"{cuda}.".startswith(f"{row['cuda']}.")


def fits_cudnn(row: facts.Row, cudnn: str | None) -> bool:
    return not row["cudnn"] or major(cudnn or "0") == major(row["cudnn"])


def has_own_cuda(row: facts.Row, packages: Container[str]) -> bool:
    """Tell whether NVIDIA's wheels of the CUDA that it loads are among these."""
    return f"nvidia-cublas-cu{row['cuda']}" in packages


def _beyond(cuda: str, capability: str, driver: str | None) -> str | None:
    if driver and not drivers.runs_machine_code(driver, cuda):
        return f"driver {drivers.oldest_for(cuda)} or newer, not {drivers.describe(driver)}"
    oldest = facts.row_for("cuda", cuda)["oldest_gpu"]
    return None if at_least(capability, oldest) else f"compute capability {oldest} or newer"


def _listed(
    needs: Needs, cuda: str, read: set[str], capability: str, driver: str | None
) -> Iterator[tuple[str, str]]:
    for row in rows_for(needs.packages):
        if (name := row["package"]) not in read:
            version = needs.packages[name]
            cudnn = needs.packages.get(f"nvidia-cudnn-cu{row['cuda']}") or needs.cudnn
            if not fits_cuda(row, cuda) and not has_own_cuda(row, needs.packages):
                yield name, f"{name} {version} is built for CUDA {row['cuda']}, not {cuda}"
            elif not fits_cuda(row, cuda) and (
                why := _beyond(f"{row['cuda']}.0", capability, driver)
            ):
                yield name, f"{name} {version} is built for CUDA {row['cuda']}, which needs {why}"
            elif cudnn and not fits_cudnn(row, cudnn):
                yield name, f"{name} {version} is built for cuDNN {row['cudnn']}, not {cudnn}"
