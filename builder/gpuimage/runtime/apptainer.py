"""Finding `apptainer` or `singularity`, and the words of its command line."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuimage.errors import Failure
from gpuimage.image import store
from gpuimage.spec.site import Site

TOOLS = "tools"
"""The folder of a store in which fetched programs are kept."""


@dataclass(frozen=True)
class Bind:
    source: str
    destination: str
    read_only: bool = False

    def flags(self) -> list[str]:
        if not set(self.source + self.destination) & set(':,"\n\\'):
            return ["--bind", f"{self.source}:{self.destination}" + ":ro" * self.read_only]
        # `--bind` splits at colons and commas. `--mount` reads CSV, but old runtimes lack it.
        fields = ("type=bind", f"src={self.source}", f"dst={self.destination}")
        quoted = ",".join('"' + field.replace('"', '""') + '"' for field in fields)
        return ["--mount", quoted + ",ro" * self.read_only]


@dataclass(frozen=True)
class Runtime:
    program: Path
    folders: tuple[str, ...]
    """Where its helpers are looked for: squashfuse_ll, unsquashfs and the like."""

    @property
    def is_setuid(self) -> bool:
        return any(self.program.resolve().parent.parent.glob("libexec/*/bin/starter-suid"))

    @cached_property
    def fuse_server(self) -> Path | None:
        """A squashfuse_ll that works.

        With conda-forge's libfuse 3.18 it never answers a `statx` that asks for a file's birth
        time, so `stat`, uv and other Rust programs hang for good.
        """
        for server in filter(None, (_which("squashfuse_ll", [each]) for each in self.folders)):
            if not any(server.resolve().parent.parent.glob("conda-meta/libfuse3-3.18.*")):
                return server
        return None

    @property
    def search_path(self) -> str:
        first = [str(self.fuse_server.parent)] if self.fuse_server else []
        return os.pathsep.join(each for each in (*first, *self.folders) if os.pathsep not in each)

    def helper(self, name: str) -> Path | None:
        return _which(name, self.folders)

    def command(
        self, root: Path, program: Iterable[str], flags: Iterable[str], binds: Iterable[Bind]
    ) -> list[str]:
        bound = [flag for bind in binds for flag in bind.flags()]
        if set(",:") & set(str(self.program)):  # its own folder goes into overlayfs's options
            flags = ["--underlay", *flags]
        return [str(self.program), "--silent", "exec", *flags, *bound, str(root), *program]


def find(site: Site) -> Runtime | None:
    """The site's own runtime if there is one, else the one that a build fetched."""
    fetched = [str(each.root / TOOLS / "bin") for each in store.searched(site)]
    bundled = filter(None, [os.environ.get("GPUIMAGE_TOOLS")])
    host = [*filter(None, os.environ.get("PATH", "").split(os.pathsep)), *_SYSTEM_FOLDERS]
    for program in _programs(site.runtime, host, [*bundled, *fetched]):
        prefix = program.resolve().parent.parent
        beside = [str(prefix / "libexec/apptainer/bin"), str(prefix / "libexec/singularity/bin")]
        spare = [str(program.parent), *fetched, *filter(None, [os.environ.get("GPUIMAGE_TOOLS")])]
        return Runtime(program, tuple(dict.fromkeys([*beside, *host, *spare])))
    if site.runtime and "/" in site.runtime:
        raise Failure(f"the site's runtime {site.runtime} does not exist", "correct the site file")
    return None


_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


def _programs(wanted: str | None, host: list[str], fetched: list[str]) -> Iterator[Path]:
    if wanted and "/" in wanted:
        yield from filter(os.path.exists, [Path(wanted)])
        return
    for folders in (host, fetched):
        for name in (*filter(None, [wanted]), "apptainer", "singularity"):
            if found := _which(name, folders):
                yield found


def _which(name: str, folders: Iterable[str]) -> Path | None:
    candidates = (os.path.join(folder, name) for folder in folders)
    found = next(
        (path for path in candidates if os.access(path, os.X_OK) and os.path.isfile(path)), None
    )
    return Path(found).absolute() if found else None
