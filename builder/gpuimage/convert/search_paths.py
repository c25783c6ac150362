"""Work out where an interpreter and the dynamic linker would look, without starting either."""

import ast
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuimage.compat import linker_cache
from gpuimage.compat.owners import read_text

_SITE_PATTERNS = ("lib*/python{}/site-packages", "lib*/python{}/dist-packages")


@dataclass(frozen=True)
class Layout:
    prefixes: tuple[Path, ...]
    """The directories whose programs and libraries belong to the environment."""
    sites: tuple[Path, ...]
    """The directories of Python packages, in import order."""
    base: Path | None = None
    """The installation that a virtualenv's interpreter comes from."""


def of_prefix(prefix: Path, version: str | None = None) -> Layout:
    """Return the layout of a virtualenv, a conda prefix or another installation."""
    own = _sites(prefix, version)
    version = version or (_version_in(own[0].parent.name) if own else None)
    extra = [each for each in listed_in("PYTHONPATH") if own and any(each.glob("*.dist-info"))]
    user = _sites(Path.home() / ".local", version) if version else []
    if os.environ.get("PYTHONNOUSERSITE"):
        user = []
    if not (prefix / "pyvenv.cfg").is_file():
        # /usr holds far more than one interpreter's software.
        is_system = prefix in (Path("/"), Path("/usr"))
        return Layout(() if is_system else (prefix,), (*extra, *user, *own))
    lines = (line.partition("=") for line in read_text(prefix / "pyvenv.cfg").splitlines())
    settings = {key.strip().lower(): value.strip() for key, _, value in lines}
    base = Path(settings["home"]).parent if settings.get("home", "").startswith("/") else None
    if not base or settings.get("include-system-site-packages", "").lower() != "true":
        return Layout((prefix,), (*extra, *own), base)
    prefixes = (prefix, base) if (base / "conda-meta").is_dir() else (prefix,)
    return Layout(prefixes, (*extra, *own, *user, *_sites(base, version)), base)


def of_interpreter(path: Path) -> Layout:
    """Return an interpreter's layout. A virtualenv's is a link, so it is looked for first."""
    version = _version_in(path.resolve().name)
    while not (path.parent.resolve().parent / "pyvenv.cfg").is_file() and path.is_symlink():
        path = path.parent.resolve() / path.readlink()
    return of_prefix(path.parent.resolve().parent, version)


def added_paths(site: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each file that extends the import path, with a directory or module that it adds."""
    for file in sorted(site.glob("*.pth")):
        for line in read_text(file).splitlines():
            if line.startswith(("import ", "import\t")):
                # The one kind of code whose effect is plain: chaining to another environment.
                chained = re.findall(r"addsitedir\(['\"](/[^'\"\0]+)['\"]\)", line)
                yield from ((file, Path(each)) for each in chained)
            elif line.strip() and not line.startswith("#") and "\0" not in line:
                yield file, site / line.rstrip()
    for file in sorted(site.glob("__editable__*_finder.py")):  # written by setuptools
        mapping = re.search(r"^MAPPING\b[^=]*= *(\{.*\})$", read_text(file), re.MULTILINE)
        with suppress(AttributeError, RecursionError, SyntaxError, TypeError, ValueError):
            for target in ast.literal_eval(mapping[1] if mapping else "{}").values():
                module = Path(target)
                yield from ((file, each) for each in module.parent.glob(f"{module.name}.*so"))
                yield file, module


def activation_scripts(layout: Layout) -> Iterator[str]:
    """Yield the text of each file that sets variables when the environment is activated."""
    patterns = ("etc/conda/activate.d/*.sh", "conda-meta/state", "bin/activate")
    return (read_text(path) for top in layout.prefixes for p in patterns for path in top.glob(p))


def is_set_on_activation(pattern: str, layout: Layout) -> bool:
    """Tell whether an activation script names a variable or a flag that fits this pattern."""
    return any(re.search(pattern, script) for script in activation_scripts(layout))


def run_path(binary: Path, entries: tuple[str, ...]) -> list[Path]:
    """Return the directories that a binary's RPATH or RUNPATH names."""
    return expanded(entries, str(binary.resolve().parent))


def expanded(entries: tuple[str, ...], origin: str) -> list[Path]:
    """Return the directories of a run path, for a binary in the directory `origin`."""
    named = (re.sub(r"\$(ORIGIN|\{ORIGIN\})", lambda _: origin, each) for each in entries)
    return [Path(each) for each in named if each.startswith("/")]


def library_directories() -> list[Path]:
    """Return where this shell's variables point, as `module load cuda` sets them."""
    return listed_in("LD_LIBRARY_PATH")


def listed_in(*variables: str) -> list[Path]:
    listed = (each for name in variables for each in os.environ.get(name, "").split(os.pathsep))
    return [Path(each).absolute() for each in listed if each]


def program_directories() -> list[Path]:
    return listed_in("PATH")


def find_program(name: str, layout: Layout) -> Path | None:
    """Return the program that this shell would run, once the environment is activated."""
    directories = [*(prefix / "bin" for prefix in layout.prefixes), *program_directories()]
    found = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    return Path(found) if found else None


def toolkit_directories() -> list[Path]:
    """Return where a package that looks for a CUDA toolkit would find its libraries."""
    homes = (os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), "/usr/local/cuda")
    return [Path(home, "lib64").absolute() for home in homes if home]


def has_file(name: str, directories: Iterable[Path]) -> bool:
    return any(os.path.isfile(each / name) for each in directories)


def find_library(name: str, directories: list[Path], *, system: bool) -> Path | None:
    """Return the file that the linker would load: from these directories, or from the system."""
    places = [directory / name for directory in directories]
    if system:
        places += map(Path, linker_cache.named(name, linker_cache.of_machine()))
    return next(
        (each for each in places if os.path.isfile(each) and "stubs" not in each.parts), None
    )


def _version_in(file_name: str) -> str | None:
    match = re.search(r"[23]\.\d+t?", file_name)
    return match[0] if match else None


def _sites(prefix: Path, version: str | None) -> list[Path]:
    patterns = [each.format(version or "*") for each in _SITE_PATTERNS]
    if prefix == Path("/usr"):  # Debian's and Red Hat's Pythons
        patterns = [*(f"local/{each}" for each in patterns), *patterns, "lib/python3/dist-packages"]
    # Conda links lib/python3.1 to lib/python3.11, and a virtualenv lib64 to lib.
    found = (path for pattern in patterns for path in sorted(prefix.glob(pattern)))
    real = (path.parent.resolve() / path.name for path in found if os.path.isdir(path))
    return list(dict.fromkeys(real))
