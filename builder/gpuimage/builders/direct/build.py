"""The direct builder: no root, no base image and no container registry."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gpuimage.builders import verification
from gpuimage.builders.direct import assets, compiling, editable, metadata, reverify, system, wheels
from gpuimage.builders.direct.surveying import Surveyor
from gpuimage.builders.workspace import WORK, RootFactory, Workspace
from gpuimage.host import console, disk_space, limits, paths, process, progress
from gpuimage.image import part_index
from gpuimage.image.assemble import PARTS_START, Draft, Layout
from gpuimage.image.overlay import Difference
from gpuimage.image.parts import Part
from gpuimage.image.store import Image
from gpuimage.render import steps, toolchain
from gpuimage.render.contents import Contents
from gpuimage.runtime.apptainer import Bind, Root
from gpuimage.spec.lock import Package, SourceBuild

_TREE = f"{WORK}/tree"


class DirectBuild:
    """One build: it makes the parts that the cache lacks, and joins all parts in a fixed order.

    Given a `base`, it writes only an overlay over that image, if the two have most in common.
    """

    def __init__(
        self, contents: Contents, workspace: Workspace, base: Image | None, image: Path
    ) -> None:
        self._draft = Draft(image)
        # Steps that need most of the image run in its draft, so that each part is written once.
        self._so_far = Draft(workspace.work / "whole.sif") if base else self._draft
        self._contents = contents
        self._base = base
        self._workspace = workspace
        self._lock = lock = contents.lock
        self._libraries = [package for package in lock.conda if system.is_separate(package)]
        self._system = [package for package in lock.conda if not system.is_separate(package)]
        self._slots = wheels.slots(workspace, contents)
        self._linker_root: list[Part] = []
        self._pool = ThreadPoolExecutor(limits.workers() + 1)  # one extra for network waits

    def write(self) -> str:
        """Write the image, verify it, and return its SHA-256."""
        self._require_disk_space(self._draft.path)
        for package, slot in self._slots.items():
            build = self._lock.source_build(package.name)
            notice = build and compiling.forecast(build, len(self._contents.targets))
            if notice and not self._workspace.has(slot):
                console.say(notice)
        try:
            return self._write()
        except BaseException as error:
            process.stop_all()
            # After a failure, let the parts in progress finish so that the next build reuses them.
            self._pool.shutdown(wait=not isinstance(error, KeyboardInterrupt), cancel_futures=True)
            raise

    def _write(self) -> str:
        workspace = self._workspace
        compiled_from = editable.source_digests(self._contents)
        parts = self._binary_packages()
        built = self._source_packages(parts)
        editable.link(self._contents, compiled := editable.libraries_in(built))
        parts += built
        parts += self._offline_assets(parts)
        contents = replace(
            self._contents,
            cached=assets.top_directories(parts),
            compiled=compiled,
            compiled_from=compiled_from,
        )
        surveyor = Surveyor(parts, workspace.compression, contents.variables, self._lock.requested)
        last, objects = metadata.finish(workspace, contents, surveyor.survey())
        all_parts, compression, image = [*parts, last], workspace.compression, self._draft.path
        if self._base and (changed := self._difference(self._base, all_parts)):
            layout = changed.layout(self._base, compression, objects)
            root = partial(workspace.root_over, self._base, image)
        else:
            layout = Layout(all_parts, compression, objects)
            root = partial(workspace.root_in, image, all_parts)
        indexing = self._pool.submit(part_index.write, image, layout.parts, PARTS_START)
        with self._draft.finishing(layout):
            with progress.step("writing the image"):
                self._draft.write(layout)
            self._verify(root(), contents, parts)
        indexing.result()
        surveyor.remember()
        return self._draft.sha256

    def _difference(self, base: Image, parts: Sequence[Part]) -> Difference | None:
        names = part_index.PartIndex([base.path]).names
        below = [part for name in names if (part := self._workspace.stored.load(name))]
        if not below or len(below) < len(names):  # it was pulled, or its index is damaged
            return None
        return changed if (changed := Difference(below, parts)).is_thin else None

    def _binary_packages(self) -> list[Part]:
        """Return the conda and wheel parts. CUDA's libraries unpack in parallel with the rest."""
        slowest_first = sorted(self._libraries, key=lambda p: not p.file.endswith(".bz2"))
        futures = {p: self._pool.submit(system.library, self._workspace, p) for p in slowest_first}
        base = system.base(self._workspace, self._system)
        packages = [package for package in self._slots if package.is_wheel]
        with self._installing(packages, lambda: self._root_for_wheels(base), {}) as part_of:
            conda = [base, *(futures[package].result() for package in self._libraries)]
            nvidia = [part_of(each) for each in packages if wheels.is_nvidias(each)]
            kept = self._toolchain() if self._lock.compiled_at_run_time else []
            if not self._workspace.can_mount:  # all roots are one directory, which must not change
                list(map(part_of, packages))
            links = self._links(libraries := [*conda, *nvidia, *kept])
            others = [part_of(each) for each in packages if not wheels.is_nvidias(each)]
        self._linker_root = [base, links]
        toolkit = [self._cuda_home([base, links, *kept])] if kept else []
        return [*libraries, links, *others, *toolkit]

    def _root_so_far(self, parts: Sequence[Part]) -> Root:
        return self._workspace.root_of(parts, self._so_far)

    def _root_for_wheels(self, system_part: Part) -> Root:
        """Return a root with the system. The image below an overlay is one already."""
        if self._base and self._base.path == system_part.path and self._workspace.can_mount:
            return Root(self._base.path)
        return self._workspace.root_of([system_part])

    def _source_packages(self, parts: Sequence[Part]) -> list[Part]:
        """Build source packages inside the image, against its framework and its libraries."""
        lock, contents = self._lock, self._contents
        if not (sdists := [package for package in self._slots if not package.is_wheel]):
            return []
        root_parts = [*parts, metadata.environment(self._workspace, contents)]
        builds = {p: build for p in sdists if (build := lock.source_build(p.name))}
        plain = [package for package in sdists if package not in builds]
        without_tools = partial(self._root_so_far, root_parts)
        with self._installing(plain, without_tools, contents.build_variables("")) as part_of:
            ready = {package: part_of(package) for package in plain}
        ready |= wheels.cached(
            self._workspace, {package: self._slots[package] for package in builds}
        )
        temporary = []
        if not ready.keys() >= builds.keys() and lock.toolchain and not lock.compiled_at_run_time:
            temporary = self._toolchain()
            if toolchain.has_nvcc(lock):
                temporary.append(self._cuda_home([*self._linker_root, *temporary]))
        root = cache(lambda: self._root_so_far([*root_parts, *temporary]))
        for package, build in builds.items():  # one at a time, since each may use all the memory
            if package not in ready:
                ready |= self._compile(package, build, root())
            compiling.require_gpu_code(build, ready[package], contents.recipe.env)
        if temporary:
            self._workspace.drop(temporary, paths.TOOLCHAIN)
        return [ready[package] for package in sdists]

    def _compile(self, package: Package, build: SourceBuild, root: Root) -> dict[Package, Part]:
        contents = self._contents
        jobs = {k: contents.recipe.env.get(k, v) for k, v in compiling.job_variables(build).items()}
        env = contents.build_variables(package.name) | jobs
        installer = wheels.Installer(self._workspace, root, env, contents.directory, build)
        return installer.install({package: self._slots[package]})

    def _toolchain(self) -> list[Part]:
        return [system.toolchain(self._workspace, self._lock.toolchain)]

    def _cuda_home(self, root_parts: Sequence[Part]) -> Part:
        """Return the part that lays the toolchain and the image's libraries out as one toolkit."""
        lines = [" ".join(command) for command in toolchain.cuda_home_commands(_TREE)]
        return self._scripted("toolkit", "linking the CUDA toolkit", lines, root_parts, None)

    def _offline_assets(self, parts: Sequence[Part]) -> list[Part]:
        """Return the parts that offline nodes need: models, files, Julia packages, the warm-up."""
        workspace, contents = self._workspace, self._contents
        added = assets.fetch_all(workspace, contents)

        def root() -> Root:
            return self._root_so_far([*parts, *added, metadata.environment(workspace, contents)])

        if contents.has_julia:
            from gpuimage.builders.direct import julia

            added.append(julia.depot(workspace, contents, root))
        if contents.recipe.warmup:
            added.append(assets.warm_up(workspace, contents, root, self._editable_binds()))
        return added

    @contextmanager
    def _installing(
        self, packages: Sequence[Package], root: RootFactory, env: Mapping[str, str]
    ) -> Iterator[Callable[[Package], Part]]:
        """Install the packages not cached during the block. Yield a wait for a package's part."""
        workspace = self._workspace
        ready = wheels.cached(workspace, {package: self._slots[package] for package in packages})
        if not (missing := [package for package in packages if package not in ready]):
            yield ready.__getitem__
            return
        label = missing[0].name if len(missing) == 1 else f"{len(missing)} pip packages"
        with progress.step(f"installing {label}", sum(p.size + 1 for p in missing)) as advance:
            installer = wheels.Installer(workspace, root(), env, self._contents.directory)

            def install(batch: Sequence[Package]) -> dict[Package, Part]:
                made = installer.install({package: self._slots[package] for package in batch})
                advance(sum(package.size + 1 for package in batch))
                return made

            pending: dict[Package, Future[dict[Package, Part]]] = {}
            for batch in wheels.batches(missing):
                pending |= dict.fromkeys(batch, self._pool.submit(install, batch))
            yield lambda package: ready.get(package) or pending[package].result()[package]

    def _links(self, libraries: Sequence[Part]) -> Part:
        """Return the part with the linker's cache and /usr/local/cuda for these libraries."""
        lines = [f"mkdir -p {_TREE}/etc/{{ld.so.conf,profile}}.d"]
        lines += [" ".join(c) for step in steps.finishing(self._lock, _TREE) for c in step.commands]
        return self._scripted("links", "indexing libraries", lines, libraries, self._so_far)

    def _scripted(
        self,
        label: str,
        doing: str,
        commands: Sequence[str],
        root_parts: Sequence[Part],
        draft: Draft | None,
    ) -> Part:
        """Return the part with the tree that these commands write, in a root of `root_parts`."""
        lines = ["export PATH=/usr/sbin:/usr/bin LC_ALL=C", *commands]

        def make(directory: Path) -> Path:
            script = ["/bin/bash", "-ec", "\n".join(lines)]
            root = self._workspace.root_of(root_parts, draft)
            self._workspace.run(root, script, doing, directory)
            return directory / "tree"

        slot = self._workspace.slot(label, lines, [part.name for part in root_parts])
        return self._workspace.part(slot, make)

    def _verify(self, root: Root, contents: Contents, parts: Sequence[Part]) -> None:
        passed = reverify.Passed(contents, parts)
        skipped = list(filter(passed.covers, [verification.FRAMEWORK, *contents.lock.requested]))
        binds = self._editable_binds()
        imports = verification.verify(self._workspace, root, contents.directory, binds, skipped)
        for check, modules in imports.items():
            passed.record(check, modules)

    def _editable_binds(self) -> list[Bind]:
        return [
            Bind(str((self._contents.directory / path).resolve()), destination, read_only=True)
            for destination, path in self._contents.editable.items()
        ]

    def _require_disk_space(self, image: Path) -> None:
        """Fail early if the cache, the store or the work directory is too small.

        Parts take about 1.3 times the size of the archives, and unpacked files 2.7 times.
        """
        slots = self._slots | system.slots(self._workspace, self._lock)
        new = [package.size for package, slot in slots.items() if not self._workspace.has(slot)]
        total = sum(package.size for package in slots)
        concurrent = sum(sorted(new)[-limits.workers() - 2 :])
        staged = 2.7 * concurrent if self._workspace.can_mount else 3.5 * total
        kept = {
            paths.cache(): 1.3 * sum(new),
            image.parent: 1.3 * (sum(new) if self._base else total),
        }
        disk_space.require(kept | {self._workspace.work: staged})
