"""The faults that a row of a table can state: by release, card and driver."""

from collections.abc import Iterator, Mapping
from functools import cache

from gpuimage.compat import drivers, facts, installed
from gpuimage.compat.faults.fault import Fault
from gpuimage.compat.needs import Needs
from gpuimage.compat.versions import in_range

# Source: compiling vLLM 0.10.2's prefill and Mamba-2 kernels for 7.0 and 7.5 with 3.2.0 and 3.4.0.
_TRITON_SERVES_OLD_CARDS = "3.4"


def find(
    needs: Needs,
    frameworks: Mapping[str, str | None],
    model: str,
    capability: str,
    driver: str | None,
) -> Iterator[Fault]:
    tensorflow = frameworks.get("tensorflow")
    has_only_plugins = "linked-nvrtc" in needs.tools and not needs.code
    special = {
        "jax": frameworks.get("jax"),
        "tensorflow": tensorflow if tensorflow and _is_from_pypi(needs, tensorflow) else None,
        "tensorrt": installed.version(needs, "tensorrt") or needs.tools.get("tensorrt"),
        "cudnn": needs.cudnn,
        "nvidia-nccl": installed.version(needs, "nvidia-nccl", "nccl") or needs.tools.get("nccl"),
        "cublas": installed.version(needs, "nvidia-cublas", "libcublas")
        or (None if has_only_plugins else needs.cuda),
    }
    triton = installed.version(needs, "triton", "pytorch-triton") or "0"
    words = ["", *model.lower().replace("-", " ").replace("_", " ").split()]
    for row in _by_package("faults"):
        name, effect = row["package"], row["effect"]
        version = special[name] if name in special else installed.version(needs, name)
        if (
            version
            and (effect != "Triton kernels" or in_range(triton, "", _TRITON_SERVES_OLD_CARDS))
            and row["model"] in words
            and in_range(version, row["since"], row["before"])
            and in_range(capability, row["gpus_from"], row["gpus_below"])
            and (
                not (below := row["drivers_below"]) or (driver and drivers.is_older(driver, below))
            )
            and (
                not (first := row["drivers_from"])
                or (driver and not drivers.is_older(driver, first))
            )
        ):
            reason = f"{name} {version} {row['reason']}"
            if name == "tensorrt" and any(code.is_program for code in needs.code):
                effect = "doubtful"  # another program may only offer it, as ONNX Runtime does
            if effect in ("unusable", "doubtful"):
                yield Fault(name, reason, "unusable" if effect == "unusable" else "doubtful")
            else:
                yield Fault(effect, reason)


def pairs(needs: Needs) -> Iterator[Fault]:
    """Yield the faults of `data/undeclared.csv`, then the often milder ones of `data/pairs.csv`."""
    for row in (row for row in unmet_requirements(needs.packages) if row["reason"]):
        name, other = row["package"], row["requires"].partition(">=")[0]
        found = f"beside {other} {v}" if (v := needs.packages.get(other)) else f"without {other}"
        yield Fault(
            f"{name} ({other})", f"{name} {needs.packages[name]} fails {found}: {row['reason']}"
        )
    for row in broken_pairs(needs.packages):
        name, other = row["package"], row["other"]
        releases = f"{name} {needs.packages[name]} fails beside {other} {needs.packages[other]}"
        reason = f"{releases}: {row['reason']}"
        if row["effect"] == "unusable":
            yield Fault(name, reason, "unusable")
        else:
            yield Fault(f"{name} ({other})", reason)


def broken_pairs(versions: Mapping[str, str]) -> Iterator[facts.Row]:
    for row in pairs_of(versions):
        beside = versions.get(row["other"])
        if beside and in_range(beside, row["other_since"], row["other_before"]):
            yield row


def pairs_of(versions: Mapping[str, str]) -> Iterator[facts.Row]:
    """Yield the rows that concern these releases, whatever the other package's is."""
    for row in _by_package("pairs"):
        own = versions.get(row["package"])
        if own and in_range(own, row["since"], row["before"]) and _holds(row["if"], versions):
            yield row


@cache
def _by_package(table: str) -> list[facts.Row]:
    """A row may name several packages, such as one for each CUDA."""
    return [
        row | {"package": name} for row in facts.table(table) for name in row["package"].split()
    ]


def _holds(condition: str, versions: Mapping[str, str]) -> bool:
    if condition.startswith("no "):
        return condition.removeprefix("no ") not in versions
    return not condition or condition in versions


def unmet_requirements(versions: Mapping[str, str]) -> Iterator[facts.Row]:
    """Yield the undeclared requirements that these releases break. Absence breaks no bound."""

    def is_met(requirement: str) -> bool:
        name, _, floor = requirement.partition(">=")
        return name in versions and in_range(versions[name], floor, "")

    for row in facts.table("undeclared"):
        own, (other, _, floor) = versions.get(row["package"]), row["requires"].partition(">=")
        if (
            own
            and in_range(own, row["since"], row["before"])
            and (not row["beside"] or is_met(row["beside"]))
            and (other in versions or not floor)
            and not is_met(row["requires"])
        ):
            yield row


def _is_from_pypi(needs: Needs, tensorflow: str) -> bool:
    """Tell PyPI's TensorFlow from conda-forge's and NVIDIA's, which have other GPU targets."""
    expected = tuple(facts.row_for("tensorflow", tensorflow)["sm"].split())
    return any(code.name == "tensorflow" and code.sm == expected for code in needs.code)
