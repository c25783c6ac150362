"""Describe software that is in no image, from its files. Nothing of the user's is run."""

import os
import re
import stat
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from gpuimage.compat import binaries, elf, grouping
from gpuimage.compat.binaries import Scan
from gpuimage.compat.needs import normalised
from gpuimage.convert import (
    cpu_builds,
    cupy_headers,
    hidden_driver,
    host_compiler,
    imports,
    inventory,
    jax_ptxas,
    libdevice,
    linkers,
    own_kernels,
    search_paths,
    triton_kernels,
    triton_launcher,
    unlinked,
    unsearched,
    unused,
)
from gpuimage.convert.listing import Listing, unreadable
from gpuimage.convert.modules import Modules
from gpuimage.convert.search_paths import Layout
from gpuimage.host import disk_space, files
from gpuimage.host.errors import Error
from gpuimage.image.manifest import Manifest

_ROOT = Path("/")
_INTERPRETER = re.compile(r"(python|pypy)(\d(\.\d+)?[a-z]?)?")
_KINDS = "give a virtualenv, a conda prefix, a Python executable, a wheel or an ELF file"


def is_environment(path: Path) -> bool:
    """Tell whether a path is for `read` to describe or refuse, and not an image or a recipe."""
    if path.suffix in (".sif", ".toml", ".lock") or not os.path.lexists(path):
        return False
    if not os.path.isfile(path):  # a directory, or a link that `read` reports as broken
        return True
    if path.suffix == ".whl" or binaries.LIBRARY.search(path.name):
        return True
    try:
        return _INTERPRETER.fullmatch(path.name) is not None or _is_elf(path)
    except OSError:
        return False


def is_prefix(directory: Path) -> bool:
    """Tell whether a directory is itself a virtualenv or a conda environment."""
    return any(os.path.exists(directory / sign) for sign in ("pyvenv.cfg", "conda-meta"))


def read(path: Path) -> Manifest:
    """Describe a virtualenv, a conda prefix, a Python executable, a wheel or one ELF file.

    A path with no GPU code gives a manifest with no `code`. Raise `Error` for a damaged file.
    """
    name, path = str(path), path.absolute()
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            return _read_layout(_layout(path.resolve(), name), name)
        if not stat.S_ISREG(mode):
            raise Error(f"{name} is neither a file nor a directory", _KINDS)
        if path.suffix == ".whl":
            return _read_wheel(path, name)
        if _INTERPRETER.fullmatch(path.name):
            return _read_interpreter(path, name)
        return _read_file(path, name)
    except OSError as error:
        raise unreadable(error.filename or name, error) from None


def _layout(directory: Path, name: str) -> Layout:
    if any(directory.glob("*.dist-info")):
        return Layout((), (directory,))
    signs = ("pyvenv.cfg", "conda-meta", "bin", "lib", "lib64", "*.so", "*.so.*")
    if not any(any(directory.glob(sign)) for sign in signs):
        raise Error(f"{name} is not an environment: it has no bin or lib directory", _KINDS)
    return search_paths.of_prefix(directory)


def _read_interpreter(path: Path, name: str) -> Manifest:
    layout = search_paths.of_interpreter(path)
    if not layout.base and not _is_elf(path):
        raise Error(
            f"{name} is a script, so its environment cannot be known without running it",
            f"give the path that this prints: {name} -c 'import sys; print(sys.executable)'",
        )
    return _read_layout(layout, name)


def _read_layout(layout: Layout, name: str) -> Manifest:
    listing = Listing(layout)
    names = listing.names
    scan = binaries.scan(_ROOT, names, follow_links=True)
    for path in listing.projects.keys() & scan.binaries.keys():
        package = normalised(listing.projects[path])
        scan.binaries[path] = replace(scan.binaries[path], package=package, is_local_build=True)
    while found := _find_outside(names, scan, layout):
        for path in found:
            real = os.path.realpath(path)  # its name has the full version
            names += [path, real]
            binaries.add(scan, _ROOT, real, always=True)
    linker = linkers.OfEnvironment(layout)
    manifest = unsearched.noted(_describe(names, scan, name), _ROOT, names, scan, linker)
    modules = Modules(_ROOT, list(map(str, layout.sites)))
    packages = imports.gpu_packages(_ROOT, names, scan)
    unmet = (
        *unlinked.unmet(manifest, names, scan, linker),
        *unused.unmet(manifest, scan),
        *cpu_builds.unmet(_ROOT, names, scan),
        *own_kernels.unmet(manifest.needs, layout, names, scan),
        *host_compiler.unmet(manifest.needs, layout),
        *libdevice.unmet(manifest, layout),
        *triton_launcher.unmet_in_environment(manifest, layout),
        *imports.unmet(modules, packages, scan),
        *triton_kernels.unmet(modules, packages, names, scan),
    )
    manifest = jax_ptxas.noted(manifest._replace(code=manifest.code + unmet), layout)
    return hidden_driver.noted(cupy_headers.noted_in_environment(manifest, layout))


def _find_outside(names: list[str], scan: Scan, layout: Layout) -> list[str]:
    """Return the libraries that the environment lacks, but the system or a loaded module has."""
    missing = inventory.missing_libraries(_ROOT, names, scan)
    directories = search_paths.library_directories()
    for path, binary in scan.binaries.items():
        directories += search_paths.run_path(Path(path), binary.run_path)
    directories += [layout.base / "lib"] if layout.base else []
    if "cupy" in map(grouping.part_name, scan.binaries):  # it looks for a toolkit by itself
        directories += search_paths.toolkit_directories()
    found = (search_paths.find_library(each, directories, system=True) for each in missing)
    return [str(path) for path in found if path and str(path) not in names]


def _read_file(path: Path, name: str) -> Manifest:
    """Describe a file, with the libraries that it loads through its own run path."""
    scan, names = Scan(), [str(path.resolve())]
    for each in names:  # the list grows
        binaries.add(scan, _ROOT, each, always=True)
        if binary := scan.binaries.get(each):
            directories = search_paths.run_path(Path(each), binary.run_path)
            for needed in binary.needed:
                library = search_paths.find_library(needed, directories, system=False)
                if library and str(library.resolve()) not in names:
                    names.append(str(library.resolve()))
    if not scan.binaries and not scan.damaged:
        raise Error(f"{name} is not a 64-bit Linux program or library", _KINDS)
    return _alone(_describe(names, scan, name))


def _read_wheel(path: Path, name: str) -> Manifest:
    """Unpack a wheel's binaries and records, since a compressed member is slow to seek in."""
    try:
        with zipfile.ZipFile(path) as wheel, files.work_dir(files.private_tmp()) as work:
            members = [each for each in wheel.infolist() if _is_worth_unpacking(each.filename)]
            disk_space.require({work: sum(each.file_size for each in members)})
            wheel.extractall(site := work / "site-packages", members)
            names = [os.path.join(top, n) for top, ds, fs in os.walk(site) for n in sorted(ds + fs)]
            scan = binaries.scan(_ROOT, names)
            scan.damaged = {
                f"{os.path.relpath(each, site)} in {name}": why
                for each, why in scan.damaged.items()
            }
            return _alone(_describe(names, scan, name))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Error(f"{name} is damaged: {error}", "download the wheel again") from None


def _is_worth_unpacking(member: str) -> bool:
    return binaries.is_candidate(f"site-packages/{member}") or member == "torch/version.py"


def _describe(names: list[str], scan: Scan, name: str) -> Manifest:
    if scan.damaged:  # it may have held the code that decides
        path, why = min(scan.damaged.items())
        raise Error(f"{path} is damaged or unreadable: {why}", "reinstall or rebuild it")
    return inventory.describe(_ROOT, names, scan, name)


def _alone(manifest: Manifest) -> Manifest:
    """Report no library as missing from a file that is not installed with its requirements."""
    return manifest._replace(missing=(), code=tuple(c._replace(lacks=()) for c in manifest.code))


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(elf.MAGIC)) == elf.MAGIC
