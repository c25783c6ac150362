"""Evaluate environment markers for an image: CPython on Linux x86-64."""

from collections.abc import Collection

from packaging.markers import Marker, UndefinedComparison

from gpuimage.compat.versions import series

_LINUX = {
    **{"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"},
    **{"platform_machine": "x86_64", "platform_release": "5", "platform_version": "5"},
    **{"implementation_name": "cpython", "platform_python_implementation": "CPython"},
}


def holds(
    marker: Marker | None, python: str, extras: Collection[str] = (), groups: Collection[str] = ()
) -> bool:
    """Return whether a marker holds with these extras and groups. An undefined one does."""
    full = f"{series(python)}.99"
    environment: dict[str, str | frozenset[str]] = {
        **_LINUX,
        **{"python_version": series(python), "python_full_version": full},
        **{"implementation_version": full, "dependency_groups": frozenset(groups)},
        **dict.fromkeys(("extra", "extras"), frozenset(extras)),
    }
    try:
        return marker is None or marker.evaluate(environment)
    except (UndefinedComparison, KeyError):
        return True
