"""What a binary takes from the driver and from other libraries, and whether they have it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

from gpuimage.compat import facts
from gpuimage.compat.elf import Elf, Span, read_or
from gpuimage.compat.places import Place
from gpuimage.compat.plugins import LINKED
from gpuimage.compat.versions import numbers

_T = TypeVar("_T")

# The libraries that are often installed in another version than a binary was built against.
_SYMBOLS = {
    "torch": re.compile(r"_Z(T[IVS])?NK?(3c10|2at|5torch|6caffe2)|aoti_torch_"),
    "tensorflow": re.compile(r"_Z(T[IVS])?NK?(10tensorflow|3tsl|15stream_executor)"),
    "libnvJitLink": re.compile(r"__nvJitLink"),
    "libnccl": re.compile(r"nccl[A-Z]"),
    "libcudart": re.compile(r"(__)?cuda[A-Z]"),
    "libcublasLt": re.compile(r"cublasLt[A-Z]"),
    "libcublas": re.compile(r"cublas(?!Lt)[A-Z]"),
    "libcudnn": re.compile(r"cudnn[A-Z]"),
    "libcusparse": re.compile(r"cusparse(?!Lt)[A-Z]"),
    "libmkl_core": re.compile(r"iJIT_NotifyEvent$"),  # in 2024.0, not in 2024.1; pytorch#123097
}
_ANY_SYMBOL = re.compile("|".join(each.pattern for each in _SYMBOLS.values()))
# Importing a framework loads all its libraries, so an extension may take a symbol from any.
_FRAMEWORKS = {
    "torch": re.compile(r"lib(torch|c10)(_(cpu|cuda\w*|python))?\.so"),
    "tensorflow": re.compile(r"(libtensorflow_(framework|cc)|_pywrap_tensorflow_internal)\.so.*"),
}
_OF_TENSORFLOW = re.compile(r"-packages/tensorflow(_core)?/")
_TENSORFLOW_CORE = "libtensorflow_framework.so"
_BUNDLED_BY_TORCH = re.compile(r"-packages/torch/lib/lib\w+-[0-9a-f]{8}\.so[.\d]*$")
_TORCH_HALF = re.compile(r"libtorch_cuda_(cu|cpp)\.so")
_OF_OTHERS = re.compile(r"ld-linux|libcu|lib(c|m|dl|rt|z|util|pthread|gomp|gcc_s|stdc\+\+)\.")
_VERSIONED = re.compile(r"(.+\.so)((?:\.\d+)*)")
_OPENED = re.compile(rb"libcu(?:blas|dnn)\.so\.\d{1,2}(?=\0)")
_BUNDLED_CUDNN = re.compile(r"libcudnn-[0-9a-f]{8}\.so\.(\d+)")
_COMPANION = re.compile(r"lib(cublasLt|nvJitLink|cudnn_\w+)\.so\.\d+")
_LONGEST_SYMBOL = 100


def newest_driver_function(elf: Elf) -> str | None:
    """Return the function that a binary links and the fewest drivers have."""
    linked = (re.sub(r"_pt(sz|ds)$", "", each) for each in elf.symbols(defined=False))
    known = sorted(each for each in linked if each in _driver_functions())
    return max(known, key=lambda each: numbers(first_cuda(each)), default=None)


def first_cuda(function: str) -> str:
    """Return the CUDA release whose driver first had a function."""
    return _driver_functions()[function]


def opened(elf: Elf, path: str, needed: Iterable[str]) -> tuple[str, ...]:
    """Return the versions of cuBLAS and cuDNN that a binary names, to open them as it runs."""
    if "-packages/paddle/" in path:  # it puts the names together then (PaddlePaddle/Paddle#50195)
        return "libcublas.so", "libcudnn.so"
    constants = elf.section(".rodata") or Span(0, 0)
    names = {text.decode() for _, text in elf.search(_OPENED, constants)}
    # From 8 on, what a wheel bundles as cuDNN is a stub that opens the real libraries.
    for stub in filter(None, map(_BUNDLED_CUDNN.match, needed)):
        if int(stub[1]) >= 8:
            names.add(f"libcudnn_ops{'_infer' * (stub[1] == '8')}.so.{stub[1]}")
    return tuple(sorted(names))


def extended_framework(path: str, needed: Iterable[str]) -> str | None:
    """Return the framework that a file links, unless it is one of that framework's own."""
    own = path.rpartition("/")[2]
    for name, pattern in _FRAMEWORKS.items():
        if any(map(pattern.fullmatch, needed)):
            return None if pattern.fullmatch(own) or _OF_TENSORFLOW.search(path) else name
    return None


def sonames(paths: Iterable[str]) -> set[str]:
    """Return every name that these files may answer to."""
    return {each for path in paths if ".so" in path for each in _sonames(path)}


def is_supplied(library: str, present: Collection[str]) -> bool:
    """A wheel holds no links, so it may load `libx.so` by path to supply `libx.so.1`."""
    return library in present or re.sub(r"\.so\.[.\d]+$", ".so", library) in present


class Libraries:
    """The libraries of a tree. Of several copies, any may supply a symbol."""

    def __init__(self, root: Place, paths: Iterable[str]) -> None:
        self._root = root
        self._copies: dict[str, list[str]] = defaultdict(list)
        self._loaded_by_torch: dict[str, str] = {}
        for path in paths:
            if match := _VERSIONED.fullmatch(path.rpartition("/")[2]):
                for name in {match[1], *_sonames(path)}:
                    self._copies[name].append(path)
                if _BUNDLED_BY_TORCH.search(path) and (own := self._read(path, Elf.soname, None)):
                    self._loaded_by_torch[own] = match[0]
        self._links = cache(self._read_links)
        self._imports = cache(self._read_imports)
        self._exports = cache(self._read_exports)
        self._own_gap = cache(self._find_own_gap)

    def gap(self, path: str) -> str | None:
        """Return what keeps a file, or a library that it must load, from loading."""
        if own := self._own_gap(path):
            return own
        for name in self._closure(path):
            gaps = [self._own_gap(each) for each in self._copies.get(name, ())]
            if gaps and all(gaps):
                return gaps[0]
        return None

    def hidden(self, path: str, directories: Collection[str]) -> Iterator[str]:
        """Yield the companions of NVIDIA's library that a copy which does not fit it would replace.

        `directories` are searched before a RUNPATH. cuBLAS fits only its own release's cuBLASLt,
        and the parts of cuDNN only each other (pytorch#119989).
        """
        for name in filter(_COMPANION.fullmatch, self._needed(path)):
            places = (os.path.join(each, name) for each in directories)
            other, own = next(filter(os.path.isfile, places), None), self._copies.get(name)
            if not other or not own or not self._read(path, Elf.has_runpath, False):
                continue
            if "nvJitLink" not in name:
                fits = any(_is_same_build(Path(other), self._root / each) for each in own)
            else:
                wanted = filter(_SYMBOLS["libnvJitLink"].match, self._imports(path))
                fits = self._exports(other).issuperset(wanted)
            if not fits:
                yield name

    def links(self, path: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the libraries that a file requires, and the directories of its run path."""
        return self._links(path)

    def as_loaded(self, path: str, needed: tuple[str, ...]) -> tuple[str, ...]:
        """Return the file names of what a file requires.

        torch's wheels bundle libraries under a hashed name and their own SONAME. Importing torch
        loads them, and they then serve its extensions too.
        """
        loaded = tuple(self._loaded_by_torch.get(each, each) for each in needed)
        is_served = loaded != needed and any(map(_SYMBOLS["torch"].match, self._imports(path)))
        return loaded if is_served else needed

    def versions(self, path: str) -> Mapping[str, Sequence[str]]:
        """Return the symbol versions that a file requires of each library."""
        return self._read(path, Elf.required_versions, dict[str, list[str]]())

    def preloaded(self, path: str) -> list[str]:
        """Return NVIDIA's libraries that a file takes symbols from, and yet does not link.

        onnxruntime-gpu 1.15 has a module load them instead (microsoft/onnxruntime#16931).
        """
        linked = {re.split(r"[-.]", each)[0] for each in self._needed(path)}
        wanted = filter(None, map(LINKED.fullmatch, self.versions(path)))
        return [each[0] for each in wanted if each[1] not in linked]

    def _find_own_gap(self, path: str) -> str | None:
        if "libtorch_cpu.so" in self._copies:  # before 2.0, some builds split torch's GPU library
            for name in filter(_TORCH_HALF.fullmatch, self._needed(path)):
                if name not in self._copies:
                    return f"a torch that has {name}"
        if _TENSORFLOW_CORE in self._copies:  # its name has TensorFlow's major version
            for name in self._needed(path):
                if name.startswith(_TENSORFLOW_CORE) and name not in self._copies:
                    return f"a tensorflow that has {name}"
        for library, pattern in _SYMBOLS.items():
            missing = set(filter(pattern.match, self._imports(path)))
            suppliers = self._suppliers(path, library) if missing else []
            for each in suppliers:
                missing = missing and missing - self._exports(each)
            if suppliers and missing:
                symbol = min(missing)[:_LONGEST_SYMBOL]
                if library in _FRAMEWORKS:
                    release = f"the release of {library} that it was built for"
                    return f"{release} (this one lacks {symbol})"
                return f"a {library} that has {symbol}"
        return None

    def _suppliers(self, path: str, library: str) -> list[str]:
        """Return the files where a file finds a library's symbols, or none if some are unknown."""
        needed = self._needed(path)
        is_its = (_FRAMEWORKS.get(library) or re.compile(rf"{library}\b.*")).fullmatch
        names = list(filter(is_its, needed))
        if not names or not all(each in self._copies for each in names):
            return []
        if library in _FRAMEWORKS:
            if extended_framework(path, needed) != library:
                return []
            names += filter(is_its, self._copies)
        elif not all(each in self._copies or _OF_OTHERS.match(each) for each in needed):
            return []  # a C function of any name may be in a library outside the tree
        elif any(each[:1] == "/" for each in self._links(path)[1]):
            return []  # its run path may lead to another copy
        if not all(self._read(c, _has_symbols, False) for n in names for c in self._copies[n]):
            return []
        names += self._closure(path)
        return [copy for name in names for copy in self._copies.get(name, ())]

    def _closure(self, path: str) -> list[str]:
        names = list(self._needed(path))
        for name in names:  # the list grows
            for copy in self._copies.get(name, ()):
                names += [each for each in self._needed(copy) if each not in names]
        return names

    def _needed(self, path: str) -> tuple[str, ...]:
        return self._links(path)[0]

    def _read_links(self, path: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        none: tuple[str, ...] = ()
        needed, run_path = self._read(path, Elf.links, (none, none))
        return self.as_loaded(path, needed), run_path

    def _read_imports(self, path: str) -> frozenset[str]:
        return self._symbols(path, defined=False)

    def _read_exports(self, path: str) -> frozenset[str]:
        return self._symbols(path, defined=True)

    def _symbols(self, path: str, *, defined: bool) -> frozenset[str]:
        def read(elf: Elf) -> frozenset[str]:
            printable = filter(str.isprintable, elf.symbols(defined=defined))
            return frozenset(filter(_ANY_SYMBOL.match, printable))

        return self._read(path, read, frozenset())

    def _read(self, path: str, read: Callable[[Elf], _T], default: _T) -> _T:
        return read_or(self._root / path, read, default)


def _sonames(path: str) -> Iterator[str]:
    """Yield the names that a file may answer to: `libx.so.1` and `libx.so.1.2` for the latter."""
    stem, found, version = path.rpartition("/")[2].partition(".so.")
    parts = version.split(".")
    if found:
        yield from (f"{stem}.so.{'.'.join(parts[: n + 1])}" for n in range(len(parts)))
    else:
        yield stem


def _has_symbols(elf: Elf) -> bool:
    return elf.section(".dynsym") is not None


def _is_same_build(one: Place, other: Place) -> bool:
    """Packagers change a library's run path, and with it its size, but not its build ID."""
    return read_or(one, _identity, None) == read_or(other, _identity, None)


def _identity(elf: Elf) -> bytes | int:
    note = elf.section(".note.gnu.build-id")
    return elf.read(note) if note else elf.whole.size


@cache
def _driver_functions() -> dict[str, str]:
    rows = facts.table("driver_functions")
    return {function: row["cuda"] for row in rows for function in row["functions"].split()}
