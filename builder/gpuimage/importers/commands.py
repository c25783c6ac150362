"""The shell commands of a Dockerfile or a definition: those that install packages are read."""

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from gpuimage import sources
from gpuimage.errors import Failure
from gpuimage.importers import conda_files, pip_files, pyproject, text
from gpuimage.importers.draft import RIGHT_FILE, Draft, Entry, Rank

_LONGEST, _DEEPEST = 50_000, 5
_PIECE = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|>&|&>|[^;&|])+""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_REDIRECTION = re.compile(r"\s[12&]?>>?\s*(&\d|[/\w]\S*)")
_PREFIX = re.compile(r"sudo|env|time|then|do|else|[({!]")
_HOUSEKEEPING = re.compile(
    r"(apt(-get)?|yum|dnf|conda|(micro)?mamba|pip[\d.]*) (-\S+ )*(update|upgrade|(auto)?clean|init"
    r"|autoremove|cache|activate)\b.*|rm .*(/var/|/tmp/|cache).*|set [-+].*|true|:|fi|done|[)}]"
)
_CONDA_VALUES = (
    *("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "-c", "--channel", "-f", "--file"),
    *("--solver", "--platform", "--subdir", "--clone", "--channel-priority", "--repodata-fn"),
)
_APT_VALUES = ("-o", "-t")


@dataclass
class Shell:
    draft: Draft
    context: Path
    """The file's folder. Files are copied from there, or from the project's top."""
    _variables: dict[str, str] = field(default_factory=dict)
    _copies: list[tuple[str, str]] = field(default_factory=list)
    _folder: str = "/"

    def copy(self, source: str, destination: str) -> None:
        source, destination = self.expand(source), self.expand(destination)
        self._copies.append((source, self._inside(destination)))
        self.draft.note(
            f"copy of {sources.redact(source)}", "dropped: your files are bound at run time"
        )

    def export(self, assignments: str) -> None:
        self.run(f"export {assignments}", lasting=True)

    def expand(self, line: str) -> str:
        size = len(line)

        def value(match: re.Match[str]) -> str:
            nonlocal size
            found = self._variables.get(match[1] or match[2], match[3] or match[0])
            if (size := size + len(found)) > _LONGEST:
                raise Failure("its variables expand to an absurd length", RIGHT_FILE)
            return found

        return _VARIABLE.sub(value, line)

    def run(self, script: str, *, lasting: bool = False, depth: int = 0) -> None:
        """`lasting` variables are the image's, and not the build's alone."""
        if depth > _DEEPEST or len(script) > _LONGEST:
            raise Failure("the command is absurdly long or deeply nested", RIGHT_FILE)
        script = _SUBSTITUTION.sub("$(...)", re.sub(r"\s#[^\"']*$", "", script))
        for piece in _PIECE.findall(script):
            line = _REDIRECTION.sub("", self.expand(piece))
            try:
                words = self._without_prefix(shlex.split(line), lasting)
            except ValueError:  # a quotation that goes on in the next line
                self._unread(line)
                continue
            if words[1:2] in (["-c"], ["-lc"]) and words[0].endswith("sh"):
                self.run(" ".join(words[2:3]), lasting=lasting, depth=depth + 1)
            elif words and not self._command(words):
                self._unread(" ".join(words))

    def _without_prefix(self, words: list[str], lasting: bool) -> list[str]:
        for place, word in enumerate(words):
            if assignment := _ASSIGNMENT.fullmatch(word):
                self._variables[assignment[1]] = assignment[2]
                if lasting:
                    self.draft.env[assignment[1]] = assignment[2]
            elif word != "export" and not _PREFIX.fullmatch(word):
                return [posixpath.basename(word), *words[place + 1 :]]
        return []

    def _unread(self, line: str) -> None:
        if not _HOUSEKEEPING.fullmatch(line):
            self.draft.note(
                f"`{sources.redact(line)}`", "not run; if it matters, list it under `steps`"
            )

    def _command(self, words: Sequence[str]) -> bool:
        """Whether the command was understood."""
        line = " ".join(words)
        if words[0] == "cd":
            self._folder = self._inside(words[-1])
        elif re.match(r"(\S+ (run (\S+ ){0,5}?)?(-m )?)?pip[\d.]* (-\S+ )*install ", line):
            if python := text.python_in(re.sub("^pip", "python", words[0])):
                self.draft.claim("python", python, Rank.PIN, f"`{words[0]}`")
            arguments = self._known(words[words.index("install") + 1 :])
            pip_files.Pip(self.draft, self._locate).arguments(arguments)
        elif re.match(r"(conda|(micro)?mamba) (install|create|env create|env update) ", line):
            self._conda(self._known(words[3 if words[1] == "env" else 2 :]))
        elif re.match(r"(apt(-get)?|yum|dnf) (\S+ )*?install ", line):
            for word in _operands(self._known(words[words.index("install") + 1 :]), _APT_VALUES):
                name, _, version = word.lower().partition("=")
                self.draft.add(Entry("apt", name, build=version))
        elif re.match(r"poetry install|uv sync", line) and (path := self._locate("pyproject.toml")):
            with self.draft.reading(path) as lines:
                if lines:
                    pyproject.read(self.draft, path, lines)
        else:
            return False
        return True

    def _known(self, words: Sequence[str]) -> list[str]:
        """The arguments, without what only a real build could fill in."""
        known = []
        for word in words:
            if not re.search(r"\$|[/-]\*", word):
                known.append(word)
                continue
            self.draft.note(sources.redact(word), "NOT READ in full: it is settled while building")
            if name := re.match(r"[\w.\[\],-]+(?=[=<>~])", word):
                known.append(name[0])
            elif known and known[-1].startswith("-"):
                known.pop()
        return known

    def _conda(self, words: Sequence[str]) -> None:
        for option, value in pairwise(words):
            if option in ("-c", "--channel"):
                conda_files.add_channel(self.draft, value)
            elif option in ("-f", "--file"):
                self._conda_file(value)
        for word in words:
            if word.startswith("--file="):
                self._conda_file(word.removeprefix("--file="))
        for spec in _operands(words, _CONDA_VALUES):
            conda_files.add_spec(self.draft, spec)

    def _conda_file(self, name: str) -> None:
        if (path := self._locate(name)) is None:
            self.draft.note(name, "NOT READ: it is not here; add its packages")
            return
        with self.draft.reading(path) as lines:
            conda_files.read(self.draft, path, lines)

    def _inside(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, path))

    def _locate(self, name: str) -> Path | None:
        """The file of the build context that was copied to this place in the image."""
        wanted = self._inside(name)
        candidates = []
        for source, destination in reversed(self._copies):
            below = posixpath.relpath(wanted, destination)
            if not below.startswith(".."):
                candidates.append(posixpath.normpath(posixpath.join(source, below)))
                candidates += [source] if below == posixpath.basename(source) else []
        if wanted != self._folder and not wanted.endswith("/"):
            candidates += [posixpath.basename(wanted)] if "." in posixpath.basename(wanted) else []
        is_aside = re.search("docker|container|singularity|apptainer", self.context.name.lower())
        tops = [self.context.parent] * bool(is_aside) + [self.context, self.draft.folder]
        found = next(
            filter(os.path.exists, (top / each for each in candidates for top in tops)), None
        )
        if found:
            self.draft.note(name, f"taken to be {os.path.relpath(found, self.draft.folder)}")
        return found


def _operands(words: Sequence[str], with_value: Sequence[str]) -> list[str]:
    return [
        word
        for before, word in pairwise(["", *words])
        if not word.startswith("-") and before not in with_value
    ]
