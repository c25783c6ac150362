"""`requirements.txt`, `pip freeze` and `pip list`, and the arguments of `pip install`."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuimage import sources
from gpuimage.errors import Failure
from gpuimage.importers import text
from gpuimage.importers.draft import RIGHT_FILE, Draft, Entry, Rank, at_line

_INCLUDES = ("-r", "--requirement", "--requirements")
_CONSTRAINTS = ("-c", "--constraint", "--constraints")
_EDITABLES = ("-e", "--editable")
_INDEXES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--index")
_WITH_VALUE = (
    *(*_INCLUDES, *_CONSTRAINTS, *_EDITABLES, *_INDEXES, "-t", "--target", "--prefix", "--root"),
    *("--trusted-host", "--no-binary", "--only-binary", "--use-feature", "--use-deprecated"),
    *("--timeout", "--default-timeout", "--retries", "--cache-dir", "--proxy", "--hash", "--src"),
    *("--upgrade-strategy", "--progress-bar", "--root-user-action", "--python", "--torch-backend"),
    *("--global-option", "--install-option", "-C", "--config-settings", "--index-strategy"),
)
_LONGEST_REQUIREMENT = 3_000  # uv's exports have markers of many lines' length
_NO_MATTER = re.compile(r"-[qvU]+|--(quiet|verbose|upgrade|no-cache(-dir)?|user|system)")
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar\.\w+)$")
_RELEASE = re.compile(r"([\w.-]+?)-v?(\d[\w.+!]*?)(-.*\.whl|\.zip|\.tgz|\.tar\.\w+)")
_NAMED = re.compile(r"([\w.-]+)\s*(\[[\w\s,.-]*\])?\s*@\s*(?=[\w+]+:/|file:|[./$])")

Locate = Callable[[str], Path | None]
"""Finds what a path in the file stands for on this machine."""


def beside(path: Path) -> Locate:
    return lambda name: path.parent / name


def read(draft: Draft, path: Path, lines: Sequence[str], *, constraint: bool = False) -> None:
    reader = Pip(draft, beside(path), constraint)
    is_table = any(re.fullmatch(r"-{5,} -{3,}[ -]*", line) for line in lines[:5])
    for number, line in text.statements(lines):
        if is_table:
            row = re.match(r"([\w.-]+)\s+(\d\S*)", line)
            line = f"{row[1]}=={row[2]}" if row else ""
        with at_line(path, number):
            reader.line(line)


@dataclass(frozen=True)
class Pip:
    draft: Draft
    locate: Locate
    constraint: bool = False

    def line(self, line: str) -> None:
        """One line of a requirements file."""
        requirement, *options = re.split(
            r"(?:^|\s)(?=-[a-zA-Z-])", text.uncommented(line), maxsplit=1
        )
        if requirement:
            self.requirement(requirement)
        try:
            self.arguments(shlex.split("".join(options).replace("\\", "/")))
        except ValueError:
            raise Failure("a quotation mark is not closed", "close it, or remove it") from None

    def arguments(self, words: Sequence[str]) -> None:
        for option, value in _options(words):
            if option is None:
                self.requirement(value)
            elif option in _EDITABLES:
                self._link(value, editable=True)
            elif option in _INCLUDES + _CONSTRAINTS:
                self._include(value, self.constraint or option in _CONSTRAINTS)
            elif option in (*_INDEXES, "--torch-backend"):
                self.index(value)
            elif option == "--hash":
                self.draft.note(option, "dropped: the lock holds hashes of its own")
            elif not _NO_MATTER.fullmatch(option):
                self.draft.note(option, "dropped: a recipe has no such option")

    def index(self, address: str) -> None:
        address = sources.redact(address)
        if cuda := text.cuda_in(address):
            self.draft.claim("cuda", cuda, Rank.INDEX, address)
            self.draft.note(address, f"read as CUDA {cuda}, and not searched for other packages")
        else:
            self.draft.note(address, "dropped: packages come from PyPI, or from the site's mirror")

    def requirement(self, line: str) -> None:
        if named := _NAMED.match(line):
            self._link(line[named.end() :], named[1] + (named[2] or ""))
        elif re.match(r"[\w+]+:/|file:|[.~]*[/\\]|\.+(\[|$)|[\w.-]+/", line) or _ARCHIVE.search(
            line
        ):
            self._link(line)
        else:
            self.draft.add(entry(line), constraint=self.constraint)

    def _include(self, name: str, constraint: bool) -> None:
        path = None if "://" in name else self.locate(name)
        if path is None:
            self.draft.note(sources.redact(name), "NOT READ: it is not here; add its packages")
        elif not os.path.isfile(path):
            raise Failure(
                f"{path} is included, but is no file", "paths count from the including file"
            )
        else:
            with self.draft.reading(path) as lines:
                read(self.draft, path, lines, constraint=constraint)

    def _link(self, link: str, name: str = "", *, editable: bool = False) -> None:
        link, *marker = re.split(r"\s;|;\s", link, maxsplit=1)
        link, _, fragment = link.strip().partition("#")
        settings = dict(part.partition("=")[::2] for part in fragment.split("&") if part)
        egg = re.sub(r"(-|==)\d[\w.]*$", "", settings.pop("egg", ""))
        release = _RELEASE.fullmatch(unquote(link.partition("?")[0].rpartition("/")[2]))
        name = name or egg or (release[1] if release else "")
        condition = "".join(f" ; {each}" for each in marker)
        version = f"=={release[2]}" if release and link.endswith(".whl") else ""
        if re.match(r"(?!file:)[\w+]+://|git\+", link):
            url = self._remote(link, editable)
            name = name or self._name_from(url)
            if url:
                url += "#" * bool(settings) + "&".join(map("=".join, settings.items()))
            self.draft.add(replace(entry(name + version + condition), url=url))
            return
        path = self._local(link)
        if path is not None and (os.path.exists(path) or not name):
            self.draft.add_own(path, editable=editable)
        elif name:
            self.draft.note(name.lower(), "taken from PyPI: its path is one of another machine")
            self.draft.add(entry(name + version + condition))
        else:
            self.draft.note(link, "dropped: there is no Python package at this path")

    def _local(self, link: str) -> Path | None:
        place, _, extras = unquote(re.sub(r"^file:(//)?", "", link)).partition("[")
        if extras:
            self.draft.note(link, "its extras are dropped; add the packages that they bring")
        place = place.replace("\\", "/")
        found, from_top = self.locate(place), self.draft.folder / place
        # pip counts these from where it is run, which is the project's top more often than not.
        is_project = found and (
            found.suffix
            or os.path.exists(found / "setup.py")
            or os.path.exists(found / "pyproject.toml")
        )
        return from_top if found and not is_project and os.path.exists(from_top) else found

    def _remote(self, link: str, editable: bool) -> str:
        url = re.sub(r"^(git\+)?git://", "git+https://", link)
        url = re.sub(r"^git\+(\w+@[\w.-]+):", r"git+ssh://\1/", url)
        if "ssh://" not in url and (public := sources.redact(url)) != url:
            self.draft.note(public, "its password or query is left out; git and .netrc keep those")
            url = public
        elif url != link:
            self.draft.note(link, f"translated to {url}")
        if editable:
            self.draft.note(url, "installed as a fixed copy; only a local folder can be editable")
        return url

    def _name_from(self, url: str) -> str:
        path = re.sub(r"/(archive|tarball|zipball)/.*", "", url.split("/", 3)[-1].partition("@")[0])
        name = re.sub(r"[^a-z0-9]+", "-", Path(path).name.lower().removesuffix(".git")).strip("-")
        self.draft.note(url, f"it names no package, so '{name}' is assumed")
        return name


def entry(line: str) -> Entry:
    if len(line) > _LONGEST_REQUIREMENT:
        raise Failure(f"'{line[:40]}...' is too long for a requirement", RIGHT_FILE)
    try:
        parsed = Requirement(line)
    except InvalidRequirement as error:
        cause = str(error).partition("\n")[0]
        raise Failure(
            f"'{sources.redact(line)[:100]}' is not a pip requirement ({cause})",
            "write it like scipy>=1.5 or scipy==1.5.4",
        ) from None
    except RecursionError:
        raise Failure("the marker is nested too deeply", "use fewer brackets") from None
    public, _, build = zip(
        *(str(each).lower().partition("+") for each in parsed.specifier), ("", "", ""), strict=True
    )
    return Entry(
        "pip",
        canonicalize_name(parsed.name),
        SpecifierSet(",".join(public)),
        build=max(build),
        extras=tuple(sorted(map(str.lower, parsed.extras))),
        marker=parsed.marker,
    )


def _options(words: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    """Each option with its value, and each other word with None."""
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            yield None, word
            continue
        option, _, value = word.partition("=")
        if option.startswith("--"):
            option = option.lower()
        elif (short := word[:2].lower()) in _WITH_VALUE and word[:2] != "-I":
            option, value = short, word[2:]
        if option in _WITH_VALUE and not (value := value or next(rest, "")):
            raise Failure(f"{option} has no value", "give it one, or remove it")
        yield option, value
