"""The direct builder: no root, no base image and no container registry."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gpuimage import limits, paths, process, progress, room
from gpuimage.build import assets, metadata, reverify, system, verification, wheels
from gpuimage.build.bench import WORK, Bench
from gpuimage.image.assemble import assemble
from gpuimage.image.parts import Part
from gpuimage.render import steps
from gpuimage.render.contents import Contents
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec.lock import Package


class DirectBuild:
    """Makes the parts that the cache lacks, and joins all of them in a fixed order."""

    def __init__(self, contents: Contents, bench: Bench) -> None:
        self._contents = contents
        self._bench = bench
        self._lock = lock = contents.lock
        self._libraries = [package for package in lock.conda if system.is_separate(package)]
        self._system = [package for package in lock.conda if not system.is_separate(package)]
        settings = contents.target_variables | dict(contents.recipe.env)
        self._slots = {p: wheels.slot(bench, lock, p, settings) for p in lock.pip}
        self._pool = ThreadPoolExecutor(limits.workers() + 1)  # one mostly waits for the network

    def write(self, image: Path) -> str:
        """Write the image, verify it, and return its SHA-256."""
        self._require_room(image)
        try:
            return self._write(image)
        except BaseException as error:
            process.stop_all()
            # After a failure the parts under way are finished, and the next build reuses them.
            self._pool.shutdown(wait=not isinstance(error, KeyboardInterrupt), cancel_futures=True)
            raise

    def _write(self, image: Path) -> str:
        bench = self._bench
        pieces = self._binary_packages()
        pieces += self._source_packages(pieces)
        pieces += self._for_offline_nodes(pieces)
        contents = replace(self._contents, cached=assets.top_folders(pieces))
        last, objects = metadata.finish(bench, contents, pieces)
        whole = [*pieces, last]
        with progress.step("writing the image"):
            sha256 = assemble(whole, image, bench.compression, objects)
        self._verify(bench.root_of(whole, image), contents, pieces)
        return sha256

    def _binary_packages(self) -> list[Part]:
        """CUDA's libraries unpack while Python is set up and the wheels are installed."""
        slowest_first = sorted(self._libraries, key=lambda p: not p.file.endswith(".bz2"))
        making = {p: self._pool.submit(system.library, self._bench, p) for p in slowest_first}
        base = system.base(self._bench, self._system)
        installed = self._install([p for p in self._slots if p.is_wheel], [base], {})
        conda = [base, *(making[package].result() for package in self._libraries)]
        nvidia = [part for package, part in installed.items() if package.name.startswith("nvidia-")]
        return [*conda, self._links([*conda, *nvidia]), *installed.values()]

    def _source_packages(self, pieces: Sequence[Part]) -> list[Part]:
        """They are built in the image, against its framework and its libraries."""
        if not (sources := [package for package in self._slots if not package.is_wheel]):
            return []
        inside = [*pieces, metadata.environment(self._bench, self._contents)]
        return list(self._install(sources, inside, self._contents.target_variables).values())

    def _for_offline_nodes(self, pieces: Sequence[Part]) -> list[Part]:
        bench, contents = self._bench, self._contents
        made = assets.fetched(bench, contents)

        def root() -> Path:
            return bench.root_of([*pieces, *made, metadata.environment(bench, contents)])

        if contents.has_julia:
            from gpuimage.build import julia

            made.append(julia.depot(bench, contents, root))
        if contents.recipe.warmup:
            made.append(assets.warmed_up(bench, contents, root, self._editable()))
        return made

    def _install(
        self, packages: Sequence[Package], inside: Sequence[Part], env: Mapping[str, str]
    ) -> dict[Package, Part]:
        ready = wheels.cached({package: self._slots[package] for package in packages})
        if missing := [package for package in packages if package not in ready]:
            label = missing[0].name if len(missing) == 1 else f"{len(missing)} pip packages"
            with progress.step(f"installing {label}", sum(p.size + 1 for p in missing)) as advance:
                installer = wheels.Installer(
                    self._bench, self._bench.root_of(inside), env, self._contents.folder
                )
                batches = [{p: self._slots[p] for p in batch} for batch in wheels.batches(missing)]
                for done in self._pool.map(installer.install, batches):
                    ready |= done
                    advance(sum(package.size + 1 for package in done))
        return {package: ready[package] for package in packages}

    def _links(self, libraries: Sequence[Part]) -> Part:
        """The linker's cache and /usr/local/cuda, which depend on the parts that hold libraries."""
        tree = f"{WORK}/tree"
        lines = [
            "export PATH=/usr/sbin:/usr/bin LC_ALL=C",
            f"mkdir -p {tree}/etc/{{ld.so.conf,profile}}.d",
        ]
        lines += [" ".join(c) for step in steps.finishing(self._lock, tree) for c in step.commands]

        def make(folder: Path) -> Path:
            script = ["/bin/bash", "-ec", "\n".join(lines)]
            self._bench.run(self._bench.root_of(libraries), script, "indexing libraries", folder)
            return folder / "tree"

        slot = self._bench.slot("links", lines, [part.path.name for part in libraries])
        return self._bench.part(slot, make)

    def _verify(self, root: Path, contents: Contents, pieces: Sequence[Part]) -> None:
        stands = reverify.framework_stands(contents, pieces)
        modules = verification.verify(self._bench, root, self._editable(), packages_only=stands)
        if not stands:
            reverify.remember(contents, pieces, modules)

    def _editable(self) -> list[Bind]:
        folder, places = self._contents.folder, self._contents.editable
        return [Bind(str((folder / path).resolve()), place, True) for place, path in places.items()]

    def _require_room(self, image: Path) -> None:
        """From the archives' sizes: parts take about 1.3 times as much, and files 2.7 times."""
        slots = self._slots | {p: system.library_slot(self._bench, p) for p in self._libraries}
        slots |= dict.fromkeys(self._system, system.base_slot(self._bench, self._system))
        new = [package.size for package, slot in slots.items() if not slot.exists()]
        total = sum(package.size for package in slots)
        at_once = sum(sorted(new)[-limits.workers() - 2 :])
        staged = 2.7 * at_once if self._bench.can_mount else 3.5 * total
        kept = {paths.cache(): 1.3 * sum(new), image.parent: 1.3 * total}
        room.require(kept | {self._bench.work: staged})
