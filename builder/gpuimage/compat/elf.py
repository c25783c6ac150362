"""Read sections and dependencies from an ELF file, without loading it."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, BinaryIO, NamedTuple, TypeVar

from elftools.construct import ConstructError
from elftools.elf.structs import ELFStructs

from gpuimage.compat.places import Place

_T = TypeVar("_T")

MAGIC = b"\x7fELF"

_CUDA_CAPABLE = MAGIC + b"\x02\x01"  # 64-bit and little-endian, as every CUDA platform is
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le"}
_HEADER_SIZE, _SYMBOL_SIZE = 64, 24
_LARGEST_TABLE = 1 << 24
_CHUNK, _OVERLAP = 1 << 20, 512
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_VERSION = struct.Struct("<2xHII4x")  # a library's number of versions and its name; a version's
_DYNAMIC = struct.Struct("<QQ")  # tag, value
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_WEAK = 2
_SEGMENT = struct.Struct("<II48x")  # type, flags
_STACK, _EXECUTABLE = 0x6474E551, 1
_LARGEST_NAMES = 1 << 27

# `ELFFile` builds these parsers anew for each file, which takes longer than all of our reading.
_STRUCTS = ELFStructs(little_endian=True, elfclass=64)
_STRUCTS.create_basic_structs()
_STRUCTS.create_advanced_structs()


class DamagedFile(Exception):
    """The file's headers contradict each other or its size."""


class Span(NamedTuple):
    start: int
    size: int


class Elf:
    """A program, library or object file. Any method may raise `DamagedFile`."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.whole = Span(0, file.seek(0, os.SEEK_END))
        header = _parse(_STRUCTS.Elf_Ehdr, self.read(Span(0, _HEADER_SIZE)))
        self.machine = _MACHINES.get(header.e_machine)
        self.is_object = header.e_type == "ET_REL"
        self._table = self.read(Span(header.e_shoff, header.e_shnum * _HEADER_SIZE))
        self._segments = Span(header.e_phoff, header.e_phnum * _SEGMENT.size)
        self._names = b""
        if self._table:
            names = self._header(header.e_shstrndx)
            self._names = self.read(Span(names.sh_offset, names.sh_size))
            if names.sh_type != "SHT_STRTAB":
                raise DamagedFile("it has no table of section names")

    @classmethod
    def open(cls, file: BinaryIO) -> "Elf | None":
        """Return None for a file that is not ELF, or not for a CPU that CUDA supports."""
        start = file.read(len(_CUDA_CAPABLE))
        if not start.startswith(MAGIC) or not _CUDA_CAPABLE.startswith(start):
            return None
        elf = cls(file)
        return elf if elf.machine else None

    @property
    def has_sections(self) -> bool:
        return bool(self._table)

    def section(self, name: str) -> Span | None:
        """Return where a section lies in the file, if the file has its contents."""
        header = self._named(name)
        if header is None or header.sh_type == "SHT_NOBITS":
            return None
        return self._checked(Span(header.sh_offset, header.sh_size))

    def read(self, span: Span) -> bytes:
        if self._checked(span).size > _LARGEST_TABLE:
            raise DamagedFile("one of its tables is implausibly large")
        self.file.seek(span.start)
        return self.file.read(span.size)

    def search(self, pattern: re.Pattern[bytes], span: Span) -> Iterator[tuple[int, bytes]]:
        """Yield the position and text of each match. Matches must be shorter than 512 bytes."""
        end = span.start + span.size
        for start in range(span.start, end, _CHUNK):
            chunk = self.read(Span(start, min(_CHUNK + _OVERLAP, end - start)))
            for match in pattern.finditer(chunk):
                if match.start() < _CHUNK:
                    yield start + match.start(), match[0]

    def constant(self, pattern: re.Pattern[bytes]) -> str:
        """Return the first string among the file's constants that matches, or an empty one."""
        matches = self.search(pattern, self.section(".rodata") or Span(0, 0))
        return next((text.decode() for _, text in matches), "")

    def links(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the libraries that the file requires, and the directories of its run path."""
        needed: list[str] = []
        directories: list[str] = []
        if strings := self.section(".dynstr"):
            for tag, value in self._dynamic():
                if tag == _NEEDED:
                    needed.append(self._string(strings, value))
                elif tag in (_RPATH, _RUNPATH):
                    directories += self._string(strings, value).split(":")
        return tuple(needed), tuple(directories)

    def soname(self) -> str | None:
        """Return the name that a library answers to once it is loaded, whatever its file's."""
        strings = self.section(".dynstr")
        offsets = [value for tag, value in self._dynamic() if tag == _SONAME]
        return self._string(strings, offsets[0]) if strings and offsets else None

    def has_runpath(self) -> bool:
        """Tell whether the run path is of the kind that LD_LIBRARY_PATH goes before."""
        return any(tag == _RUNPATH for tag, _ in self._dynamic())

    def asks_for_executable_stack(self) -> bool:
        segments = _SEGMENT.iter_unpack(self.read(self._segments))
        return any(kind == _STACK and flags & _EXECUTABLE for kind, flags in segments)

    def required_versions(self) -> dict[str, list[str]]:
        """Return by library the versions whose symbols the file requires: libc's `GLIBC_2.32`."""
        table, strings = self.section(".gnu.version_r"), self.section(".dynstr")
        if not table or not strings:
            return {}
        found: dict[str, list[str]] = {}
        entries = _VERSION.iter_unpack(self.read(Span(table.start, table.size & ~15)))
        left, library = 0, ""  # each library's entry is followed by those of its versions
        for count, file, name in entries:
            if left:
                found.setdefault(library, []).append(self._string(strings, name))
            else:
                library = self._string(strings, file)
            left = left - 1 if left else count
        return found

    def symbols(self, *, defined: bool) -> Iterator[str]:
        """Yield the symbols that the file exports, or those that it cannot load without."""
        table, strings = self.section(".dynsym"), self.section(".dynstr")
        if not table or not strings or strings.size > _LARGEST_NAMES:
            return
        names = b""
        if defined:  # they are too many to seek for each
            self.file.seek(strings.start)
            names = self.file.read(strings.size)
        size, step = table.size - table.size % _SYMBOL_SIZE, _SYMBOL_SIZE << 15
        for start in range(0, size, step):
            chunk = self.read(Span(table.start + start, min(step, size - start)))
            for offset, info, section in _SYMBOL.iter_unpack(chunk):
                if defined and section:
                    yield os.fsdecode(names[offset : names.find(0, offset, offset + 4096) + 1][:-1])
                elif not defined and not section and offset and info >> 4 != _WEAK:
                    yield self._string(strings, offset)

    def function(self, name: str, size: int) -> bytes:
        """Return the first bytes of an exported function, or none if there is no such function."""
        symbols, strings = self.section(".dynsym"), self.section(".dynstr")
        if symbols and strings:
            for symbol in self._entries(_STRUCTS.Elf_Sym, symbols, _SYMBOL_SIZE):
                if self._string(strings, symbol.st_name) == name and type(symbol.st_shndx) is int:
                    text = self._header(symbol.st_shndx)
                    return self.read(Span(symbol.st_value - text.sh_addr + text.sh_offset, size))
        return b""

    def _dynamic(self) -> Iterator[tuple[int, int]]:
        start, size = self.section(".dynamic") or Span(0, 0)
        table = self.read(Span(start, size - size % _DYNAMIC.size))
        return takewhile(lambda entry: entry[0], _DYNAMIC.iter_unpack(table))

    def _named(self, name: str) -> Any:
        """Compare each header's first field alone, since parsing all of them is slow."""
        wanted = name.encode() + b"\0"
        if wanted in self._names:
            for start in range(0, len(self._table), _HEADER_SIZE):
                offset = int.from_bytes(self._table[start : start + 4], "little")
                if self._names.startswith(wanted, offset):
                    return self._header(start // _HEADER_SIZE)
        return None

    def _header(self, number: int) -> Any:
        start = number * _HEADER_SIZE
        return _parse(_STRUCTS.Elf_Shdr, self._table[start : start + _HEADER_SIZE])

    def _entries(self, layout: Any, span: Span, size: int) -> Iterator[Any]:
        table = self.read(span)
        for start in range(0, len(table) - size + 1, size):
            yield _parse(layout, table[start : start + size])

    def _string(self, table: Span, offset: int) -> str:
        text = self.read(Span(table.start + offset, min(4096, table.size - offset)))
        return os.fsdecode(text.partition(b"\0")[0])

    def _checked(self, span: Span) -> Span:
        if min(span) < 0 or span.start + span.size > self.whole.size:
            raise DamagedFile("it is shorter than its headers say")
        return span


def read_or(path: Place, read: Callable[[Elf], _T], default: _T) -> _T:
    """Read something from a file, or pass over one that cannot be read: a scan reports those."""
    with suppress(OSError, DamagedFile):
        if path.is_file():
            with path.open("rb") as file:
                return read(elf) if (elf := Elf.open(file)) else default
    return default


def _parse(layout: Any, content: bytes) -> Any:
    try:
        return layout.parse(content)
    except ConstructError:
        raise DamagedFile("its headers are not valid") from None
