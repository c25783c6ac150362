"""A lock: the exact files that a recipe resolved to. It names channels and hashes, never hosts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuimage.compat import extensions, forward
from gpuimage.compat.installed import jaxlib_floor, redirected_tools
from gpuimage.compat.needs import IMAGE_MACHINE, GpuCode, Needs, package_versions
from gpuimage.compat.verdict import Gpu
from gpuimage.host import files
from gpuimage.host.errors import Error
from gpuimage.spec.document import NewerFormat, Table, read_text, to_toml

FORMAT = 1
PLATFORM = "linux-64"
GLIBC = "2.34"  # the host's GL libraries, which `--nv` binds, can need this much
HEADER = "# Written by `gpuimage lock`. Keep it with the recipe, and do not edit it.\n"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    source: str
    """`conda-forge`, `pypi`, `pytorch/cu118`; or `url`, `local` or `editable`, at `url`."""
    file: str
    sha256: str | None = None
    size: int = 0
    url: str | None = None

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")

    @property
    def is_from_git(self) -> bool:
        return (self.url or "").startswith("git+")

    @property
    def requirement(self) -> str:
        """Return a pip package as a line of a requirements file."""
        pinned = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        return f"{pinned} --hash=sha256:{self.sha256}" if self.sha256 else pinned

    @property
    def build(self) -> str:
        """Return a conda package's build string."""
        return self.file.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]

    @property
    def is_for_python(self) -> bool:
        """Tell whether a conda package is a Python package, as its build string shows."""
        return re.search(r"(?<![a-z])py(\d|h|_)", self.build) is not None


@dataclass(frozen=True)
class SourceBuild:
    """What the build of a source package compiles, as far as its files tell."""

    name: str
    c_files: int = 0
    cuda_files: int = 0
    gpu_code: str | None = None
    """`required` if a result without GPU code is a failure, and `optional` if it may be meant."""
    framework: str | None = None
    """The framework that it imports, and so must be built against."""
    tools: tuple[Package, ...] = ()
    """The Python packages that only such a build requires."""
    programs: tuple[str, ...] = ()
    """The conda packages of the programs that its scripts run, besides gcc, nvcc and make."""


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str
    commit: str


@dataclass(frozen=True)
class Stack:
    """A compatible set of frameworks, CUDA and cuDNN, and the requirements that install them."""

    frameworks: Mapping[str, str] = field(default_factory=dict)
    pythons: tuple[str, ...] = ()
    """The Pythons that it can have, newest first. In a lock, the one that it has."""
    cuda: str | None = None
    cudnn: str | None = None
    supplier: str | None = None
    """Where CUDA's libraries come from: `wheels`, `conda` or `julia`."""
    index: str | None = None
    """The directory of PyTorch's own index that it needs, such as `cu118`."""
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()
    """Limits on Python packages, which hold only if something else brings the package in."""
    libraries: tuple[str, ...] = ()
    """The CUDA libraries that it opens by name at run time."""
    code: tuple[GpuCode, ...] = ()
    """The GPU code that the tables expect. A build reads the truth from the binaries."""
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def needs(self) -> Needs:
        return Needs(self.cuda, self.cudnn, self.code, machine=IMAGE_MACHINE)

    def describe(self) -> str:
        cudnn = f", cuDNN {self.cudnn}" if self.cudnn else ""
        return (
            f"{self}{cudnn} and Python {self.pythons[0]}"
            if self.cuda
            else f"Python {self.pythons[0]}"
        )

    def __str__(self) -> str:
        named = " and ".join(f"{name} {version}" for name, version in self.frameworks.items())
        if not self.cuda:
            return named or "Python"
        return f"{named} with CUDA {self.cuda}" if named else f"CUDA {self.cuda}"


@dataclass(frozen=True)
class Lock:
    recipe: str
    """The digest of the recipe that this resolves."""
    stack: Stack
    conda: tuple[Package, ...]
    pip: tuple[Package, ...]
    conda_request: str
    """A digest of what the conda solver was asked. While it is the same, conda is not solved."""
    requested: tuple[str, ...] = ()
    """The packages that the recipe names. A build makes sure that each of them loads."""
    architectures: tuple[str, ...] = ()
    """The compute capabilities that source packages are compiled for."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Digests of the user's own files, by the paths that the recipe gives."""
    models: tuple[HubModel, ...] = ()
    as_of: str | None = None
    platform: str = PLATFORM
    source_builds: tuple[SourceBuild, ...] = ()
    """The source packages that compile something."""
    repaired: tuple[str, ...] = ()
    """The source packages whose `setup.py` has invalid versions, which their build repairs."""
    compiled_at_run_time: tuple[str, ...] = ()
    """The packages that compile in jobs. Only with one of them does the image keep `toolchain`."""
    toolchain_request: str | None = None
    toolchain: tuple[Package, ...] = ()
    """The conda packages of the compilers and headers that the image's own packages lack."""

    @property
    def python(self) -> str:
        return self.stack.pythons[0]

    @property
    def needs(self) -> Needs:
        """Return the stack's needs, with the versions of the locked packages."""
        packages = package_versions(self.listing())
        tools = redirected_tools(self.stack.env, packages) | jaxlib_floor(packages)
        driver = forward.locked(packages) if forward.PACKAGE in self.requested else None
        named = {p.name for p in self.pip if p.source == "pypi" and p.is_wheel} & {*self.requested}
        code = self.stack.code and self.stack.code + extensions.cpu_wheels(named)
        return self.stack.needs._replace(code=code, packages=packages, tools=tools, forward=driver)

    @cached_property
    def digest(self) -> str:
        return files.fingerprint(_without_blanks(self._data()))

    def listing(self) -> list[dict[str, str]]:
        keys = ("name", "version", "source", "sha256")
        packages = self.conda + self.pip
        if self.compiled_at_run_time:
            names = {package.name for package in packages}
            packages += tuple(each for each in self.toolchain if each.name not in names)
        listed = [{k: v for k in keys if (v := getattr(p, k))} for p in packages]
        return listed + [
            {"name": m.name, "version": m.commit, "source": "huggingface"} for m in self.models
        ]

    def source_build(self, name: str) -> SourceBuild | None:
        return next((each for each in self.source_builds if each.name == name), None)

    def is_compiled_for(self, gpus: Iterable[Gpu]) -> bool:
        wanted = {gpu.capability for gpu in gpus if gpu.capability}
        return all(package.is_wheel for package in self.pip) or wanted <= set(self.architectures)

    def to_toml(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        data = self._data()
        packages = {kind: data.pop(kind) for kind in ("conda", "pip", "toolchain")}
        return HEADER + to_toml({"format": FORMAT} | data | packages)

    def _data(self) -> dict[str, Any]:
        data = asdict(self)
        data["stack"]["code"] = [each.to_dict() for each in self.stack.code]
        return data


def path_for(recipe: Path) -> Path:
    return recipe.with_suffix(".lock") if recipe.suffix != ".lock" else Path(f"{recipe}.lock")


def file_hash(recipe: Path) -> str | None:
    """Hash a recipe's lock file, which detects a change far faster than parsing it."""
    return files.sha256(path) if (path := path_for(recipe)).exists() else None


def load(path: Path) -> Lock | None:
    return parse(read_text(path), str(path)) if path.exists() else None


def parse(text: str, where: str) -> Lock:
    try:
        return _lock(Table.parse(text, where, Lock.__dataclass_fields__, FORMAT))
    except NewerFormat:
        raise
    except Error as error:
        raise Error(
            error.message, "restore the lock from version control, or run: gpuimage lock --update"
        ) from None


def _lock(table: Table) -> Lock:
    stack = table.table("stack", Stack.__dataclass_fields__)
    code = stack.tables("code", GpuCode._fields)
    return Lock(
        recipe=table.required("recipe"),
        stack=Stack(
            frameworks=stack.mapping("frameworks"),
            pythons=stack.texts("pythons") or (stack.required("pythons"),),
            cuda=stack.text("cuda"),
            cudnn=stack.text("cudnn"),
            supplier=stack.text("supplier"),
            index=stack.text("index"),
            pip=stack.texts("pip"),
            conda=stack.texts("conda"),
            bounds=stack.texts("bounds"),
            libraries=stack.texts("libraries"),
            code=tuple(map(_code, code)),
            env=stack.mapping("env"),
        ),
        conda=tuple(map(_package, table.tables("conda", Package.__dataclass_fields__))),
        pip=tuple(map(_package, table.tables("pip", Package.__dataclass_fields__))),
        conda_request=table.required("conda_request"),
        requested=table.texts("requested"),
        architectures=table.texts("architectures"),
        inputs=table.mapping("inputs"),
        models=tuple(
            HubModel(*map(each.required, HubModel.__dataclass_fields__))
            for each in table.tables("models", HubModel.__dataclass_fields__)
        ),
        as_of=table.text("as_of"),
        platform=table.choice("platform", [PLATFORM]) or PLATFORM,
        source_builds=tuple(
            map(_source_build, table.tables("source_builds", SourceBuild.__dataclass_fields__))
        ),
        repaired=table.texts("repaired"),
        compiled_at_run_time=table.texts("compiled_at_run_time"),
        toolchain_request=table.text("toolchain_request"),
        toolchain=tuple(map(_package, table.tables("toolchain", Package.__dataclass_fields__))),
    )


def _source_build(table: Table) -> SourceBuild:
    return SourceBuild(
        table.required("name"),
        table.number("c_files"),
        table.number("cuda_files"),
        table.choice("gpu_code", ["required", "optional"]),
        table.text("framework"),
        tuple(map(_package, table.tables("tools", Package.__dataclass_fields__))),
        table.texts("programs"),
    )


def _code(table: Table) -> GpuCode:
    sm, ptx, optional = table.texts("sm"), table.texts("ptx"), bool(table.flag("optional"))
    return GpuCode(table.required("name"), sm, ptx, table.text("isa"), optional)


def _package(table: Table) -> Package:
    def plain(key: str) -> str:
        value = table.required(key)
        if not re.fullmatch(r"\w[\w.+!-]*(/\w[\w.+!-]*)?", value, re.ASCII):
            raise Error(f"{table.where}: '{value}' is not a valid {key}")
        return value

    url = table.text("url")
    sha256 = table.text("sha256") if url else table.required("sha256")
    if sha256 and not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise Error(f"{table.where}: '{sha256}' is not a SHA-256")
    name, version, source, file = map(plain, ("name", "version", "source", "file"))
    return Package(name, version, source, file, sha256, table.number("size"), url)


def _without_blanks(value: object) -> object:
    """Drop unset fields, so that a field added in a later release changes no digest."""
    if isinstance(value, dict):
        return {k: _without_blanks(v) for k, v in value.items() if v or v == ""}
    if isinstance(value, list | tuple):
        return [_without_blanks(item) for item in value]
    return value
