"""The bench: where parts are made, and where commands run inside an image under construction."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Thread
from typing import Any

from gpuimage import files, limits, paths, process
from gpuimage.compat import survey
from gpuimage.image import parts
from gpuimage.image.assemble import assemble
from gpuimage.image.parts import Part
from gpuimage.paths import SCRIPTS
from gpuimage.runtime import mount, root
from gpuimage.runtime.apptainer import Bind, Runtime
from gpuimage.sources import CA_VARIABLES, Sources, proxies

WORK = "/work"
"""Inside: the folder of the step that is running."""

Root = Callable[[], Path]
"""Gives a root to run in. That costs time, so it is called only when a part has to be made."""

_RECIPE_FOR_PARTS = 2  # raise it when a step would give other files for the same packages
_THREAD_LIMITS = (
    *("GOMAXPROCS", "MAX_JOBS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"),
    *("TOKIO_WORKER_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
)


@dataclass
class Bench:
    work: Path
    runtime: Runtime
    origin: Sources
    compression: str
    _unpacked: set[Path] = field(default_factory=set)

    @property
    def can_mount(self) -> bool:
        server = self.runtime.fuse_server if mount.has_fuse() else None
        # The runtime finds its server through PATH, which cannot hold a colon.
        return self.runtime.is_setuid or (server is not None and os.pathsep not in str(server))

    def slot(self, label: str, *inputs: object) -> Path:
        """Where the cache keeps the part that these inputs give."""
        key = files.fingerprint([_RECIPE_FOR_PARTS, self.compression, inputs])
        return paths.cache() / "parts" / f"{label}-{key[:32]}.part"

    def part(self, slot: Path, make: Callable[[Path], Path]) -> Part:
        """The part in a slot. If it is empty, `make` fills a folder and returns the tree in it."""
        if found := parts.load(slot):
            return found
        with self.claiming([slot]), self.folder() as folder:
            return parts.load(slot) or self.pack(make(folder), slot)

    @contextmanager
    def claiming(self, slots: Iterable[Path]) -> Iterator[None]:
        """Keep other builds from making these parts too. The fixed order rules out a deadlock."""
        with ExitStack() as held:
            for slot in sorted(slots):
                held.enter_context(files.locked(slot.parent / ".locks" / slot.stem))
            yield

    def pack(self, tree: Path, slot: Path) -> Part:
        found = survey.scan(tree, parts.walk(tree))
        notes: dict[str, Any] = {name: [each.units, each.targets] for name, each in found.items()}
        with files.workspace(slot.parent) as drafts:
            part = parts.pack(tree, drafts / slot.name, self.compression, {"gpu": notes})
            return replace(part, path=part.path.replace(slot))

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = self.work / files.unique_name()
        folder.mkdir()
        try:
            yield folder
        finally:
            Thread(target=files.remove_tree, args=[folder]).start()  # seconds of waiting for a disk

    def root_of(self, pieces: Sequence[Part], image: Path | None = None) -> Path:
        """A root that has at least these parts. `image`, if given, is a SIF of exactly them."""
        if self.can_mount:
            if image is None:
                assemble(pieces, image := self.work / "so-far.sif", self.compression)
            return image
        # Without FUSE there is one folder, which gains the parts that it lacks.
        if new := [piece for piece in pieces if piece.path not in self._unpacked]:
            assemble(new, packed := self.work / "so-far.sif", self.compression)
            root.unpack(packed, self.work / "root", self.runtime)
            packed.unlink()
            self._unpacked.update(piece.path for piece in new)
        return self.work / "root"

    def run(
        self,
        inside: Path,
        command: Sequence[str],
        doing: str,
        folder: Path,
        *,
        binds: Sequence[Bind] = (),
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> str:
        """Run a command in a root, with `folder` at WORK and nothing else of the host in sight."""
        variables = {"HOME": WORK, "TMPDIR": f"{WORK}/tmp"} | proxies()
        variables |= dict.fromkeys(_THREAD_LIMITS, str(limits.workers()))
        binds = [
            Bind(str(folder), WORK),
            Bind(str(paths.PACKAGE / "inside"), SCRIPTS, True),
            *binds,
        ]
        if self.origin.ca_bundle:
            (folder / "ca.pem").write_bytes(Path(self.origin.ca_bundle).read_bytes())
            variables |= dict.fromkeys(CA_VARIABLES, f"{WORK}/ca.pem")
        (folder / "tmp").mkdir(exist_ok=True)
        # In a file, where neither `ps` nor the runtime's shell gets to read the values.
        exports = (
            f"export {k}={shlex.quote(v)}\n" for k, v in (variables | dict(env or {})).items()
        )
        (folder / "start.sh").write_text("".join(exports) + 'exec "$@"\n')
        flags = ["--contain", "--cleanenv", "--pwd", WORK]
        flags += [] if self.runtime.is_setuid else ["--userns"]
        words = self.runtime.command(
            inside, ["/bin/sh", f"{WORK}/start.sh", *command], flags, binds
        )
        host = {"PATH": self.runtime.search_path, "HOME": str(folder), "TMPDIR": str(self.work)}
        return process.run(words, doing, env=host, cwd=folder, timeout=timeout)
