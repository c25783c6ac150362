"""The local files that a recipe names, and digests of their content."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gpuimage.host import files
from gpuimage.host.errors import Error
from gpuimage.host.paths import COMPILED
from gpuimage.spec.mentions import SCRIPTS, named_files
from gpuimage.spec.recipe import Recipe

_IGNORED = (
    ".git",
    ".gpuimage",
    ".venv",
    "__pycache__",
    "*.egg-info",
    "*.sif",
    "gpuimage.*",
    "slurm-*.out",
)
_IGNORED_AT_TOP = ("build", "dist")
_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
JULIA_PROJECT = ("Project.toml", "Manifest.toml", "LocalPreferences.toml")
BUILD_SCRIPTS = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build")
FORTRAN = (".f", ".f90", ".f95", ".F", ".F90")
_NATIVE = (
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl"),
    *(".pyx", ".pxd", ".pxi", *FORTRAN, ".rs", ".cmake", "CMakeLists.txt", "meson.build"),
)


def digests(recipe: Recipe, directory: Path) -> dict[str, str]:
    """Return a digest for each local path in the recipe.

    An editable project's covers the files that declare dependencies and entry points, and those
    that are compiled.
    """
    found = {}
    for name in recipe.local:
        path = _existing(directory, name, "local")
        found[name] = files.sha256(path) if path.is_file() else _digest(path, source_files(path))
    for name in recipe.editable:
        path = _existing(directory, name, "editable", _PYTHON_PROJECT[:2])
        found[name] = _digest(path, declaring_files(path))
        if compiled := native_digests(path):
            found[name] = files.fingerprint([found[name], compiled])
    if name := recipe.julia_project or "":
        path = _existing(directory, name, "julia_project", JULIA_PROJECT[:1])
        found[f"julia:{name}"] = _digest(path, JULIA_PROJECT)
    return found


def declaring_files(root: Path) -> list[str]:
    """Return a project's build scripts, and the lists of requirements that they may read."""
    scripts = [name for name in _PYTHON_PROJECT if (root / name).is_file()]
    texts = [(root / name).read_text(errors="replace") for name in scripts]
    lists = {name for text in texts for name in named_files(root, text, (".txt", ".in"))}
    if any(re.search(r"""["']requirements["'/]""", text) for text in texts):  # a computed path
        lists |= {f"requirements/{path.name}" for path in root.glob("requirements/*.txt")}
    return sorted({*scripts, *(name for name in lists if re.search("req|dep", name))})


def warm_up_digest(recipe: Recipe, directory: Path) -> str:
    """Return a digest of the scripts and settings that the warm-up names."""
    return _digest(directory, named_files(directory, recipe.warmup or ""))


def top_packages(root: Path) -> list[str]:
    """Return the packages at a project's top, which an editable installation lists by name."""
    return sorted(path.parent.name for path in root.glob("*/__init__.py"))


def built_in(recipe: Recipe, directory: Path) -> Iterator[str]:
    """Yield the user's code and settings whose edits reach an image only through a build."""
    for name in recipe.local:
        path = directory / name
        if path.is_file():
            yield name
        else:
            code = (each for each in source_files(path) if each.endswith(SCRIPTS + _NATIVE))
            yield from (os.path.join(name, each) for each in {*code, *declaring_files(path)})
    for name in recipe.editable:
        yield from (os.path.join(name, each) for each in declaring_files(directory / name))
    if project := recipe.julia_project:
        yield from (os.path.join(project, each) for each in JULIA_PROJECT)
    yield from named_files(directory, recipe.warmup or "")


def source_files(root: Path) -> Iterator[str]:
    """Yield a package's files as relative paths, without build and job outputs."""
    for parent, directories, names in os.walk(root, followlinks=True):
        if Path(parent) != root and os.path.islink(parent) and not _leads_to_code(parent, names):
            directories.clear()
            continue
        skipped = _IGNORED + (_IGNORED_AT_TOP if Path(parent) == root else ())
        for listing in (directories, names):
            listing[:] = sorted(
                n for n in listing if not any(fnmatch.fnmatch(n, p) for p in skipped)
            )
        yield from (os.path.relpath(os.path.join(parent, name), root) for name in names)


def project_files(root: Path) -> Iterator[str]:
    """Yield a project's files as relative paths, without hidden directories and environments."""
    for parent, directories, names in os.walk(root):
        is_top = Path(parent) == root
        if not is_top and ("pyvenv.cfg" in names or "conda-meta" in directories):
            directories.clear()
            continue
        skipped = ("__pycache__", "node_modules", *(_IGNORED_AT_TOP if is_top else ()))
        directories[:] = sorted(n for n in directories if n[0] != "." and n not in skipped)
        relative = "" if is_top else os.path.relpath(parent, root)
        yield from (os.path.join(relative, name) for name in sorted(names))


def may_compile(scripts: Iterable[str]) -> bool:
    """Tell whether the texts of a package's build scripts mention anything that compiles."""
    words = r"ext[_-]modules|Extension\b|cythonize|build_ext|cffi_modules|nvcc|cmake|meson|maturin"
    return any(re.search(rf"{words}|scikit.build|setuptools.rust", text) for text in scripts)


def native_files(root: Path) -> list[str]:
    """Return the files that a project's build may compile. One that compiles none is not walked."""
    scripts = (root / name for name in BUILD_SCRIPTS)
    if not may_compile(path.read_text(errors="replace") for path in scripts if path.is_file()):
        return []
    return [name for name in project_files(root) if _is_native(root / name)]


def native_digests(root: Path) -> dict[str, str]:
    """Return `native_digest` for each directory of a project that has files to compile."""
    directories = {os.path.dirname(name) for name in native_files(root)}
    return {name or ".": native_digest(root / name) for name in sorted(directories)}


def native_digest(directory: Path) -> str:
    """Return a digest of the files to compile that lie directly in a directory."""
    names = os.listdir(directory) if directory.is_dir() else []
    return _digest(directory, (name for name in names if _is_native(directory / name)))


def link_compiled(source: Path, name: str, *, replace: bool) -> bool:
    """Link to a library of the image from its place among an editable project's sources.

    `name` is its path below COMPILED. Return False if another file is there, and stays.
    """
    link, target = source / name.partition("/")[2], f"{COMPILED}/{name}"
    if link.is_symlink() and os.readlink(link) == target:
        return True
    if os.path.lexists(link) and not replace:
        return False
    with files.replacing(link) as draft:
        draft.symlink_to(target)
    return True


def _leads_to_code(link: str, names: Collection[str]) -> bool:
    """Tell a link to shared code from one to data, or to a directory that it is reached through."""
    is_loop = any(os.path.samefile(link, above) for above in Path(link).absolute().parents)
    return not is_loop and any(name.endswith((".py", *_NATIVE)) for name in names)


def _is_native(path: Path) -> bool:
    """Tell a source from other files, and from what Cython and SWIG generate beside theirs."""
    if not path.name.endswith(_NATIVE):
        return False
    generators = (f"{path.stem}.pyx", f"{path.stem.removesuffix('_wrap')}.i")
    is_c = path.suffix in (".c", ".cpp", ".cxx")
    return not (is_c and any(path.with_name(name).exists() for name in generators))


def _digest(root: Path, names: Iterable[str]) -> str:
    return files.fingerprint(
        {name: files.sha256(root / name) for name in names if (root / name).is_file()}
    )


def _existing(directory: Path, name: str, key: str, markers: tuple[str, ...] = ()) -> Path:
    path = directory / name
    if not path.exists():
        raise Error(f"{key}: {path} does not exist", "paths are relative to the recipe's directory")
    if markers and not any((path / marker).exists() for marker in markers):
        raise Error(
            f"{key}: {path} has no {' or '.join(markers)}", "give the project's root directory"
        )
    return path
