"""The tables in `data/`. Each file's header says what it holds and where that comes from."""

import csv
from functools import cache
from pathlib import Path

from gpuimage.compat import versions

Row = dict[str, str]


@cache
def table(name: str) -> list[Row]:
    lines = (Path(__file__).parent / "data" / f"{name}.csv").read_text("utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def row_for(name: str, version: str) -> Row:
    """Return the last row that starts at or before `version`. The first column must rise."""
    rows = table(name)
    reached = [row for row in rows if versions.at_least(version, next(iter(row.values())))]
    return reached[-1] if reached else rows[0]


def capability(number: str) -> Row | None:
    """Return the row of a compute capability, or None for one that no card has."""
    return next((row for row in table("capabilities") if row["capability"] == number), None)


def cuda_releases(since: str, before: str | None = None) -> list[str]:
    """Return the CUDA releases in this range, newest first."""
    return [
        row["cuda"]
        for row in reversed(table("cuda"))
        if versions.at_least(row["cuda"], since)
        and not (before and versions.at_least(row["cuda"], before))
    ]


def probing_packages() -> set[str]:
    """Return the packages that pass over their CUDA plugins if those do not load."""
    return {row["package"] for row in table("optional") if row["probes"]}


def nvcc_users(*kinds: str) -> list[str]:
    """Return the packages that call nvcc in a job: for `torch`'s extensions, or their `own`."""
    return [row["package"] for row in table("source_packages") if row["run_time"] in kinds]
