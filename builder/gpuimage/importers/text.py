"""Small pieces of syntax that several formats share."""

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


def statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line with its continuations and its number, without blank lines and comment lines."""
    first, parts = 0, []
    for number, line in enumerate(lines, 1):
        if not line or line.lstrip().startswith("#"):
            continue
        first = first or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield first, "".join(parts).strip()
            first, parts = 0, []
    if parts:
        yield first, "".join(parts).strip()


def uncommented(line: str) -> str:
    return re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip()


def cuda_in(text: str) -> str | None:
    """The CUDA of `cu118`, `cuda11.7`, `cuda-10-1`, `cuda12x` or `cu12`. It may be a bare major."""
    match = re.search(
        r"(?<![a-z])cu(?:da)?[-_:]?(?:(\d\d?)[._-](\d)(?!\d)|(1\d|[7-9])(\d)?(?!\d))", text.lower()
    )
    if match is None:
        return None
    if match[1] and ("." in match[0] or re.match(r"cuda-\d+-", match[0])):
        return f"{match[1]}.{match[2]}"
    return match[1] or ".".join(filter(None, match.group(3, 4)))  # `cuda12_0` is build number 0


def cudnn_in(text: str) -> str | None:
    """The cuDNN of `cudnn7`, `cudnn7.6.5` or `cudnn86`."""
    match = re.search(r"cudnn[-_:]?([5-9])(?:\.(\d+)|(\d))?", text.lower())
    return ".".join(filter(None, match.groups())) if match else None


def python_in(text: str) -> str | None:
    """The Python of `py38`, `py3.10` or `python3.9`."""
    match = re.search(r"(?<![a-z])py(?:thon)?[-:]?([23])\.?(\d\d?)(?!\d)", text.lower())
    return f"{match[1]}.{match[2]}" if match else None


def pinned(versions: SpecifierSet) -> str | None:
    """The version or series that these settle on: `2.3` for `==2.3.*` and for `~=2.3.1`."""
    found = [each.version.removesuffix(".*") for each in versions if each.operator[:2] == "=="]
    found += [
        each.version.rpartition(".")[0]
        for each in versions
        if each.operator == "~=" and each.version.count(".") > 1
    ]
    return max(found, key=len, default=None)


def can_hold(versions: SpecifierSet) -> bool:
    """Whether any version satisfies these. If one does, so does one at or just above a bound."""
    try:
        bounds: Sequence[Version] = [Version(each.version.removesuffix(".*")) for each in versions]
    except InvalidVersion:
        return True
    nearby = (Version(f"{bound.base_version}.0.0.1") for bound in bounds)
    return any(
        versions.contains(each, prereleases=True) for each in (Version("0"), *bounds, *nearby)
    )
