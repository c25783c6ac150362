"""What PyPI and conda-forge offer."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from gpuimage.compat import versions
from gpuimage.fetch import conda
from gpuimage.host.errors import Conflict
from gpuimage.layers import nvidia
from gpuimage.layers.base import CondaRelease, Release
from gpuimage.resolve import wheel_tags
from gpuimage.resolve.pythons import by_calendar
from gpuimage.resolve.waiting import announced
from gpuimage.resolve.wheels import WheelResolver

OLDEST_PYTHON = "3.6"


class Indexes:
    """The `Catalog` that the layers consult."""

    def __init__(self, channel: conda.Channel, uv: WheelResolver) -> None:
        self._channel = channel
        self._uv = uv
        self.cuda_of = cache(self._cuda_of)

    @property
    def as_of(self) -> str | None:
        return self._uv.as_of

    @cached_property
    def pythons(self) -> tuple[str, ...]:
        """Return the Python series that conda-forge has released, newest first."""
        with announced("reading conda-forge's index"):
            found = {str(record.version) for record in self._channel.records(["python"])}
        final = {versions.series(each) for each in found if re.fullmatch(r"[0-9.]+", each)}
        return _newest_first({each for each in final if versions.at_least(each, OLDEST_PYTHON)})

    def releases(self, project: str, wanted: SpecifierSet) -> list[Release]:
        pythons: dict[Version, set[str]] = defaultdict(set)
        in_time = set()
        self._uv.pypi.prefetch([project])
        released = self.pythons  # conda's index loads meanwhile
        for file in self._uv.pypi.files(project):
            version, served = _wheel(file.filename)
            if version and version in wanted and not version.is_prerelease and not version.local:
                pythons[version] |= served.intersection(released)
                in_time |= (
                    {version} if conda.is_uploaded_by(file.upload_time, self._uv.as_of) else set()
                )
        return [
            Release(str(version), _newest_first(pythons[version]))
            for version in sorted(in_time or (pythons if _is_pinned(wanted) else ()), reverse=True)
            if pythons[version]
        ]

    def conda_releases(self, package: str, wanted: SpecifierSet) -> list[CondaRelease]:
        pythons: dict[tuple[str, str, str, str], set[str]] = defaultdict(set)
        for record in self._channel.records([package]):
            if not (_is_pinned(wanted) or conda.is_uploaded_by(record.timestamp, self._uv.as_of)):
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


class WithoutConda(Indexes):
    """A guess at the catalog, for the time until conda-forge's index has loaded."""

    @cached_property
    def pythons(self) -> tuple[str, ...]:
        return _newest_first(set(by_calendar()))

    def conda_releases(self, package: str, wanted: SpecifierSet) -> list[CondaRelease]:
        return []


@cache
def _wheel(file_name: str) -> tuple[Version | None, frozenset[str]]:
    """Return a wheel's version, and the Pythons that take it in an image."""
    if re.search(r"linux\w*_x86_64|-any\.", file_name):  # parsing all the others is slow
        with suppress(InvalidWheelFilename):
            _, version, _, tags = parse_wheel_filename(file_name)
            return version, frozenset(p for p in by_calendar() if wheel_tags.suits(tags, p))
    return None, frozenset()


def _is_pinned(wanted: SpecifierSet) -> bool:
    """Tell whether a version is pinned, which holds even past the recipe's date."""
    return any(each.operator == "==" for each in wanted)


def _newest_first(pythons: set[str]) -> tuple[str, ...]:
    return tuple(sorted(pythons, key=versions.numbers, reverse=True))
