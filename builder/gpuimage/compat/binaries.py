"""Scan a tree for the ELF files that decide where it runs, and note what each of them holds."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuimage.compat import (
    companions,
    conflicts,
    extensions,
    fatbin,
    forward,
    linkage,
    linker_cache,
    owners,
    plugins,
    runtimes,
    tools,
)
from gpuimage.compat.elf import DamagedFile, Elf
from gpuimage.compat.fatbin import TargetCounts
from gpuimage.compat.places import Place
from gpuimage.compat.plugins import Plugin

LIBRARY = re.compile(r"\.so(\.[0-9.]+)?$")

# A program may have any name (`pmemd.cuda`), so only the common kinds of other files are skipped.
_NOT_A_PROGRAM = re.compile(
    r"a|c|cc|cmake|cpp|css|csv|cu|cubin|cuh|debug|gif|gz|h|hpp|html|inc|inl|jl|js|json|md|mo|o|pc"
    r"|png|pxd|py|pyc|pyi|pyx|rst|svg|toml|txt|typed|xml|yaml|yml"
)
# Stubs, profilers, samples and packages' own tests: no job loads them.
_NEVER_LOADED = re.compile(
    r"(^|/)(stubs|testdata|nsight[-_][^/]*|compute-sanitizer|cuda[^/]*/(extras|samples|gds)"
    r"|(site|dist)-packages/[^/]+/(.+/)?tests?)/|/(__nvcc_device_query|gdsio\w*)$"
)
_TORCH_LIST = re.compile(rb"sm_\d{2,3}[af]?( (sm|compute)_\d{2,3}[af]?)+\0")
_TENSORFLOW_CORE = re.compile(r"libtensorflow(_cc)?\.so.*|_pywrap_tensorflow_internal\.so")
_IN_OTHER_WHEEL = re.compile(r"-packages/(?!nvidia/|torch/|tensorflow|jax|cupy)")
_OF_NVIDIA = re.compile(r"-packages/(nvidia/|torch/lib/libcudnn)")
_ALWAYS_NOTED = re.compile(
    rf"lib(cudart|cublas|cublasLt|cudnn)\.so.*|libtorch_python\.so|{plugins.LINKED.pattern}"
)


@dataclass(frozen=True)
class Binary:
    machine: str
    code: TargetCounts = field(default_factory=TargetCounts)
    generated: TargetCounts = field(default_factory=TargetCounts)
    """TensorFlow's element-wise kernels. MLIR compiles them, for other targets than the rest."""
    declared: tuple[str, ...] = ()
    """The machine-code targets that `torch.cuda.get_arch_list` would return."""
    needed: tuple[str, ...] = ()
    run_path: tuple[str, ...] = ()
    version: str | None = None
    """The version, if the file is one of `tools`."""
    package: str | None = None
    is_local_build: bool = False
    is_published: bool = False
    branches: tuple[str, ...] = ()
    """For a forward-compatibility driver, with its CUDA as `version`: the hosts that it accepts."""
    driver_function: str | None = None
    """The newest of the driver's functions that it links."""
    opens: tuple[str, ...] = ()
    """The CUDA libraries that it names, to open them as it runs."""
    gap: str | None = None
    """What it needs to load, and the libraries that were scanned with it do not have."""
    hidden: tuple[str, ...] = ()
    """Its libraries that this process's LD_LIBRARY_PATH replaces with copies that do not fit."""


@dataclass
class Scan:
    """What was read from a tree. The scans of an image's parts add up, and `relate` joins them."""

    binaries: dict[str, Binary] = field(default_factory=dict)
    dependencies: set[str] = field(default_factory=set)
    """The packages that another installed package requires."""
    damaged: dict[str, str] = field(default_factory=dict)
    """The files that could not be read, and why."""
    plugins: dict[str, Plugin] = field(default_factory=dict)
    """The libraries that link CUDA's or a framework's, of the packages that have no kernels."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """What a package lacks for another cause, by `PACKAGE (CAUSE)`."""

    def to_notes(self) -> dict[str, Any]:
        """Return the scan as JSON data, for `from_notes`."""
        binaries = {
            name: vars(each) | {"code": vars(each.code), "generated": vars(each.generated)}
            for name, each in self.binaries.items()
        }
        notes = {"binaries": binaries, "dependencies": sorted(self.dependencies)}
        rare = {"plugins": self.plugins, "conflicts": self.conflicts}
        return notes | {key: value for key, value in rare.items() if value}

    @classmethod
    def from_notes(cls, notes: Iterable[Mapping[str, Any]]) -> "Scan":
        total = cls()
        for each in notes:
            total.binaries |= {name: _binary(data) for name, data in each["binaries"].items()}
            total.dependencies.update(each["dependencies"])
            total.conflicts |= each.get("conflicts", {})
            for name, (package, libraries, *rest) in each.get("plugins", {}).items():
                total.plugins[name] = Plugin(package, tuple(libraries), *rest)
        return total


def is_candidate(name: str) -> bool:
    """Tell from its path whether a file may be a program or library that a job loads."""
    return not _NOT_A_PROGRAM.fullmatch(name.rpartition(".")[2]) and not _NEVER_LOADED.search(name)


def scan(root: Path, names: Sequence[str], *, follow_links: bool = False) -> Scan:
    """Read the files among `names`, which are relative to `root`.

    An image's links point into the image and not into this machine, so they must not be followed.
    With `follow_links`, the names are absolute, and a file with several of them is read once.
    """
    found = Scan()
    candidates = {
        name: os.path.islink(os.path.join(root, name)) for name in names if is_candidate(name)
    }
    targets = set(candidates)
    for name, is_link in candidates.items():
        if is_link:
            if not follow_links or (target := os.path.realpath(root / name)) in targets:
                continue
            targets.add(target)
        add(found, root, name)
    readable = [name for name, is_link in candidates.items() if follow_links or not is_link]
    relate(found, root, names, readable, is_live=follow_links)
    return found


def relate(
    found: Scan, root: Place, names: Sequence[str], readable: Sequence[str], *, is_live: bool
) -> None:
    """Note in a scan who owns each binary, and how it fits the `readable` ones among `names`."""
    libraries = linkage.Libraries(root, readable)
    variable = os.environ.get("LD_LIBRARY_PATH", "") if is_live else ""  # an image has its own
    directories = [os.path.abspath(each) for each in variable.split(os.pathsep) if each]
    _link(found, libraries, directories)
    wanted = found.binaries.keys() | filter(LIBRARY.search, readable)
    packages = list(owners.find(root, names, wanted))
    for owner in packages:
        found.dependencies.update(owner.requires)
        for name in filter(found.binaries.__contains__, owner.files):
            found.binaries[name] = replace(
                found.binaries[name],
                package=owner.name,
                is_local_build=owner.is_local_build,
                is_published=owner.is_published,
            )
    with_kernels = {b.package for b in found.binaries.values() if b.package and b.code.targets}
    for owner in packages:
        if owner.name not in with_kernels and owner.name.isprintable():
            found.plugins |= _plugins(owner, libraries, is_live=is_live)
    found.conflicts = dict(conflicts.find(root, packages, with_kernels))
    kernels = {name for name, binary in found.binaries.items() if binary.code.targets}
    system = runtimes.Runtimes(root, readable, libraries, is_live=is_live)
    found.conflicts.update(system.refusals(packages, kernels))
    cached = linker_cache.of_machine() if is_live else linker_cache.of_image(root, readable)
    searched = companions.searched_libraries(directories, cached)
    found.conflicts.update(companions.cudnn(root, readable, searched))
    found.conflicts.update(companions.triton(names, kernels))
    found.conflicts.update(companions.bitsandbytes(packages))


def add(found: Scan, root: Path, name: str, *, always: bool = False) -> None:
    """Add a file to a scan if it is damaged, holds GPU code or is a tool; or `always`, if ELF."""
    path = root / name
    try:
        if not path.is_file():
            return
        with path.open("rb") as file:
            elf = Elf.open(file)
            if elf and (always or not elf.is_object) and (binary := _read(elf, name, always)):
                found.binaries[name] = binary
            elif not elf and LIBRARY.search(name) and not file.seek(0, 2):
                found.damaged[name] = "it is empty"
    except DamagedFile as error:
        found.damaged[name] = str(error)
    except OSError as error:
        if always or LIBRARY.search(name):
            found.damaged[name] = str(error.strerror).lower()


def _link(found: Scan, libraries: linkage.Libraries, directories: Sequence[str]) -> None:
    """Note why a binary would not load, with `directories` on LD_LIBRARY_PATH."""
    for name, binary in found.binaries.items():
        hidden = libraries.hidden(name, directories) if _OF_NVIDIA.search(name) else ()
        loaded = libraries.as_loaded(name, binary.needed)
        needed = tuple(dict.fromkeys((*loaded, *libraries.preloaded(name))))
        gap = libraries.gap(name)
        found.binaries[name] = replace(binary, needed=needed, gap=gap, hidden=tuple(hidden))


def _plugins(
    owner: owners.Owner, libraries: linkage.Libraries, *, is_live: bool
) -> Iterator[tuple[str, Plugin]]:
    for name in owner.files:
        needed, run_path = libraries.links(name)
        places = [each for each in run_path if is_live and os.path.isabs(each)]
        linked = tuple(
            each
            for each in filter(plugins.LINKED.fullmatch, needed)
            if not any(os.path.isfile(os.path.join(place, each)) for place in places)
        )
        framework = linkage.extended_framework(name, needed)
        if linked or framework:
            yield name, Plugin(owner.name, linked, framework, framework and libraries.gap(name))


def _read(elf: Elf, name: str, always: bool) -> Binary | None:
    if f"/{forward.DIRECTORY}/" in name:  # a driver's own kernels serve every card that it does
        note = elf.section(forward.NOTE) if "/libcuda.so" in name else None
        driver = forward.from_note(elf.read(note)) if note else None
        return driver and Binary(elf.machine or "", version=driver.cuda, branches=driver.branches)
    file_name, code, tool = name.rpartition("/")[2], fatbin.read(elf), tools.identify(name)
    if tool != "nccl":  # linking it anew is untried, so a later card stays a limit
        code = fatbin.with_relocatable_ptx(elf, code)
    is_noted = _ALWAYS_NOTED.fullmatch(file_name) or extensions.is_telltale(name)
    if not (always or code.targets or tool or is_noted):
        return None
    needed, run_path = elf.links()
    binary = Binary(elf.machine or "", code, needed=needed, run_path=run_path)
    if "libcuda.so.1" in needed:
        binary = replace(binary, driver_function=linkage.newest_driver_function(elf))
    if code.targets and _IN_OTHER_WHEEL.search(name):
        binary = replace(binary, opens=linkage.opened(elf, name, needed))
    if tool:
        return replace(binary, version=tools.version(tool, elf, name))
    if _TENSORFLOW_CORE.fullmatch(file_name):
        return replace(binary, generated=fatbin.read_constants(elf))
    if file_name == "libtorch_python.so":
        listed = re.findall(r"sm_(\d+)(\d[af]?)", elf.constant(_TORCH_LIST))
        return replace(binary, declared=tuple(map(".".join, listed)))
    return binary


def _binary(data: Mapping[str, Any]) -> Binary:
    fields = {key: tuple(item) if isinstance(item, list) else item for key, item in data.items()}
    for key in ("code", "generated"):
        fields[key] = TargetCounts(**data[key] | {"targets": Counter(data[key]["targets"])})
    return Binary(**fields)  # type: ignore[arg-type]
