"""GPU models, by the names that people and clusters give them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from gpuimage.compat import facts, versions
from gpuimage.compat.verdict import Gpu, Needs, judge

if TYPE_CHECKING:
    from gpuimage.spec.site import GpuType

_BRANDS = frozenset({"nvidia", "tesla", "geforce", "gpu"})


class Model(NamedTuple):
    name: str
    capability: str
    architecture: str


def known() -> list[Model]:
    return [Model(r["model"], r["capability"], r["architecture"]) for r in facts.table("gpus")]


def identify(name: str) -> Model | None:
    """The model that a name settles, if it does.

    `Tesla_V100-SXM2-32GB`, `v100s` and `nvidia_a100_3g.20gb` do. `tesla`, `3g.40gb` and
    `rtx6000` (a Quadro, or an Ada) do not.
    """
    matches = list(_matches(_tokens(name)))
    found = {
        model
        for span, model in matches
        if not any(set(span) < set(wider) for wider, _ in matches)  # `l40` inside `l40s`
    }
    return min(found) if len({model.capability for model in found}) == 1 else None


def gpu(name: str, driver: str | None = None) -> Gpu:
    """A GPU from a model's name, or from a capability written as `8.6` or `sm_86`."""
    if match := re.fullmatch(r"(?:sm_?|cc)([0-9]{1,2})([0-9])|([0-9]{1,2})\.([0-9])", name.lower()):
        return Gpu(name, ".".join(filter(None, match.groups())), driver)
    model = identify(name)
    return Gpu(model.name, model.capability, driver) if model else Gpu(name, None, driver)


def of_site(kind: "GpuType") -> Gpu:
    """What a site file states, and for the rest what the model's or the GRES name settles."""
    named = gpu(kind.model or kind.gres, kind.driver)
    return Gpu(kind.model or named.name, kind.capability or named.capability, kind.driver)


def served_by(needs: Needs) -> list[str]:
    """The compute capabilities that run an image without a JIT."""
    every = sorted({model.capability for model in known()}, key=versions.numbers)
    return [each for each in every if judge(needs, Gpu(each, each)).outcome == "runs"]


def architecture(capability: str) -> str:
    return next((m.architecture for m in known() if m.capability == capability), capability)


def _tokens(name: str) -> list[str]:
    """Runs of letters and of digits. A `|` stands where the name has a separator."""
    plain = re.sub(r"([0-9]+c\.)?[0-9]+g\.[0-9]+gb|(?<![a-z0-9])[0-9]+ ?gb?\b", " ", name.lower())
    words = (re.findall(r"[a-z]+|[0-9]+", word) for word in re.split(r"[^a-z0-9]+", plain))
    tokens = [token for word in words for token in ("|", *word)]
    brand = f"^({'|'.join(_BRANDS)})"
    return [bare for token in tokens if (bare := re.sub(brand, "", token))]


def _matches(tokens: list[str]) -> Iterator[tuple[range, Model]]:
    """Every run of tokens that spells a model and does not start in the middle of a word."""
    for start in (n + 1 for n, token in enumerate(tokens) if token == "|"):
        for end in range(start + 1, len(tokens) + 1):
            if "|" not in (tokens[start], tokens[end - 1]):
                for model in _spellings().get("".join(tokens[start:end]).replace("|", ""), ()):
                    yield range(start, end), model


@cache
def _spellings() -> dict[str, list[Model]]:
    spellings: dict[str, list[Model]] = {}
    for model, row in zip(known(), facts.table("gpus"), strict=True):
        for spelling in ("".join(_tokens(model.name)).replace("|", ""), *row["also"].split()):
            spellings.setdefault(spelling, []).append(model)
    return spellings
