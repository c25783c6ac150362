"""Recipes: the packages and settings that the user asks for."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpuimage.host.errors import Error, choices
from gpuimage.host.files import fingerprint
from gpuimage.host.secrets import holds_credential
from gpuimage.spec.document import InvalidKey, Table, read_text, to_toml
from gpuimage.spec.names import VARIABLE, check_name, name_from
from gpuimage.spec.recipe_files import FILE_NAME

FORMAT = 1
AS_OF_PINS = "pins"
"""For `as_of`: the time of the newest release that the recipe pins."""
AS_OF_FROM = ">="
"""Before a day in `as_of`: a later day will do, if no framework of this one runs on the GPUs."""
MPIS = ("openmpi", "mpich")
CPU_FRAMEWORKS = ("jax", "tensorflow")

NETRC_HINT = "remove it from the URL, and add `machine HOST login USER password TOKEN` to ~/.netrc"


@dataclass(frozen=True)
class File:
    url: str
    sha256: str
    path: str
    """Relative to the image's cache, such as `torch/hub/checkpoints/resnet18.pth`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise Error(f"'{self.sha256}' is not a SHA-256", "`sha256sum FILE` prints it")
        if not re.match(r"https?://", self.url):
            raise Error(f"'{self.url}' is not a URL", "start it with https:// or http://")
        if {"", ".", ".."} & set(self.path.split("/")):
            raise Error(
                f"'{self.path}' is not a path inside the cache",
                "give a relative path, without `..`",
            )


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str | None = None
    frameworks: tuple[str, ...] = ()
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    cuda_compat: bool = False
    """Whether the image carries NVIDIA's forward-compatibility driver."""
    mpi: str | None = None
    as_of: str | None = None
    pip: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    """Package indexes that are searched as well as PyPI."""
    find_links: tuple[str, ...] = ()
    """Pages that link to wheels, as for pip's `--find-links`."""
    conda: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    """Projects whose source is bind-mounted at run time, relative to the recipe's directory."""
    local: tuple[str, ...] = ()
    """Directories, wheels and source archives that are installed, and locked by their content."""
    julia: str | None = None
    julia_packages: tuple[str, ...] = ()
    julia_project: str | None = None
    models: tuple[str, ...] = ()
    """Hugging Face repositories, as `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    files: tuple[File, ...] = ()
    warmup: str | None = None
    """A shell command whose downloads into ~/.cache are kept in the image."""
    base: str | None = None
    """A base image. `base`, `apt` and `steps` require a build from a definition file."""
    apt: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cpu_only: tuple[str, ...] = ()
    """The frameworks that are installed without CUDA, beside one that has it."""
    loose_pins: bool = False
    """Whether a pip pin that cannot be kept moves to the nearest release, with a warning."""

    def __post_init__(self) -> None:
        check_name(self.name)
        for layer, example in (
            ("python", "3.12"),
            ("cuda", "12.8"),
            ("cudnn", "9.10"),
            ("julia", "1.10"),
        ):
            value = getattr(self, layer)
            if value is not None and not re.fullmatch(r"[0-9]+(\.[0-9]+){0,3}", value):
                raise Error(f"'{value}' is not a {layer} version", f"write it like {example}")
        if self.as_of and self.as_of != AS_OF_PINS and not _is_date(self.first_day or self.as_of):
            raise Error(
                f"as_of '{self.as_of}' is not a date",
                'write it like 2021-03-31, ">=2021-03-31" or "pins"',
            )
        for name in self.cpu_only:
            if name not in CPU_FRAMEWORKS:
                raise Error(f"cpu_only cannot hold '{name}'", choices(name, CPU_FRAMEWORKS))
        for key in ("indexes", "find_links"):
            for url in getattr(self, key):
                _check_index(key, url)
        for variable in self.env:
            if not VARIABLE.fullmatch(variable):
                raise Error(
                    f"'{variable}' is not a valid variable name",
                    "use letters, digits and underscores",
                )

    @property
    def first_day(self) -> str | None:
        """Return the day in `as_of`, if a later one may be taken."""
        before, _, day = (self.as_of or "").partition(AS_OF_FROM)
        return None if before else day.strip() or None

    @property
    def digest(self) -> str:
        """Return a digest of the keys that affect the image.

        Unset keys are left out, so that adding a key to the format changes no digest.
        """
        content = asdict(self) | {"name": None, "description": None}
        return fingerprint({key: value for key, value in content.items() if value})

    @property
    def needs_engine(self) -> bool:
        """Return whether Apptainer, Docker or Podman must build it from a definition file."""
        return bool(self.base or self.apt or self.steps)

    def to_toml(self) -> str:
        flags = {"cuda_compat": self.cuda_compat or None, "loose_pins": self.loose_pins or None}
        return to_toml({"format": FORMAT} | asdict(self) | flags)


def parse(text: str, where: str, default_name: str) -> Recipe:
    table = Table.parse(text, where, Recipe.__dataclass_fields__, FORMAT)
    try:
        return Recipe(
            name=table.text("name") or default_name,
            description=table.text("description"),
            frameworks=table.texts("frameworks"),
            python=bare_version(table.text("python")),
            cuda=bare_version(table.text("cuda")),
            cudnn=bare_version(table.text("cudnn")),
            cuda_compat=bool(table.flag("cuda_compat")),
            mpi=table.choice("mpi", MPIS),
            as_of=table.text("as_of"),
            pip=table.texts("pip"),
            indexes=table.texts("indexes"),
            find_links=table.texts("find_links"),
            conda=table.texts("conda"),
            editable=table.texts("editable"),
            local=table.texts("local"),
            julia=bare_version(table.text("julia")),
            julia_packages=table.texts("julia_packages"),
            julia_project=table.text("julia_project"),
            models=table.texts("models"),
            files=tuple(
                File(each.required("url"), each.required("sha256").lower(), each.required("path"))
                for each in table.tables("files", File.__dataclass_fields__)
            ),
            warmup=table.text("warmup"),
            base=table.text("base"),
            apt=table.texts("apt"),
            steps=table.texts("steps"),
            env=table.mapping("env"),
            cpu_only=table.texts("cpu_only"),
            loose_pins=bool(table.flag("loose_pins")),
        )
    except InvalidKey:
        raise
    except Error as error:  # the dataclasses do not know which file they come from
        raise Error(f"{where}: {error.message}", error.hint) from None


def load(path: Path) -> Recipe:
    """Read a recipe. Its name defaults to the file's, or to the directory's for gpuimage.toml."""
    stem = path.absolute().parent.name if path.name == FILE_NAME else path.stem
    return parse(read_text(path), str(path), name_from(stem))


def bare_version(text: str | None) -> str | None:
    """Return `3.8` for `==3.8.*`."""
    return text and text.lstrip("= ").removesuffix(".*")


def has_credentials(text: str) -> bool:
    """Return whether a URL in the text holds a user name, a password or a token."""
    # A build does not see the variable of a `${TOKEN}`.
    return "://" in text and (holds_credential(text) or "${" in text)


def _check_index(key: str, url: str) -> None:
    # Neither message repeats the URL: even a malformed one may hold a secret.
    if has_credentials(url):
        raise Error(f"a URL in `{key}` holds a password or token", NETRC_HINT)
    if not re.fullmatch(r"https?://[^/\s]+\S*", url):
        raise Error(
            f"an entry of `{key}` is not a URL",
            "start it with https:// or http://; list wheels on this machine under `local`",
        )


def _is_date(text: str) -> bool:
    import datetime

    try:
        return datetime.date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
