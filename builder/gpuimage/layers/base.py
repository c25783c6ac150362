"""What a layer is, and what it may ask of the package indexes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from packaging.specifiers import SpecifierSet

from gpuimage.compat import facts
from gpuimage.compat.needs import GpuCode
from gpuimage.compat.versions import at_least
from gpuimage.host.errors import Error
from gpuimage.spec.lock import Stack


@dataclass(frozen=True)
class Release:
    version: str
    pythons: tuple[str, ...]


@dataclass(frozen=True)
class CondaRelease(Release):
    build: str
    """The start of the build string, such as `cuda129`."""
    cuda: str
    cudnn: str


class Catalog(Protocol):
    """What the package indexes offer."""

    @property
    def as_of(self) -> str | None:
        """Return the day after which a release is offered only to a pin, if there is one."""

    @property
    def pythons(self) -> tuple[str, ...]:
        """Return the Python series that conda-forge has released, newest first."""

    def releases(self, project: str, wanted: SpecifierSet) -> list[Release]:
        """Return PyPI's releases that have Linux wheels, newest first."""

    def conda_releases(self, package: str, wanted: SpecifierSet) -> list[CondaRelease]:
        """Return conda-forge's CUDA builds, newest first."""

    def cuda_of(self, requirement: str, python: str) -> tuple[str | None, str | None]:
        """Return the CUDA and cuDNN that a requirement's metadata brings in."""


@dataclass(frozen=True)
class Pins:
    """What the recipe pins. A layer needs it only where it has a range to choose from."""

    version: SpecifierSet = field(default_factory=SpecifierSet)
    cuda: str | None = None
    cudnn: str | None = None
    find_links: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layer:
    """One framework, and the ways to install it."""

    name: str
    packages: str
    """A pattern for the names under which PyPI and conda channels offer the framework."""
    newest_known: Callable[[], str]
    """The last release series in the tables."""
    stacks: Callable[[Pins, Catalog], Iterator[Stack]]
    """Every way to install a CUDA build of it, best first."""
    cpu_package: str | None = None
    """A package that holds the framework without CUDA, and is installed as it is."""
    plain_is_cpu: str = "<0"
    """The releases that have no `cpu_package`, since the plain package has no CUDA."""
    bounds: Callable[[str], tuple[str, ...]] = lambda _: ()
    """The upper bounds that a release lacks in its metadata, for its build without CUDA."""
    missing: Callable[[SpecifierSet], Error | None] = lambda _: None
    """The error for releases that have no stack, although a CUDA build of them exists."""

    def claims(self, package: str) -> bool:
        """Tell whether a normalised package name is one of this framework's."""
        return re.fullmatch(self.packages, package) is not None

    def cpu_package_of(self, version: str | None) -> str:
        is_plain = version is not None and version in SpecifierSet(self.plain_is_cpu)
        return self.name if is_plain else self.cpu_package or self.name

    def is_newer_than_tables(self, version: str) -> bool:
        return not at_least(self.newest_known(), version)


def code_from(name: str, row: facts.Row) -> tuple[GpuCode, ...]:
    return (GpuCode(name, tuple(row["sm"].split()), tuple(row["ptx"].split())),)
