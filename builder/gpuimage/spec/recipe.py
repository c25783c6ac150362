"""A recipe: what the user asks for."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpuimage import paths
from gpuimage.errors import Failure, choices
from gpuimage.files import fingerprint
from gpuimage.spec.document import Table, read_text, to_toml

FORMAT = 1
FILE_NAME = "gpuimage.toml"

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,99}")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class File:
    url: str
    sha256: str
    path: str
    """Below the image's cache, such as `torch/hub/checkpoints/resnet18.pth`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise Failure(f"'{self.sha256}' is not a SHA-256", "`sha256sum FILE` prints it")
        if not re.match(r"https?://", self.url):
            raise Failure(f"'{self.url}' is not an address", "it starts with https:// or http://")
        if {"", ".", ".."} & set(self.path.split("/")):
            raise Failure(f"'{self.path}' leaves the cache", "give a relative path, without `..`")


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str | None = None
    frameworks: tuple[str, ...] = ()
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    as_of: str | None = None
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    """Projects whose source is bound at run time. Paths count from the recipe's folder."""
    local: tuple[str, ...] = ()
    """Folders, wheels and source archives that are installed, and locked by their content."""
    julia: str | None = None
    julia_packages: tuple[str, ...] = ()
    julia_project: str | None = None
    models: tuple[str, ...] = ()
    """Hugging Face repositories, as `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    files: tuple[File, ...] = ()
    warmup: str | None = None
    """A shell command whose downloads into ~/.cache travel with the image."""
    base: str | None = None
    """A distribution's image. This and the next two need a builder that runs the definition."""
    apt: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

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
                raise Failure(f"'{value}' is not a {layer} version", f"write it like {example}")
        if self.as_of and not _is_date(self.as_of):
            raise Failure(f"as_of '{self.as_of}' is not a date", "write it like 2021-03-31")
        for variable in self.env:
            if not VARIABLE.fullmatch(variable):
                raise Failure(
                    f"'{variable}' is not a variable's name", "use letters, digits and underscores"
                )

    @property
    def digest(self) -> str:
        """Changes when the image would. Unset keys are left out, so new keys change no digest."""
        content = asdict(self) | {"name": None, "description": None}
        return fingerprint({key: value for key, value in content.items() if value})

    @property
    def needs_engine(self) -> bool:
        return bool(self.base or self.apt or self.steps)

    def to_toml(self) -> str:
        return to_toml({"format": FORMAT} | asdict(self))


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
            as_of=table.text("as_of"),
            pip=table.texts("pip"),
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
        )
    except Failure as error:
        prefix = "" if error.message.startswith(where) else f"{where}: "
        raise Failure(prefix + error.message, error.hint) from None


def load(path: Path) -> Recipe:
    stem = path.absolute().parent.name if path.name == FILE_NAME else path.stem
    return parse(read_text(path), str(path), name_from(stem))


def bare_version(text: str | None) -> str | None:
    """`==3.8.*` and `3.8` mean the same."""
    return text and text.lstrip("= ").removesuffix(".*")


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise Failure(
            f"'{name}' cannot be a name", "use up to 100 letters, digits and . _ + - (no spaces)"
        )
    return name


def name_from(text: str) -> str:
    """The nearest valid name to any text."""
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", text).strip("._+-")[:100] or "image"


def shipped() -> dict[str, Path]:
    """The recipes that come with gpuimage, by name: those of the checkout, else of the wheel."""
    checkout = paths.PACKAGE.parent.name == "builder"
    folder = (paths.PACKAGE.parent.parent if checkout else paths.PACKAGE) / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def nearest() -> Path | None:
    """The project's recipe: in the working folder, or the closest folder above it."""
    here = Path.cwd()
    candidates = (folder / FILE_NAME for folder in (here, *here.parents))
    return next((path for path in candidates if path.is_file()), None)


def locate(reference: str) -> Path:
    """The file that RECIPE stands for: a path, a shipped recipe's name, or a project's folder."""
    for path in (Path(reference), shipped().get(reference.lower()), Path(reference, FILE_NAME)):
        if path and path.is_file():
            return path
    raise Failure(f"no recipe or file named '{reference}'", choices(reference, shipped()))


def _is_date(text: str) -> bool:
    import datetime

    try:
        return datetime.date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
