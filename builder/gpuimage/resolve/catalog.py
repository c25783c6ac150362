"""What PyPI and conda-forge offer."""

import re
from collections import defaultdict
from functools import cache, cached_property

import pypi_simple
import requests
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from gpuimage import conda, download, sources
from gpuimage.compat import versions
from gpuimage.errors import Conflict, Failure
from gpuimage.layers import nvidia
from gpuimage.layers.base import CondaRelease, Release
from gpuimage.resolve import wheels
from gpuimage.resolve.wheels import WheelResolver
from gpuimage.sources import NETWORK_HINT, Sources

OLDEST_PYTHON = "3.6"


class Indexes:
    """The `Catalog` that the layers consult."""

    def __init__(self, origin: Sources, channel: conda.Channel, uv: WheelResolver) -> None:
        self._origin = origin
        self._channel = channel
        self._uv = uv
        self._files = cache(self._fetch_files)
        self.cuda_of = cache(self._cuda_of)

    @cached_property
    def pythons(self) -> tuple[str, ...]:
        """Those that conda-forge has released, newest first."""
        found = {str(record.version) for record in self._channel.records(["python"])}
        final = {versions.series(each) for each in found if re.fullmatch(r"[0-9.]+", each)}
        return _newest_first({each for each in final if versions.at_least(each, OLDEST_PYTHON)})

    def releases(self, project: str, wanted: SpecifierSet) -> list[Release]:
        pythons: dict[Version, set[str]] = defaultdict(set)
        in_time = set()
        for file in self._files(project):
            try:
                _, version, _, tags = parse_wheel_filename(file.filename)
            except InvalidWheelFilename:
                continue
            if version in wanted and not version.is_prerelease and not version.local:
                pythons[version] |= {p for p in self.pythons if not tags.isdisjoint(wheels.tags(p))}
                in_time |= {version} if conda.is_by(file.upload_time, self._uv.as_of) else set()
        return [
            Release(str(version), _newest_first(pythons[version]))
            for version in sorted(in_time or (pythons if _pins(wanted) else ()), reverse=True)
            if pythons[version]
        ]

    def conda_releases(self, package: str, wanted: SpecifierSet) -> list[CondaRelease]:
        pythons: dict[tuple[str, str, str, str], set[str]] = defaultdict(set)
        for record in self._channel.records([package]):
            if not (_pins(wanted) or conda.is_by(record.timestamp, self._uv.as_of)):
                continue
            build = re.match(r"(cuda(\d+)(\d)).*py(\d)(\d+)", str(record.build))
            cudnn = re.search(r"\b(?:lib)?cudnn >=(\d+\.\d+)", " ".join(record.depends))
            if build and cudnn and wanted.contains(str(record.version)):
                key = (str(record.version), build[1], f"{build[2]}.{build[3]}", cudnn[1])
                pythons[key].add(f"{build[4]}.{build[5]}")
        found = [CondaRelease(key[0], _newest_first(p), *key[1:]) for key, p in pythons.items()]
        return sorted(found, key=lambda r: (Version(r.version), Version(r.cuda)), reverse=True)

    def _cuda_of(self, requirement: str, python: str) -> tuple[str | None, str | None]:
        try:
            resolved = self._uv.resolve([requirement], python)
        except Conflict:
            return None, None
        return nvidia.installed({package.name: package.version for package in resolved})

    def _fetch_files(self, project: str) -> list[pypi_simple.DistributionPackage]:
        self._origin.require_network(f"choosing a release of {project} needs the package index")
        endpoint = self._origin.mirrors.get("pypi", pypi_simple.PYPI_SIMPLE_ENDPOINT)
        session = download.session(self._origin)
        try:
            with pypi_simple.PyPISimple(endpoint, session=session) as index:
                page = index.get_project_page(project, timeout=sources.timeout())
        except pypi_simple.NoSuchProjectError:
            return []
        except requests.RequestException as error:
            raise Failure(f"cannot reach PyPI: {download.cause(error)}", NETWORK_HINT) from None
        return [file for file in page.packages if not file.is_yanked]


def _pins(wanted: SpecifierSet) -> bool:
    """A pin holds even if its release is later than the recipe's date."""
    return any(each.operator == "==" for each in wanted)


def _newest_first(pythons: set[str]) -> tuple[str, ...]:
    return tuple(sorted(pythons, key=versions.numbers, reverse=True))
