"""Read environment markers and ranges of Python versions."""

from contextlib import suppress
from functools import lru_cache

from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuimage.compat.versions import series
from gpuimage.host.errors import Error
from gpuimage.importers import text

_MAX_RANGE_LENGTH = 500


@lru_cache(maxsize=4096)  # a lock file repeats a few long markers many times
def parse(written: str) -> Marker | None:
    """Parse a marker, or return None for an empty one."""
    try:
        return Marker(written) if written.strip() else None
    except (InvalidMarker, RecursionError):
        raise Error(
            f"'{written[:100]}' is not an environment marker", "write it like os_name == 'posix'"
        ) from None


def python_range(written: str) -> SpecifierSet:
    with suppress(InvalidSpecifier):
        if len(written) < _MAX_RANGE_LENGTH:
            return SpecifierSet(written)
    raise Error(f"'{written[:100]}' is not a range of Python versions", "write it like >=3.10")


def allows(versions: SpecifierSet, python: str) -> bool:
    """Return whether a range has any release of this Python series."""
    return text.is_satisfiable(versions & f"=={series(python)}.*")
