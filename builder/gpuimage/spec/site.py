"""A site: a cluster's GPUs, and the settings that suit it."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path

from gpuimage import files, paths
from gpuimage.compat import versions
from gpuimage.errors import Failure, choices
from gpuimage.spec.document import Table, read_text, to_toml
from gpuimage.spec.recipe import check_name, name_from

FORMAT = 1
ADMIN_FILE = Path("/etc/gpuimage/site.toml")

SCHEDULERS = ("slurm", "htcondor")
MOUNTS = ("auto", "runtime", "unpack")
MIRRORS = ("conda", "pypi", "pytorch", "huggingface", "julia", "apt")
SUBMIT_DEFAULTS = ("partition", "account", "qos", "time", "cpus", "mem")
UNTYPED = "gpu"


@dataclass(frozen=True)
class GpuType:
    gres: str
    """The scheduler's name for it: `a40` in `--gres=gpu:a40:1`. `gpu` if it has none."""
    model: str | None = None
    capability: str | None = None
    driver: str | None = None
    partitions: tuple[str, ...] = ()
    constraint: str | None = None
    """The node feature that selects it, where its GRES name does not."""
    shards: int | None = None
    """How many shares of one card the scheduler hands out."""

    @property
    def is_typed(self) -> bool:
        return self.gres != UNTYPED

    def is_in(self, partitions: str | None) -> bool:
        """Whether a job can meet it in one of these partitions, which commas separate."""
        if not (partitions and self.partitions):
            return True
        return not set(partitions.split(",")).isdisjoint(self.partitions)

    def overlaps(self, other: "GpuType") -> bool:
        """Whether one request reaches both."""
        same_name = (self.gres, self.constraint) == (other.gres, other.constraint)
        return same_name and self.is_in(",".join(other.partitions))


@dataclass(frozen=True)
class Site:
    name: str | None = None
    scheduler: str | None = None
    runtime: str | None = None
    mount: str | None = None
    whole_nodes: bool | None = None
    shared_filesystem: bool | None = None
    registry: str | None = None
    ca: str | None = None
    binds: tuple[str, ...] = ()
    stores: tuple[str, ...] = ()
    scheduler_options: tuple[str, ...] = ()
    gpus: tuple[GpuType, ...] = ()
    mirrors: Mapping[str, str] = field(default_factory=dict)
    submit: Mapping[str, str] = field(default_factory=dict)

    def over(self, admin: "Site") -> "Site":
        """These settings, with the admin's wherever these say nothing. Lists add up."""
        merged = {}
        for key in (each.name for each in fields(self)):
            own, theirs = getattr(self, key), getattr(admin, key)
            if key == "gpus":
                merged[key] = own or theirs
            elif isinstance(own, tuple):
                merged[key] = tuple(dict.fromkeys(theirs + own))
            elif isinstance(own, dict):
                merged[key] = theirs | own
            else:
                merged[key] = theirs if own is None else own
        return replace(self, **merged)

    def to_toml(self) -> str:
        return to_toml({"format": FORMAT} | asdict(self))


def load(path: Path) -> Site:
    table = Table.parse(read_text(path), str(path), Site.__dataclass_fields__, FORMAT)

    def settings(key: str, names: tuple[str, ...]) -> dict[str, str]:
        section = table.table(key, names)
        return {name: value for name in names if (value := section.text(name))}

    return Site(
        name=table.text("name") or name_from(path.stem),
        scheduler=table.choice("scheduler", SCHEDULERS),
        runtime=table.text("runtime"),
        mount=table.choice("mount", MOUNTS),
        whole_nodes=table.flag("whole_nodes"),
        shared_filesystem=table.flag("shared_filesystem"),
        registry=table.text("registry"),
        ca=table.text("ca"),
        binds=table.texts("binds"),
        stores=table.texts("stores"),
        scheduler_options=table.texts("scheduler_options"),
        gpus=tuple(map(_gpu_type, table.tables("gpus", GpuType.__dataclass_fields__))),
        mirrors=settings("mirrors", MIRRORS),
        submit=settings("submit", SUBMIT_DEFAULTS),
    )


def _gpu_type(table: Table) -> GpuType:
    return GpuType(
        gres=table.text("gres") or (UNTYPED if "model" in table else table.required("gres")),
        model=table.text("model"),
        capability=versions.checked(table.text("capability"), "capability", table.where),
        driver=versions.checked(table.text("driver"), "driver", table.where),
        partitions=table.texts("partitions"),
        constraint=table.text("constraint"),
        shards=table.number("shards") or None,
    )


def saved() -> dict[str, Path]:
    return {path.stem: path for path in sorted((paths.home() / "sites").glob("*.toml"))}


def default_name() -> str | None:
    pointer = paths.home() / "sites" / "default"
    return pointer.read_text().strip() if pointer.is_file() else None


def set_default(name: str) -> None:
    files.write_text(paths.home() / "sites" / "default", f"{name}\n")


def save(site: Site) -> Path:
    """Save a site under its name. The first one becomes the default."""
    name = check_name(site.name or "")
    files.write_text(path := paths.home() / "sites" / f"{name}.toml", site.to_toml())
    if default_name() not in saved():
        set_default(name)
    return path


def current(reference: str | None = None) -> Site:
    """The named site, else the user's default one, over the admin's. It may be empty."""
    named = os.environ.get("GPUIMAGE_SITE")
    if named:
        if named not in saved() and not os.path.isfile(named):
            raise Failure(
                f"GPUIMAGE_SITE is '{named}', which is no site or file", "correct it, or unset it"
            )
        admin = load(saved().get(named, Path(named)))
    else:
        admin = load(ADMIN_FILE) if ADMIN_FILE.exists() else Site()
    if reference is None:
        path = None if named in saved() else saved().get(default_name() or "")
    elif os.path.isfile(reference):
        path = Path(reference)
    elif (path := saved().get(reference)) is None and reference != admin.name:
        known = [*saved(), *filter(None, [admin.name])]
        raise Failure(
            f"no site or file named '{reference}'",
            choices(reference, known) if known else "describe one with: gpuimage site detect",
        )
    return load(path).over(admin) if path else admin
