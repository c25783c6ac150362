"""An image's manifest: what it holds, and what it needs of a GPU."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from gpuimage.compat.verdict import GpuCode, Needs
from gpuimage.errors import Failure

FORMAT = 1
OBJECT_NAME = "gpuimage-manifest.json"


@dataclass(frozen=True)
class Manifest:
    name: str
    frameworks: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    code: tuple[GpuCode, ...] = ()
    packages: tuple[Mapping[str, str], ...] = ()
    """Each has `name`, `version` and `source`, and `sha256` where it is known."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that the recipe and its layers set."""
    recipe: str | None = None
    lock: str | None = None
    """The digests of the recipe and of the lock. An image that gpuimage did not build has none."""
    builder: str | None = None
    editable: Mapping[str, str] = field(default_factory=dict)
    """Where each editable project is bound, and its path from the recipe's folder."""
    cached: tuple[str, ...] = ()
    """The names at the top of the image's cache."""

    @property
    def needs(self) -> Needs:
        return Needs(self.cuda, self.cudnn, self.code)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self), separators=(",", ":"))


def parse(text: str | bytes, where: str) -> Manifest:
    """Read a manifest, which may come from anyone."""
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise Failure(f"{where} was made by a newer gpuimage", "upgrade gpuimage")
        return Manifest(
            name=_text(data["name"]),
            frameworks=_texts(data.get("frameworks", {})),
            python=_version(data.get("python")),
            cuda=_version(data.get("cuda")),
            cudnn=_version(data.get("cudnn")),
            code=tuple(map(_code, data.get("code", ()))),
            packages=tuple(map(_package, data.get("packages", ()))),
            env=_texts(data.get("env", {})),
            recipe=data.get("recipe") and _text(data["recipe"]),
            lock=data.get("lock") and _text(data["lock"]),
            builder=data.get("builder") and _text(data["builder"]),
            editable={_plain(k, "/src/"): v for k, v in _texts(data.get("editable", {})).items()},
            cached=tuple(map(_plain, data.get("cached", ()))),
        )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise Failure(f"{where} has a damaged manifest", "build or pull the image again") from None


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _plain(path: str, folder: str = "") -> str:
    """One name, in this folder."""
    if not re.fullmatch(rf"{folder}(?!\.\.?$)[^/\0]+", path):
        raise ValueError(path)
    return path


def _texts(value: dict[str, object]) -> dict[str, str]:
    return {name: _text(item) for name, item in value.items()}


def _version(value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}[af]?", value):
        raise ValueError(value)
    return value


def _code(data: dict[str, Any]) -> GpuCode:
    sm, ptx = (tuple(_text(_version(each)) for each in data[kind]) for kind in ("sm", "ptx"))
    return GpuCode(_text(data["name"]), sm, ptx)


def _package(data: dict[str, object]) -> dict[str, str]:
    return {key: _text(data[key]) for key in ("name", "version", "source")} | _texts(data)
