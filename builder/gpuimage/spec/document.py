"""Reading text and TOML as people save them, with errors that name the file and the key."""

import codecs
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gpuimage.errors import Failure, choices

MAX_BYTES = 4_000_000


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}", "check the path") from None
    if len(raw) > MAX_BYTES:
        raise Failure(f"{path} is larger than {MAX_BYTES // 10**6} MB", "is it the right file?")
    text = _decode(raw)
    if "\0" in text:
        raise Failure(f"{path} is not a text file", "is it the right file?")
    # DOS ends a file with Ctrl-Z; text pasted from a web page has no-break spaces.
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\xa0", " ")
    return re.sub(r"\r+\n|\r", "\n", text)


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return raw.decode("utf-32", "ignore")
    whole = raw[: len(raw) // 2 * 2]  # Unix tools add one stray newline byte to UTF-16
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return whole.decode("utf-16", "replace")
    if re.match(rb"([^\0]\0){2}", raw):
        return whole.decode("utf-16-le", "replace")
    if re.match(rb"(\0[^\0]){2}", raw):
        return whole.decode("utf-16-be", "replace")
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def parse_toml(text: str, where: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text, parse_float=str)  # `python = 3.10` is not 3.1
    except ValueError as error:  # also for a number with thousands of digits
        raise Failure(
            f"{where} is not valid TOML: {error}", 'text needs straight quotes: cuda = "12.4"'
        ) from None
    except RecursionError:
        raise Failure(f"{where} is nested too deeply", "is it the right file?") from None


class Table:
    """One table of a document. Keys match in any letter case, and an unknown key is an error."""

    def __init__(self, data: Mapping[str, Any], where: str, keys: Collection[str]) -> None:
        self.where = where
        self._data: dict[str, Any] = {}
        for written, value in data.items():
            key = written.strip().lower().replace("-", "_")
            if key not in keys:
                raise Failure(f"{where}: unknown key '{written}'", choices(key, keys))
            if key in self._data:
                raise Failure(f"{where}: '{key}' is given twice", "remove one of them")
            self._data[key] = value

    @classmethod
    def parse(cls, text: str, where: str, keys: Collection[str], newest: int) -> "Table":
        """A whole document, whose `format` must be one that this release knows."""
        data = parse_toml(text, where)
        written = next((data.pop(key) for key in list(data) if key.lower() == "format"), 1)
        if not str(written).isdigit() or int(written) < 1:
            raise Failure(f"{where}: '{written}' is not a format number", "write: format = 1")
        if int(written) > newest:
            raise Failure(
                f"{where} has format {written}, and this gpuimage reads up to {newest}",
                "upgrade gpuimage",
            )
        return cls(data, where, ["format", *keys])

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def text(self, key: str) -> str | None:
        value = self._data.get(key)
        return None if value is None else self._scalar(key, value).strip() or None

    def required(self, key: str) -> str:
        if (value := self.text(key)) is None:
            raise Failure(f"{self.where}: '{key}' is missing", f'add: {key} = "..."')
        return value

    def choice(self, key: str, valid: Collection[str]) -> str | None:
        value = (self.text(key) or "").lower()
        if value and value not in valid:
            raise Failure(f"{self.where}: '{value}' is not a valid {key}", choices(value, valid))
        return value or None

    def number(self, key: str) -> int:
        value = self.text(key) or "0"
        if not value.isdecimal():
            raise self._wrong(key, "a whole number", "1")
        return int(value)

    def flag(self, key: str) -> bool | None:
        value = self._data.get(key)
        if value is not None and not isinstance(value, bool):
            raise self._wrong(key, "true or false", "true")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        value = self._data.get(key, [])
        items = value if isinstance(value, list) else [value]
        return tuple(text for item in items if (text := self._scalar(key, item).strip()))

    def mapping(self, key: str) -> dict[str, str]:
        """A table whose keys and values are the user's own, and are kept exactly."""
        value = self._data.get(key, {})
        if not isinstance(value, dict):
            raise self._wrong(key, "a table", '{ NAME = "value" }')
        return {
            name: str(item).lower() if isinstance(item, bool) else self._scalar(name, item)
            for name, item in value.items()
        }

    def table(self, key: str, keys: Collection[str]) -> "Table":
        value = self._data.get(key, {})
        if not isinstance(value, dict):
            raise self._wrong(key, "a table", "{ ... }")
        return Table(value, f"{self.where}, [{key}]", keys)

    def tables(self, key: str, keys: Collection[str]) -> list["Table"]:
        value = self._data.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise self._wrong(key, "a list of tables", "[{ ... }]")
        return [Table(item, f"{self.where}, {key} #{n}", keys) for n, item in enumerate(value, 1)]

    def _scalar(self, key: str, value: object) -> str:
        if isinstance(value, bool | list | dict) or "\0" in str(value):
            raise self._wrong(key, "text", '"..."')
        return str(value)

    def _wrong(self, key: str, kind: str, example: str) -> Failure:
        return Failure(f"{self.where}: '{key}' must be {kind}", f"write: {key} = {example}")


def to_toml(data: Mapping[str, Any]) -> str:
    """Plain data as TOML, without its empty values and with one line for each listed table."""
    import tomlkit

    def filled(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value not in (None, (), [], {})}

    def item(value: Any) -> Any:
        if isinstance(value, Mapping):
            inline = tomlkit.inline_table()
            inline.update({key: item(part) for key, part in filled(value).items()})
            return inline
        if isinstance(value, list | tuple):
            array = tomlkit.array()
            array.extend(map(item, value))
            return array
        if isinstance(value, str) and "\x1b" in value:  # tomlkit writes TOML 1.1's `\e`
            escaped = "".join(f"\\U{ord(character):08x}" for character in value)
            return tomlkit.string(escaped, escape=False)
        return value

    document = tomlkit.document()
    for key, value in sorted(filled(data).items(), key=lambda pair: isinstance(pair[1], Mapping)):
        if isinstance(value, Mapping):
            document[key] = {name: item(part) for name, part in filled(value).items()}
        else:
            document[key] = entry = item(value)
            if isinstance(value, list | tuple):
                entry.multiline(len(entry.as_string()) > 80)
    return tomlkit.dumps(document)
