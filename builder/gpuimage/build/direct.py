"""The direct builder: no root, no base image and no container registry."""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpuimage import files, limits, paths, process, progress
from gpuimage.build import system, verification, wheels
from gpuimage.build.bench import WORK, Bench
from gpuimage.compat import survey
from gpuimage.compat.fatbin import Census
from gpuimage.image import manifest as manifests
from gpuimage.image import parts
from gpuimage.image.assemble import assemble
from gpuimage.image.parts import Part
from gpuimage.render import definitions, steps
from gpuimage.render.contents import ACTIVATED, Contents
from gpuimage.spec.lock import Package


class DirectBuild:
    def __init__(self, contents: Contents, bench: Bench) -> None:
        self._contents = contents
        self._bench = bench
        self._lock = lock = contents.lock
        self._libraries = [package for package in lock.conda if system.is_separate(package)]
        self._system = [package for package in lock.conda if not system.is_separate(package)]
        settings = contents.target_variables | dict(contents.recipe.env)
        self._slots = {p: wheels.slot(bench, lock, p, settings) for p in lock.pip}

    def write(self, image: Path) -> str:
        """Write the image, verify it, and return its SHA-256."""
        self._require_room(image)
        pieces = self._packages()
        documents = self._documents(pieces)
        with self._bench.folder() as folder, ThreadPoolExecutor(1) as pool:
            self._write_metadata(folder / "tree", documents)
            pieces.append(parts.pack(folder / "tree", folder / "part", self._bench.compression))
            with progress.step("writing the image"):
                assemble(pieces, image, self._bench.compression, documents)
            digest = pool.submit(files.sha256, image)
            verification.verify(self._bench, self._bench.root_of(pieces, image))
            return digest.result()

    def _packages(self) -> list[Part]:
        """Every part but the metadata, in an order that does not depend on which came first."""
        bench = self._bench
        cached = {p: part for p, slot in self._slots.items() if (part := parts.load(slot))}
        missing = [package for package in self._slots if package not in cached]
        pool = ThreadPoolExecutor(limits.workers() + 1)  # one is usually waiting for the network
        try:
            slowest_first = sorted(self._libraries, key=lambda p: not p.file.endswith(".bz2"))
            making = {p: pool.submit(system.library, bench, p) for p in slowest_first}
            base = system.base(bench, self._system)
            cached |= self._install([p for p in missing if p.is_wheel], [base], pool.submit, {})
            conda = [base, *(making[package].result() for package in self._libraries)]
        except BaseException as error:
            process.stop_all()
            # After a failure the parts under way are finished, and the next build reuses them.
            pool.shutdown(wait=not isinstance(error, KeyboardInterrupt), cancel_futures=True)
            raise
        with pool:
            nvidia = [
                cached[p] for p in self._slots if p.name.startswith("nvidia-") and p in cached
            ]
            pieces = [*conda, self._finish([*conda, *nvidia])]
            pieces += [cached[package] for package in self._slots if package.is_wheel]
            sources = [package for package in missing if not package.is_wheel]
            root = pieces + self._environment_only() if sources else []
            cached |= self._install(sources, root, pool.submit, self._contents.target_variables)
        return pieces + [cached[package] for package in self._slots if not package.is_wheel]

    def _install(
        self,
        packages: Sequence[Package],
        inside: Sequence[Part],
        submit: Callable[..., Future[dict[Package, Part]]],
        env: dict[str, str],
    ) -> dict[Package, Part]:
        if not packages:
            return {}
        label = packages[0].name if len(packages) == 1 else f"{len(packages)} pip packages"
        with progress.step(f"installing {label}", sum(p.size + 1 for p in packages)) as advance:
            install = partial(wheels.install, self._bench, self._bench.root_of(inside), env=env)
            batches = [{p: self._slots[p] for p in batch} for batch in wheels.batches(packages)]
            installed: dict[Package, Part] = {}
            for future in [submit(install, batch) for batch in batches]:
                installed |= (done := future.result())
                advance(sum(package.size + 1 for package in done))
            return installed

    def _finish(self, libraries: Sequence[Part]) -> Part:
        """The linker's cache and /usr/local/cuda, which depend on the parts that hold libraries."""

        tree = f"{WORK}/tree"
        lines = [
            f"export PATH=/usr/sbin:/usr/bin LC_ALL=C; mkdir -p {tree}/etc/{{ld.so.conf,profile}}.d"
        ]
        lines += [" ".join(c) for step in steps.finishing(self._lock, tree) for c in step.commands]

        def make(folder: Path) -> Path:
            script = ["/bin/bash", "-ec", "\n".join(lines)]
            self._bench.run(self._bench.root_of(libraries), script, "indexing libraries", folder)
            return folder / "tree"

        slot = self._bench.slot("links", lines, [part.path.name for part in libraries])
        return self._bench.part(slot, make)

    def _environment_only(self) -> list[Part]:
        """The image's variables, for source packages that compile before there is an image."""
        tree = self._bench.work / "environment"
        self._write_environment(tree)
        return [parts.pack(tree, tree.with_suffix(".part"), self._bench.compression)]

    def _documents(self, pieces: Sequence[Part]) -> dict[str, str]:
        noted = (item for piece in pieces for item in piece.notes["gpu"].items())
        censuses = {name: Census(units, Counter(targets)) for name, (units, targets) in noted}
        manifest = self._contents.manifest(survey.summarise(censuses), "direct")
        definition = definitions.render(self._contents, "apptainer")
        attributes = {"labels": self._contents.labels, "deffile": definition}
        return {
            manifests.OBJECT_NAME: manifest.to_json(),
            "inspect-metadata.json": json.dumps(
                {"data": {"attributes": attributes}, "type": "container"}
            ),
            "definition": definition,
        }

    def _write_metadata(self, tree: Path, documents: dict[str, str]) -> None:
        own, apptainer = tree / paths.METADATA.lstrip("/"), tree / ".singularity.d"
        carried = self._contents.documents | {"manifest.json": documents[manifests.OBJECT_NAME]}
        for name, text in carried.items():
            files.write_text(own / name, text)
        for script in (paths.PACKAGE / "inside").glob("*.py"):
            files.write_text(own / "inside" / script.name, script.read_text("utf-8"))
        files.write_text(apptainer / "labels.json", json.dumps(self._contents.labels, indent=1))
        files.write_text(apptainer / "Singularity", documents["definition"])
        for name, body in (("runscript", definitions.RUNSCRIPT), ("test", verification.COMMAND)):
            files.write_text(apptainer / name, f"#!/bin/sh\n{body}\n", executable=True)
        self._write_environment(tree)

    def _write_environment(self, tree: Path) -> None:
        exports = [f"export {k}={shlex.quote(v)}\n" for k, v in self._contents.variables.items()]
        folder = tree / ".singularity.d/env"
        files.write_text(folder / "90-environment.sh", "".join([f". {ACTIVATED}\n", *exports]))
        # Without a file of this name, the runtime drops the variables that it is asked to set.
        files.write_text(
            folder / "99-base.sh",
            'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n',
        )

    def _require_room(self, image: Path) -> None:
        """From the archives' sizes: parts take about 1.3 times as much, and files 2.7 times."""
        slots = self._slots | {p: system.library_slot(self._bench, p) for p in self._libraries}
        slots |= dict.fromkeys(self._system, system.base_slot(self._bench, self._system))
        new = [package.size for package, slot in slots.items() if not slot.exists()]
        total = sum(package.size for package in slots)
        at_once = sum(sorted(new)[-limits.workers() - 2 :])
        staged = 2.7 * at_once if self._bench.can_mount else 3.5 * total
        needs = {paths.cache(): 1.3 * sum(new), self._bench.work: staged, image.parent: 1.3 * total}
        limits.require_room({folder: int(need) for folder, need in needs.items()})
