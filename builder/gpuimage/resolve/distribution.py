"""The conda packages that an image has in place of a Linux distribution."""

from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from gpuimage.compat import facts, versions
from gpuimage.fetch import conda
from gpuimage.resolve.request import is_satisfied
from gpuimage.spec.lock import GLIBC, Package

SYSTEM = (
    *(f"sysroot_linux-64={GLIBC}", "libgcc", "libstdcxx", "ca-certificates", "tzdata"),
    *("bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "gzip", "sed", "tar"),
    *("procps-ng", "which", "pip"),
)


def expected_by(packages: Sequence[Package], own: Collection[str], python: str) -> list[str]:
    """Return the libraries and programs that pip packages take for granted.

    `own` names the recipe's conda packages, whose versions are left to it.
    """
    locked = {each.name: each.version for each in packages}
    specs = [
        row["package"]
        for row in facts.table("system_libraries")
        if any(is_satisfied(Requirement(each), locked) for each in row["wheels"].split())
    ]
    unbuilt = {each.name for each in packages if not each.is_wheel}
    for row in facts.table("source_packages"):
        specs += row["conda"].split() if row["package"] in unbuilt else []
    if unbuilt and not versions.at_least(python, "3.10"):
        specs.append("libxcrypt")  # its Python.h may include crypt.h
    return [name if (name := conda.name_of(spec)) in own else spec for spec in specs]


def git(python: str) -> list[str]:
    """Return git and its pager, of which no build goes with Python 3.6's git."""
    return ["git", "less"] if versions.at_least(python, "3.7") else ["git"]
