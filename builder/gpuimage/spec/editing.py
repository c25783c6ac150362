"""Change the lists of a TOML document, and nothing else in it."""

import re
from collections.abc import Collection

import tomlkit
from tomlkit.items import Array

from gpuimage.spec.document import to_toml


class Editor:
    def __init__(self, text: str) -> None:
        self._document = tomlkit.parse(text if text.endswith("\n") else f"{text}\n")

    def text(self) -> str:
        return self._document.as_string()

    def items(self, key: str) -> list[str]:
        value = self._document.get(self._written(key), [])
        items = value if isinstance(value, list) else [value]
        return [text for item in items if (text := str(item).strip())]

    def replace(self, key: str, old: Collection[str], new: str | None) -> None:
        """Put `new` in the place of the first of `old`, or at the end, and remove the others."""
        if self._written(key) not in self._document:
            if new:
                self._start(key, new)
            return
        if not old and not new:
            return
        array = self._array(self._written(key))
        places = [place for place, item in enumerate(array) if str(item).strip() in old]
        if new and places:
            array[places.pop(0)] = new
        elif new:
            array.append(new)
        for place in reversed(places):
            del array[place]

    def _written(self, key: str) -> str:
        return next((each for each in self._document if each.strip().lower() == key), key)

    def _array(self, key: str) -> Array:
        value = self._document[key]
        if isinstance(value, Array):
            return value
        array = tomlkit.array()
        array.append(str(value))
        self._document[key] = array
        return array

    def _start(self, key: str, item: str) -> None:
        """A new list goes below its commented example, or else above the first table."""
        line, text = to_toml({key: [item]}), self.text()
        example = re.search(rf"^# {key} = .*\n", text, re.MULTILINE)
        if example and not re.search(r"^\s*\[|\"\"\"|'''", text[: example.start()], re.MULTILINE):
            self._document = tomlkit.parse(text[: example.end()] + line + text[example.end() :])
        else:
            self._document[key] = tomlkit.parse(line)[key]
