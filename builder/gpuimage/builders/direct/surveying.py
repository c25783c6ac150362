"""Survey an image's parts as one tree, and remember the result for rebuilds that cannot alter it.

Each part's binaries were read as it was packed. Whether packages fit together shows only in the
whole, for which a few files are read from the compressed parts.
"""

import json
import re
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpuimage import __version__
from gpuimage.builders.direct.reverify import modules_in
from gpuimage.compat import binaries, conflicts, facts, linkage
from gpuimage.compat.binaries import Scan
from gpuimage.compat.survey import Survey
from gpuimage.host import files, paths
from gpuimage.host.errors import Error
from gpuimage.image import manifest as manifests
from gpuimage.image.manifest import Manifest
from gpuimage.image.parts import Part

_HAS_LIBRARY = re.compile(r"/lib(torch|tensorflow_f|nvinfer|graphbolt)[^/]*\.so|/tensorrt\.so$")


class Surveyor:
    """`imported` names the packages that verification imports, whose source need not be read."""

    def __init__(
        self,
        parts: Sequence[Part],
        compression: str,
        env: Mapping[str, str],
        imported: Collection[str],
    ) -> None:
        self._parts, self._compression = parts, compression
        self._library_path = env.get("LD_LIBRARY_PATH", "")
        self._modules = {part: modules_in(part) for part in parts}
        notes = [part.notes["gpu"] for part in parts]
        owners = {each["package"] for own in notes for each in own["binaries"].values()}
        self._two_builds = {n for row in facts.table("cpu_builds") for n in row["packages"].split()}
        required = {name for own in notes for name in own["dependencies"]}
        self._required = required & (owners | self._two_builds.difference(imported))
        self._judged = self._bearing_on_gpus({*owners, "jax", "pytorch", "torch"}, imported)
        inputs = [self._library_path, sorted(self._required), [p.name for p in self._judged]]
        key = files.fingerprint([__version__, *inputs, self._absent_libraries()])
        self._path = paths.cache() / "parts" / f"verified-{key[:32]}.json"
        self._new: dict[str, Any] | None = None

    def survey(self) -> Survey:
        with suppress(Error, KeyError, OSError, TypeError, ValueError):
            record = json.loads(self._path.read_text())
            if record["parts"] == self._supplying(record["modules"]):
                kept = manifests.parse(record["found"], "the cache")
                return Survey(kept.code, tools=kept.tools, forward=kept.forward)
        found, modules = self._read()
        kept = Manifest("", code=found.code, tools=found.tools, forward=found.forward)
        self._new = {"parts": self._supplying(modules), "modules": modules, "found": kept.to_json()}
        return found

    def remember(self) -> None:
        """Call this once the image is written, which shows that its parts were not damaged."""
        if self._new:
            files.write_text(self._path, json.dumps(self._new))

    def _read(self) -> tuple[Survey, list[str]]:
        from gpuimage.convert.image_files import ImageFiles
        from gpuimage.convert.image_misfits import Misfits

        image = ImageFiles.of_parts(self._parts, self._compression)
        modes = {entry.path: entry.mode for part in self._judged for entry in part.entries}
        names = sorted(modes)
        scan = Scan.from_notes(part.notes["gpu"] for part in self._judged)
        scan.dependencies |= self._required
        readable = [n for n in names if stat.S_ISREG(modes[n]) and binaries.is_candidate(n)]
        binaries.relate(scan, image.root, names, readable, is_live=False)
        misfits = Misfits(image, names, scan)
        return misfits.surveyed(self._library_path), sorted(misfits.looked_for)

    def _bearing_on_gpus(self, gpu_packages: set[str], imported: Collection[str]) -> list[Part]:
        """Leave out the wheels that matter only if another package imports them."""

        def bears(part: Part) -> bool:
            notes, package = part.notes["gpu"], part.name.rpartition("-")[0]
            return (
                self._modules[part] is None
                or bool(notes["binaries"] or notes.get("plugins"))
                or (package not in imported and not gpu_packages.isdisjoint(notes["dependencies"]))
                or conflicts.may_concern(package)
                or package in self._two_builds
                or any(".so" in e.path and _HAS_LIBRARY.search(e.path) for e in part.entries)
            )

        kept = set(filter(bears, self._parts))
        shared = {module for part in kept for module in self._modules[part] or ()}
        shared.discard("__pycache__")
        return [p for p in self._parts if p in kept or shared & (self._modules[p] or set())]

    def _absent_libraries(self) -> list[str]:
        """Return what the files with kernels link and no part has, since any part may supply it."""
        present = linkage.sonames(entry.path for part in self._parts for entry in part.entries)
        noted = (each for part in self._judged for each in part.notes["gpu"]["binaries"].values())
        needed = {name for each in noted if each["code"]["targets"] for name in each["needed"]}
        return sorted(name for name in needed if not linkage.is_supplied(name, present))

    def _supplying(self, modules: Collection[str]) -> list[str]:
        wanted = set(modules)
        return [part.name for part, own in self._modules.items() if own and own & wanted]
