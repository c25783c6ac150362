"""A lock: the exact files that a recipe resolved to. It names channels and hashes, never hosts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpuimage import files
from gpuimage.compat.verdict import Gpu, GpuCode, Needs
from gpuimage.errors import Failure
from gpuimage.spec.document import Table, read_text, to_toml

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
    def requirement(self) -> str:
        """A pip package as a line of a requirements file."""
        pinned = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        return f"{pinned} --hash=sha256:{self.sha256}" if self.sha256 else pinned

    @property
    def build(self) -> str:
        """A conda package's build string."""
        return self.file.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]


@dataclass(frozen=True)
class Model:
    name: str
    revision: str
    commit: str


@dataclass(frozen=True)
class Stack:
    """Layers that go together, and the requirements that install them."""

    frameworks: Mapping[str, str] = field(default_factory=dict)
    pythons: tuple[str, ...] = ()
    """The Pythons that it can have, newest first. In a lock, the one that it has."""
    cuda: str | None = None
    cudnn: str | None = None
    supplier: str | None = None
    """Where CUDA's libraries come from: `wheels`, `conda` or `julia`."""
    index: str | None = None
    """The folder of PyTorch's own index that it needs, such as `cu118`."""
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
        return Needs(self.cuda, self.cudnn, self.code)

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
    """A digest of what the conda solver was asked. While it stands, so does the answer."""
    requested: tuple[str, ...] = ()
    """The packages that the recipe names. A build makes sure that each of them loads."""
    architectures: tuple[str, ...] = ()
    """The compute capabilities that source packages are compiled for."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Digests of the user's own files, by the paths that the recipe gives."""
    models: tuple[Model, ...] = ()
    as_of: str | None = None
    platform: str = PLATFORM

    @property
    def python(self) -> str:
        return self.stack.pythons[0]

    @property
    def digest(self) -> str:
        return files.fingerprint(_without_blanks(asdict(self)))

    def listing(self) -> list[dict[str, str]]:
        keys = ("name", "version", "source", "sha256")
        listed = [{k: v for k in keys if (v := getattr(p, k))} for p in self.conda + self.pip]
        return listed + [
            {"name": m.name, "version": m.commit, "source": "huggingface"} for m in self.models
        ]

    def is_compiled_for(self, gpus: Iterable[Gpu]) -> bool:
        wanted = {gpu.capability for gpu in gpus if gpu.capability}
        return all(package.is_wheel for package in self.pip) or wanted <= set(self.architectures)

    def to_toml(self) -> str:
        data = asdict(self)
        packages = {kind: data.pop(kind) for kind in ("conda", "pip")}
        return HEADER + to_toml({"format": FORMAT} | data | packages)


def path_for(recipe: Path) -> Path:
    return recipe.with_suffix(".lock") if recipe.suffix != ".lock" else Path(f"{recipe}.lock")


def file_hash(recipe: Path) -> str | None:
    """Tells that a recipe's lock is as it was, in far less time than reading it takes."""
    return files.sha256(path) if (path := path_for(recipe)).exists() else None


def load(path: Path) -> Lock | None:
    return parse(read_text(path), str(path)) if path.exists() else None


def parse(text: str, where: str) -> Lock:
    try:
        return _lock(Table.parse(text, where, Lock.__dataclass_fields__, FORMAT))
    except Failure as error:
        if error.hint == "upgrade gpuimage":
            raise
        raise Failure(
            error.message, "restore the lock from version control, or run: gpuimage lock --update"
        ) from None


def _lock(table: Table) -> Lock:
    stack = table.table("stack", Stack.__dataclass_fields__)
    code = stack.tables("code", GpuCode.__dataclass_fields__)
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
            code=tuple(GpuCode(c.required("name"), c.texts("sm"), c.texts("ptx")) for c in code),
            env=stack.mapping("env"),
        ),
        conda=tuple(map(_package, table.tables("conda", Package.__dataclass_fields__))),
        pip=tuple(map(_package, table.tables("pip", Package.__dataclass_fields__))),
        conda_request=table.required("conda_request"),
        requested=table.texts("requested"),
        architectures=table.texts("architectures"),
        inputs=table.mapping("inputs"),
        models=tuple(
            Model(*map(each.required, Model.__dataclass_fields__))
            for each in table.tables("models", Model.__dataclass_fields__)
        ),
        as_of=table.text("as_of"),
        platform=table.choice("platform", [PLATFORM]) or PLATFORM,
    )


def _package(table: Table) -> Package:
    def plain(key: str) -> str:
        value = table.required(key)
        if not re.fullmatch(r"\w[\w.+!-]*(/\w[\w.+!-]*)?", value, re.ASCII):
            raise Failure(f"{table.where}: '{value}' is not a valid {key}")
        return value

    url = table.text("url")
    sha256 = table.text("sha256") if url else table.required("sha256")
    if sha256 and not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise Failure(f"{table.where}: '{sha256}' is not a SHA-256")
    name, version, source, file = map(plain, ("name", "version", "source", "file"))
    return Package(name, version, source, file, sha256, table.number("size"), url)


def _without_blanks(value: object) -> object:
    """Unset fields do not count, so a field added in a later release changes no digest."""
    if isinstance(value, dict):
        return {k: _without_blanks(v) for k, v in value.items() if v or v == ""}
    if isinstance(value, list | tuple):
        return [_without_blanks(item) for item in value]
    return value
