"""Read `environment.yml`, and the output of `conda list`: plain, `--export` and `--explicit`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuimage.fetch import conda, sources
from gpuimage.host import secrets
from gpuimage.host.errors import Error
from gpuimage.importers import pip_files, rules, text
from gpuimage.importers.draft import WRONG_FILE_HINT, Dependency, Draft
from gpuimage.importers.section import at_line

_MAX_YAML_LENGTH = 200_000  # its parser takes a second for this much
_MAX_SPEC_LENGTH = 1_000
_ITEM_HINT = "write each package on a line of its own, like `  - scipy=1.5`"
_LISTING = re.compile(r"@explicit|# platform: \w+-\w+$|# packages in environment", re.IGNORECASE)
_SELECTOR = re.compile(r"#\s*\[(not (?:linux|unix)|win\w*|osx|arm64|aarch64)\]")
_IN_EVERY_EXPORT = {"libgcc-ng", "_libgcc_mutex", "libffi", "vs2015_runtime", "tk", "sqlite"}


def is_environment(lines: Sequence[str]) -> bool:
    key = re.compile(r"[\s{]*[\"']?(name|channels|dependencies)[\"']?\s*:(?!:)", re.IGNORECASE)
    return any(map(key.match, lines))


def is_listing(lines: Sequence[str]) -> bool:
    """Recognize `conda list` by its header, or by more of conda's `=` than pip's `==`."""
    specs = [text.uncommented(line) for line in lines]
    single = sum(bool(re.match(r"[\w.:/-]+\s*=\s*[\d*]", spec)) for spec in specs)
    return any(map(_LISTING.match, lines)) or single > sum("==" in spec for spec in specs)


def read(draft: Draft, path: Path, lines: Sequence[str]) -> None:
    """Add a file's packages to the draft, and mark them if it exports a whole environment."""
    start = len(draft.entries)
    (_environment if is_environment(lines) else _listing)(draft, path, lines)
    listed = [entry for entry in draft.entries[start:] if entry.source == "conda"]
    with_build = sum(bool(entry.build) and "*" not in entry.build for entry in listed)
    if with_build > len(listed) / 2 or len(_IN_EVERY_EXPORT & {entry.name for entry in listed}) > 1:
        draft.entries[start:] = [
            replace(entry, exported=entry.source == "conda") for entry in draft.entries[start:]
        ]


def add_spec(draft: Draft, spec: str) -> None:
    draft.add(parse_spec(draft, spec))


def parse_spec(draft: Draft, spec: str, *, is_quiet: bool = False) -> Dependency:
    """Parse a conda match spec, or a package's URL. Note a version that cannot be kept."""
    if len(spec) > _MAX_SPEC_LENGTH:
        raise Error(f"'{spec[:40]}...' is too long for a conda package", WRONG_FILE_HINT)
    channel, _, plain = re.sub(r"\s*=\s*", "=", spec.lower()).rpartition("::")
    if file := re.fullmatch(r"(.*)/[\w-]+/(.+)-(.+)-(.+)\.(conda|tar\.bz2)(#.*)?", plain):
        channel, plain = file[1].rpartition("/")[2], "=".join(file.group(2, 3, 4))
    if plain.endswith("=pypi_0"):
        return pip_files.parse_requirement(re.sub("=+", "==", plain.removesuffix("=pypi_0")))
    if re.match(r"[\w.-]+\[[\w ,.-]+\]", plain):  # conda's brackets hold `key=value`
        draft.note(spec, "taken from PyPI: only pip has extras")
        return pip_files.parse_requirement(re.sub(r"(?<=\])=([\d.]+)$", r"==\1.*", plain))
    parsed = conda.parse_spec(plain)
    name, version = str(parsed.name.normalized), str(parsed.version or "*")
    try:
        versions = _specifiers(version)
    except InvalidSpecifier:
        versions = SpecifierSet()
        if not (is_quiet or rules.reason_to_drop("conda", name, exported=True)):
            draft.note(f"{name} {version}", "left unpinned: its version has an unusual form")
    return Dependency("conda", name, versions, parsed.build or "", secrets.redact(channel))


def add_channel(draft: Draft, channel: str) -> None:
    if channel.lower() not in (sources.CHANNEL, "nodefaults"):
        draft.note(
            f"channel {secrets.redact(channel.lower())}",
            f"dropped: packages come from {sources.CHANNEL} and PyPI",
        )


def _specifiers(version: str) -> SpecifierSet:
    """Convert a conda version to pip's syntax. A full release (`1.7.1.*`) needs no star."""
    parts = (re.sub(r"^(?=\d)", "==", part) for part in version.split(",") if part != "*")
    return SpecifierSet(",".join(re.sub(r"(\d\.\d+\.\d+)\.\*$", r"\1", part) for part in parts))


def _listing(draft: Draft, path: Path, lines: Sequence[str]) -> None:
    for number, line in text.statements(lines):
        spec = text.uncommented(line)
        if columns := re.fullmatch(r"([\w.-]+)\s+(\d\S*)\s+(\w\S*)(\s+\S+)?", spec):
            spec = "=".join(columns.group(1, 2, 3))
        if spec.lower() != "@explicit":
            with at_line(path, number):
                add_spec(draft, spec)


def _environment(draft: Draft, path: Path, lines: Sequence[str]) -> None:
    seen = set()
    for key, value in _pairs(path, _compose(path, lines)):
        if key in seen:
            draft.note(f"{key}:", "it is given twice; both are read")
        seen.add(key)
        if key == "name":
            name = _scalar(path, value).replace("\\", "/").rpartition("/")[2]
            draft.name = draft.name or (None if name.lower() in ("base", "null") else name)
        elif key == "channels":
            for item in _items(path, value):
                add_channel(draft, _scalar(path, item))
        elif key == "dependencies":
            _dependencies(draft, path, lines, value)
        elif key == "pip":
            _pip(draft, path, value)
        elif key == "variables":
            for name, item in _pairs(path, value, lowercase=False):
                draft.env[name] = _scalar(path, item)
        else:
            draft.note(f"{key}:", "dropped: a recipe has no such key")
    if "dependencies" not in seen:
        raise Error(f"{path} has no `dependencies:`", WRONG_FILE_HINT)


def _dependencies(draft: Draft, path: Path, lines: Sequence[str], node: yaml.Node) -> None:
    for item in _items(path, node):
        for key, value in (
            _pairs(path, item) if isinstance(item, yaml.MappingNode) else [("", item)]
        ):
            if key == "pip":
                _pip(draft, path, value)
                continue
            spec, number = _scalar(path, value), value.start_mark.line
            with at_line(path, number + 1):
                if key in ("sel(win)", "sel(osx)") or _SELECTOR.search(lines[number]):
                    draft.note(spec, "dropped: it is for another platform")
                elif key not in ("", "sel(linux)", "sel(unix)"):
                    raise Error(f"'{key}:' is not valid among the dependencies", _ITEM_HINT)
                elif spec:
                    add_spec(draft, spec)


def _pip(draft: Draft, path: Path, node: yaml.Node) -> None:
    reader = pip_files.PipReader(draft, lambda name: path.parent / name.removeprefix("file:"))
    for item in _items(path, node):
        line = _scalar(path, item)
        with at_line(path, item.start_mark.line + 1):
            reader.line(line)


def _compose(path: Path, lines: Sequence[str]) -> yaml.Node:
    """Parse YAML to nodes, which have line numbers, keep `3.10` as text and expand no alias."""
    document = "\n".join(
        re.sub(r"(?<=\S)[ \t]+", " ", line) if "\t" in line else line for line in lines
    )
    if len(document) > _MAX_YAML_LENGTH:
        raise Error(f"{path} is far too large for an environment", WRONG_FILE_HINT)
    try:
        node = yaml.compose(document, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "flow" in str(error.context) else error.problem_mark
        number = min(mark.line if mark else 0, document.rstrip().count("\n")) + 1
        raise Error(
            f"{path}, line {number}: not valid YAML: {error.problem}",
            f"indent with spaces, and {_ITEM_HINT}",
        ) from None
    except yaml.reader.ReaderError as error:
        number = document.count("\n", 0, error.position) + 1
        raise Error(
            f"{path}, line {number}: {error.reason}", "remove the control character"
        ) from None
    except RecursionError:
        raise Error(f"{path} is nested too deeply", WRONG_FILE_HINT) from None
    return node or yaml.MappingNode("", [])


def _pairs(
    path: Path, node: yaml.Node, *, lowercase: bool = True
) -> Iterator[tuple[str, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode) and node.value:
        raise _type_error(path, node, "`key: value`")
    for key, value in node.value:
        name = _scalar(path, key)
        yield name.lower() if lowercase else name, value


def _items(path: Path, node: yaml.Node) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode) and node.value:
        raise _type_error(path, node, "a list")
    return list(node.value)


def _scalar(path: Path, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _type_error(path, node, "plain text")
    return str(node.value).strip()


def _type_error(path: Path, node: yaml.Node, expected: str) -> Error:
    return Error(
        f"{path}, line {node.start_mark.line + 1}: {expected} is expected here", _ITEM_HINT
    )
