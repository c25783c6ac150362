"""Build the pip parts: one for each package, installed by uv inside the image."""

import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import uv

from gpuimage.builders.direct import compiling, editable
from gpuimage.builders.workspace import WORK, Workspace
from gpuimage.fetch import git, logins, sources
from gpuimage.host import disk_space, paths, process, secrets
from gpuimage.host.errors import Error
from gpuimage.host.paths import SCRIPTS, SOURCES
from gpuimage.image.parts import Part
from gpuimage.render.contents import Contents
from gpuimage.runtime.apptainer import Bind, Root
from gpuimage.spec import local
from gpuimage.spec.lock import Lock, Package, SourceBuild

_BATCH_BYTES, _BATCH_PACKAGES = 30_000_000, 10
_COMPILER_ERROR = re.compile(r"^.*(?::\d+|\(\d+\)): (?:fatal )?error\b.*$", re.MULTILINE)
_BUILD_TOOL_ERROR = re.compile(
    r"^ *(?:ninja: error|nvcc fatal|cc1(?:plus)?: fatal error|\S*ld: cannot find).*"
    r"|^ *CMake Error\b.*\n.*(?:\n *\n {2,}\S.*)?"  # the reason follows; make's comes before
    r"|^(?:(?!.*\*\*\*).*\n)?.*make(?:\[\d+\])?: \*\*\* .*",
    re.MULTILINE,
)
_OUT_OF_MEMORY = "the compiler was killed, probably for its memory: set GPUIMAGE_JOBS=1"
_NO_NVCC = "it compiles CUDA code: add --conda cuda-nvcc --conda cuda-libraries-dev"
_NO_CRATES = "cargo downloads the package's Rust dependencies: build on a node with internet"
_NO_COMPILER = "it requires a compiler: add --conda gcc --conda gxx --conda make"


def slots(workspace: Workspace, contents: Contents) -> dict[Package, Path]:
    """Return the cache path of each pip package's part."""
    return {package: _slot(workspace, contents, package) for package in contents.lock.pip}


def _slot(workspace: Workspace, contents: Contents, package: Package) -> Path:
    lock = contents.lock
    python = next(each.sha256 for each in lock.conda if each.name == "python")
    inputs: list[object] = [package.sha256, package.url, python]
    if not package.is_wheel:  # a source build also depends on what it is compiled against
        compilers = [each.sha256 for each in lock.conda if each.name in ("gcc", "cuda-nvcc")]
        env = contents.build_variables(package.name) | {**contents.recipe.env}
        inputs += [lock.stack.frameworks, lock.stack.cuda, compilers, env]
    if package.source == "editable":
        inputs.append(local.top_packages(contents.directory / (package.url or "")))
    if build := lock.source_build(package.name):
        numpy = [each.version for each in lock.conda + lock.pip if each.name == "numpy"]
        tools = [each.sha256 for each in lock.toolchain + build.tools]
        inputs += [lock.stack.supplier, numpy, tools, _compiled_against(lock, build)]
    return workspace.slot(package.name, *inputs)


def _compiled_against(lock: Lock, build: SourceBuild) -> list[str | None]:
    """Return the hashes of the conda libraries and compilers whose change repeats a build.

    GPU code and torch's headers can take hours, so for those only the recipe's own packages count.
    """
    is_long = build.gpu_code or build.framework
    libraries = (each for each in lock.conda if not each.is_for_python)
    return [each.sha256 for each in libraries if each.name in lock.requested or not is_long]


def cached(workspace: Workspace, slots: Mapping[Package, Path]) -> dict[Package, Part]:
    """Return the parts that need not be made."""
    return {package: part for package, slot in slots.items() if (part := workspace.load(slot))}


def is_nvidias(package: Package) -> bool:
    return package.name.startswith("nvidia-")


def batches(packages: Sequence[Package]) -> list[list[Package]]:
    """Group packages for installation, in the order that keeps every core busy to the end.

    The largest goes first. NVIDIA's follow, so that the image can start with them while the others
    install. Of those the small ones go first, since their bytecode compiles on one core.
    """
    others = _by_size([each for each in packages if not is_nvidias(each)])
    return [*others[:1], *_by_size(list(filter(is_nvidias, packages))), *others[:0:-1]]


def _by_size(packages: Sequence[Package]) -> list[list[Package]]:
    """Large wheels install alone. Small ones share a container, which takes time to start."""
    found: list[list[Package]] = []
    for package in sorted(packages, key=lambda package: -package.size):
        last = found[-1] if found else None
        if last and len(last) < _BATCH_PACKAGES and sum(p.size for p in last) < _BATCH_BYTES:
            last.append(package)
        else:
            found.append([package])
    return found


@dataclass(frozen=True)
class Installer:
    workspace: Workspace
    root: Root
    env: Mapping[str, str]
    project: Path
    """The directory that the paths of local and editable packages are relative to."""
    build: SourceBuild | None = None
    """Set to install one package that compiles."""
    uv: str = field(default_factory=uv.find_uv_bin)  # the lookup is not thread-safe

    def install(self, slots: Mapping[Package, Path]) -> dict[Package, Part]:
        """Install each package into its own tree, and pack that into the package's cache path."""
        with self.workspace.claiming(slots.values()):
            ready = cached(self.workspace, slots)  # another build may have been faster
            missing = {package: slot for package, slot in slots.items() if package not in ready}
            return ready | (self._install(missing) if missing else {})

    def _install(self, slots: Mapping[Package, Path]) -> dict[Package, Part]:
        workspace = self.workspace
        fetched = {p: path for p in slots if (path := _prefetched(p))}
        if remote := [
            p for p in slots if p.source not in ("local", "editable") and p not in fetched
        ]:
            workspace.sources.require_network(f"{remote[0].name} is not in the cache")
        indexes = (p.source.partition("/")[2] for p in slots if p.source.startswith("pytorch/"))
        env = {**self.env, **workspace.sources.uv_variables(next(indexes, None))}
        binds = [Bind(self.uv, f"{WORK}/uv", read_only=True)]
        script = ["/bin/bash", f"{SCRIPTS}/install_wheels.sh"]
        with workspace.directory() as directory:
            (directory / "uv").touch()
            if all(package.is_wheel for package in slots):  # an image's variables must not matter
                (directory / "no-variables").mkdir()
                binds.append(Bind(str(directory / "no-variables"), f"{paths.RUNTIME}/env"))
            logins.write_netrc(directory, workspace.sources.mirrors)  # it is the container's home
            for number, package in enumerate(slots):
                line, source = package.requirement, self.project / (package.url or "")
                if package.source == "editable":
                    binds.append(Bind(str(source.resolve()), f"{SOURCES}/{package.name}"))
                    line = f"--editable {SOURCES}/{package.name}"
                elif package.source == "local":
                    copy = _copy_sources(source, directory / "local" / package.name)
                    line = (WORK / copy.relative_to(directory)).as_uri()
                elif package.is_from_git and shutil.which("git"):  # else the image's git fetches it
                    copy = _check_out(package, directory / "git" / package.name, workspace.sources)
                    line = f"{package.name} @ {(WORK / copy.relative_to(directory)).as_uri()}"
                elif package in fetched:
                    (directory / package.file).touch()
                    binds.append(Bind(str(fetched[package]), f"{WORK}/{package.file}", True))
                    line = replace(package, url=f"file://{WORK}/{package.file}").requirement
                (directory / f"{number}.txt").write_text(line + "\n")
                script.append(f"{self._kind(package)}:{number}")
            doing = f"installing {', '.join(package.name for package in slots)}"
            try:
                with self._compiling(next(iter(slots)), directory):
                    workspace.run(self.root, script, doing, directory, binds=binds, env=env)
            except process.ProgramFailed as error:
                raise _explain(error, directory) from None
            packed = {
                p: workspace.pack(directory / str(n), path)
                for n, (p, path) in enumerate(slots.items())
            }
        for path in fetched.values():
            path.unlink(missing_ok=True)
        return packed

    def _kind(self, package: Package) -> str:
        if package.is_wheel:
            return "wheel"
        return "extension" if self.build and self.build.framework else "source"

    def _compiling(self, package: Package, directory: Path) -> ExitStack:
        """Prepare the directory for a package that compiles, and return the context to run in."""
        context = ExitStack()
        if self.build:
            tools = "".join(f"{tool.requirement}\n" for tool in self.build.tools)
            (directory / "0.tools.txt").write_text(tools)
            context.enter_context(compiling.watched(package.name, directory))
        if self.build and package.source == "editable":
            source = (self.project / (package.url or "")).resolve()
            context.enter_context(editable.collecting(source, package.name, directory / "0"))
        return context


def _prefetched(package: Package) -> Path | None:
    """Return the wheel that `build --submit` downloaded, if it did."""
    path = paths.download(package.file, package.sha256 or "")
    return path if package.is_wheel and path.exists() else None


def _copy_sources(source: Path, directory: Path) -> Path:
    """Copy exactly the files that the lock's digest covers, and return the path to install."""
    is_archive = source.is_file()
    top, names = (
        (source.parent, [source.name]) if is_archive else (source, local.source_files(source))
    )
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(top / name, directory / name)
    return directory / source.name if is_archive else directory


def _check_out(package: Package, directory: Path, origins: sources.Sources) -> Path:
    commit = git.Commit.at(package.url or "")
    try:
        return git.check_out(commit, directory, origins)
    except process.ProgramFailed as error:
        if disk_space.is_lacking(error.output.lower()):
            raise disk_space.used_up(directory) from None
        raise Error(
            secrets.redact(
                f"cannot fetch {package.name} from {commit.repository}: {error.message}"
            ),
            "check that `git clone` of it works; if the commit is gone: gpuimage lock --update",
        ) from None


def _explain(error: process.ProgramFailed, directory: Path) -> Error:
    """Return the error for a failed installation, with a hint chosen from uv's output."""
    output = error.output.lower()
    if disk_space.is_lacking(output):
        return disk_space.used_up(directory)
    hints = {
        "hash mismatch": "the index's copy is damaged or was replaced; nothing was kept",
        "killed signal terminated": _OUT_OF_MEMORY,
        "died due to signal 9": _OUT_OF_MEMORY,
        "no module named 'pkg_resources'": 'its build requires --pip "setuptools<80"',
        "no module named 'torch'": "it is built against torch: add --framework torch",
        "no such file or directory: 'nvcc'": _NO_NVCC,
        "/bin/nvcc'": _NO_NVCC,
        "nvcc: command not found": _NO_NVCC,
        "no such file or directory: 'gcc'": _NO_COMPILER,
        "no such file or directory: 'g++'": _NO_COMPILER,
        "'gcc' failed: no such file": _NO_COMPILER,
        "'g++' failed: no such file": _NO_COMPILER,
        "error running link command: no such file": "its lock has no `ar`: gpuimage lock --update",
        ".h: no such file": "add the conda-forge package that has this header to `conda`",
        "unable to update registry": _NO_CRATES,
        "401 unauthorized": f"the server requires a login: {logins.HINT}",
        "403 forbidden": f"the server refuses access: {logins.HINT}",
        "failed to fetch": sources.NETWORK_HINT,
        "failed to download `": sources.NETWORK_HINT,
    }
    hint = next((hint for phrase, hint in hints.items() if phrase in output), None)
    # A compiler's diagnosis is seldom among the last lines, which are the build's traceback.
    found = _COMPILER_ERROR.findall(error.output) or _BUILD_TOOL_ERROR.findall(error.output)
    diagnoses = [f"  {' '.join(line.split())}" for line in dict.fromkeys(found)][:8]
    first_line = error.message.partition("\n")[0]
    message = "\n".join([first_line, *diagnoses]) if diagnoses else error.message
    return Error(secrets.redact(message), hint)
