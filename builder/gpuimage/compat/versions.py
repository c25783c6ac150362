"""Dotted numbers: CUDA and driver versions, and compute capabilities."""

import re
from functools import cache

from gpuimage.host.errors import Error

TEGRA = ("5.3", "6.2", "7.2", "8.7")  # Jetson runs no other card's machine code (jax#40492)
_FORMS = {
    "capability": (r"[0-9]{1,2}\.[0-9]", "8.6"),
    "driver": (r"[0-9]{3,4}(\.[0-9]+){0,2}|[0-9]{1,2}(\.[0-9]{1,2})?", "535.104 (or CUDA's 12.2)"),
}


@cache
def numbers(version: str) -> tuple[int, ...]:
    """Return the leading numbers: (2, 1, 0) for `2.1.0+cu118`, (9, 0) for `9.0a`."""
    match = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return tuple(map(int, match[0].split("."))) if match else (0,)


def major(version: str) -> int:
    return numbers(version)[0]


def series(version: str) -> str:
    """Return `2.3` for `2.3.4`."""
    return ".".join(map(str, numbers(version)[:2]))


def at_least(version: str, floor: str) -> bool:
    """Compare as far as both are given: driver `570` may well be `570.26`."""
    left, right = numbers(version), numbers(floor)
    return left[: len(right)] >= right[: len(left)]


def in_range(version: str, since: str, before: str) -> bool:
    """Order whole versions, so that release `0.7` is before `0.7.2`. A blank sets no bound."""
    own = _with_post(version)
    return _with_post(since) <= own and (not before or own < _with_post(before))


@cache
def _with_post(version: str) -> tuple[tuple[int, ...], int]:
    post = re.search(r"\.post([0-9]{1,9})", version)
    return numbers(version), int(post[1]) if post else -1


def agree(one: str, other: str) -> bool:
    """Tell whether two versions can be the same: `7.6` agrees with `7.6.5` and with `7`."""
    return at_least(one, other) and at_least(other, one)


def serves(target: str, capability: str, *, portable: bool) -> bool:
    """Tell whether a card runs the machine code for a target or, if `portable`, its PTX."""
    built, card = numbers(target), numbers(capability)
    if target.endswith("a"):
        return built == card
    if portable and not target.endswith("f"):
        return built <= card
    if capability in TEGRA:
        return built == card
    return built[0] == card[0] and built <= card


def checked(text: str | None, kind: str, where: str | None = None) -> str | None:
    """Return `text` if it is a well-formed `capability` or `driver`, else raise."""
    pattern, example = _FORMS[kind]
    if text is not None and not re.fullmatch(pattern, text):
        prefix = f"{where}: " if where else ""
        raise Error(f"{prefix}'{text}' is not a valid {kind}", f"write it like {example}")
    return text
