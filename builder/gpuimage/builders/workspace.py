"""Make the parts of an image under construction, and run commands inside it."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Thread

from gpuimage.compat import binaries
from gpuimage.fetch.sources import CA_VARIABLES, Sources, proxies
from gpuimage.host import files, limits, paths, process
from gpuimage.host.paths import SCRIPTS
from gpuimage.image import parts
from gpuimage.image.assemble import Draft, Layout
from gpuimage.image.part_index import PartIndex
from gpuimage.image.parts import Part
from gpuimage.image.store import Image
from gpuimage.runtime import mount, unpacking
from gpuimage.runtime.apptainer import Bind, Root, Runtime

WORK = "/work"
"""Where the running step's directory is mounted in the container."""

RootFactory = Callable[[], Root]
"""Returns a root to run in. That is slow, so it is called only when a part has to be made."""

_PARTS_VERSION = 12  # raise it when the same packages would give other files or other notes
_THREAD_LIMITS = (
    *("GOMAXPROCS", "MAX_JOBS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"),
    *("TOKIO_WORKER_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
)


@dataclass
class Workspace:
    work: Path
    runtime: Runtime
    sources: Sources
    compression: str
    stored: PartIndex = field(default_factory=PartIndex)
    """The parts of the images that earlier builds stored."""
    _unpacked: set[Part] = field(default_factory=set)

    @property
    def can_mount(self) -> bool:
        server = self.runtime.fuse_server if mount.has_fuse() else None
        # The runtime finds its server through PATH, which cannot hold a colon.
        return self.runtime.is_setuid or (server is not None and os.pathsep not in str(server))

    def slot(self, label: str, *inputs: object) -> Path:
        """Return the cache path of the part that these inputs produce."""
        key = files.fingerprint([_PARTS_VERSION, self.compression, inputs])
        return paths.cache() / "parts" / f"{label}-{key[:32]}.part"

    def has(self, slot: Path) -> bool:
        return slot.name in self.stored or slot.exists()

    def load(self, slot: Path) -> Part | None:
        """Return a slot's part from a stored image, else from the cache."""
        return self.stored.load(slot.name) or parts.load(slot)

    def part(self, slot: Path, make: Callable[[Path], Path]) -> Part:
        """Return the part in a slot. If it is empty, `make` fills a directory with its tree."""
        if found := self.load(slot):
            return found
        with self.claiming([slot]), self.directory() as directory:
            return parts.load(slot) or self.pack(make(directory), slot)

    @contextmanager
    def claiming(self, slots: Iterable[Path]) -> Iterator[None]:
        """Lock these slots against other builds. The fixed order rules out a deadlock."""
        with ExitStack() as held:
            for slot in sorted(slots):
                held.enter_context(files.locked(slot.parent / ".locks" / slot.stem))
            yield

    def pack(self, tree: Path, slot: Path) -> Part:
        """Compress a tree into a slot, noting its binaries so that no later build reads them."""
        notes = binaries.scan(tree, list(parts.walk(tree))).to_notes()
        with files.work_dir(slot.parent) as drafts:
            part = parts.pack(tree, drafts / slot.name, self.compression, {"gpu": notes})
            return replace(part, path=part.path.replace(slot), index_file=slot)

    @contextmanager
    def directory(self) -> Iterator[Path]:
        directory = self.work / files.unique_name()
        directory.mkdir()
        try:
            yield directory
        finally:
            # Deleting a large tree takes seconds, which the build need not wait for.
            Thread(target=files.remove_tree, args=[directory]).start()

    def root_of(self, contents: Sequence[Part], draft: Draft | None = None) -> Root:
        """Return a root with at least these parts. It replaces the last one of the same draft."""
        scratch = Draft(self.work / "so-far.sif")
        if self.can_mount:
            (draft := draft or scratch).write(Layout(contents, self.compression))
            return Root(draft.path)
        # Without FUSE there is one directory, which gains the parts that it lacks.
        if new := [part for part in contents if part not in self._unpacked]:
            scratch.write(Layout(new, self.compression))
            unpacking.unpack(scratch.path, self.work / "root", self.runtime)
            scratch.path.unlink()
            self._unpacked.update(new)
        return Root(self.work / "root")

    def root_in(self, image: Path, contents: Sequence[Part]) -> Root:
        """Return a root that shows an image, which holds just these parts."""
        return Root(image) if self.can_mount else self.root_of(contents)

    def root_over(self, base: Image, overlay: Path) -> Root:
        """Return a root that shows an overlay over a stored image."""
        if self.can_mount and self.runtime.takes_overlay(overlay):
            return Root(base.path, overlay)
        unpacking.overlaid(Image(overlay, base.name), base, self.work / "overlaid", self.runtime)
        return Root(self.work / "overlaid")

    def drop(self, contents: Sequence[Part], directory: str) -> None:
        """Keep parts whose files all lie in this directory out of every later root."""
        files.remove_tree(self.work / "root" / directory.lstrip("/"))
        self._unpacked.difference_update(contents)

    def run(
        self,
        inside: Root,
        command: Sequence[str],
        doing: str,
        directory: Path,
        *,
        binds: Sequence[Bind] = (),
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> str:
        """Run a command in a root, with `directory` at WORK and the rest of the host hidden."""
        variables = {"HOME": WORK, "TMPDIR": f"{WORK}/tmp"} | proxies()
        variables |= dict.fromkeys(_THREAD_LIMITS, str(limits.workers()))
        binds = [
            Bind(str(directory), WORK),
            Bind(str(paths.PACKAGE / "inside"), SCRIPTS, True),
            *binds,
        ]
        if self.sources.ca_bundle:
            (directory / "ca.pem").write_bytes(Path(self.sources.ca_bundle).read_bytes())
            variables |= dict.fromkeys(CA_VARIABLES, f"{WORK}/ca.pem")
        (directory / "tmp").mkdir(exist_ok=True)
        # In a file, where neither `ps` nor the runtime's shell gets to read the values.
        exports = (
            f"export {k}={shlex.quote(v)}\n" for k, v in (variables | dict(env or {})).items()
        )
        (directory / "start.sh").write_text("".join(exports) + 'exec "$@"\n')
        flags = ["--contain", "--cleanenv", "--pwd", WORK]
        flags += [] if self.runtime.is_setuid else ["--userns"]
        argv = self.runtime.command(inside, ["/bin/sh", f"{WORK}/start.sh", *command], flags, binds)
        host = {"PATH": self.runtime.search_path, "HOME": str(directory), "TMPDIR": str(self.work)}
        return process.run(argv, doing, env=host, cwd=directory, timeout=timeout)
