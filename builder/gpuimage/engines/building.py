"""Build the rendered definition with an engine, then verify the result and describe it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpuimage import files, paths, process, progress, room
from gpuimage.build import foreign, furnishing, repack, verification
from gpuimage.build.bench import WORK, Bench
from gpuimage.engines import export, failures, lending, namespace
from gpuimage.engines.choice import Builder
from gpuimage.engines.client import MANIFEST_LABEL, Engine, EngineImage
from gpuimage.errors import Failure
from gpuimage.image.manifest import Manifest
from gpuimage.render import definitions
from gpuimage.render.contents import Contents
from gpuimage.runtime import root
from gpuimage.runtime.apptainer import Bind, Runtime
from gpuimage.runtime.fetch import ensure_runtime
from gpuimage.sources import Sources
from gpuimage.spec.site import Site

KEY_LABEL = "gpuimage.build"
_NO_FAKEROOT = "--ignore-fakeroot-command"

# They would put the host's folders and variables into the build.
_FOR_RUNNING = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|NV))")


@dataclass(frozen=True)
class DefinitionBuild:
    contents: Contents
    builder: Builder
    site: Site
    origin: Sources
    compression: str
    work: Path
    key: str
    """Tells later builds that the engine's image is this one."""
    fresh: bool
    """Whether to ignore the layers that the engine has cached."""

    def write(self, image: Path) -> str:
        """Write the image as a SIF, verify it, and return its SHA-256."""
        engine = self.builder.engine
        text = self._definition(lent=True)
        self.origin.require_network(f"{self.builder.name} downloads each package anew")
        size = sum(package.size for package in self.contents.lock.conda + self.contents.lock.pip)
        room.require({self.work: 5.5 * size, image.parent: 1.3 * size})
        (self.work / "definition").write_text(text, "utf-8", newline="")
        lending.prepare(self.work / "lent", self.origin, self.contents.lock.stack.index)
        if engine:
            return self._through_engine(engine, image)
        return self._through_apptainer(ensure_runtime(self.site, self.origin), image)

    def _through_apptainer(self, runtime: Runtime, image: Path) -> str:
        """By way of a SIF, since a sandbox may hold files of users that only the build can be."""
        built, tree, overlay = (self.work / name for name in ("built.sif", "root", "overlay"))
        env = {k: v for k, v in os.environ.items() if not _FOR_RUNNING.fullmatch(k)}
        env["PATH"] = runtime.search_path
        env |= {"SSL_CERT_FILE": self.origin.ca_bundle} if self.origin.ca_bundle else {}
        for prefix in ("APPTAINER", "SINGULARITY"):
            env[f"{prefix}_TMPDIR"] = str(self.work)
            env[f"{prefix}_CACHEDIR"] = str(paths.cache() / "bases")
        flags = Bind(str(self.work / "lent"), definitions.LENT, read_only=True).flags()
        usage = process.run([runtime.program, "build", "--help"], "asking Apptainer", env=env)
        if "--mksquashfs-args" in usage:  # it is unpacked at once
            flags += ["--mksquashfs-args", "-noI -noD -noF -no-duplicates"]
        if "--fakeroot" in usage and os.getuid() != 0 and runtime.program.name != "apptainer":
            flags.append("--fakeroot")  # Apptainer implies it, and SingularityCE does not
        command = [*namespace.wrapper(), str(runtime.program), "build", *flags]
        with self._building() as doing:
            build = partial(process.run, doing=doing, env=env, cwd=self.work)
            try:
                build([*command, built, "definition"])
            except process.ProgramFailed as error:
                # The host's fakeroot may be unable to start in the base, such as an older one.
                if _NO_FAKEROOT not in error.output or "\n+ set -e" in error.output:
                    raise
                build([*command, _NO_FAKEROOT, built, "definition"])
        root.unpack(built, tree, runtime)
        built.unlink()
        repack.settle(tree)
        manifest = self._describe(tree, overlay)
        (overlay / WORK.lstrip("/")).mkdir()
        sha256 = self._write_sif(tree, overlay, image, manifest)
        files.remove_tree(tree)
        bench = Bench(self.work, runtime, self.origin, self.compression)
        if not bench.can_mount:
            root.unpack(image, tree, runtime)
        verification.verify(bench, image if bench.can_mount else tree)
        return sha256

    def _through_engine(self, engine: Engine, image: Path) -> str:
        """The engine's image takes the recipe's name only when it is verified, and a SIF."""
        name, lent = definitions.tag_for(self.contents.recipe.name), self.work / "lent"
        if (taken := engine.image(name)) and "gpuimage.lock" not in taken.labels:
            raise Failure(
                f"{engine} already has an image named {name}, which is not gpuimage's",
                "choose another name with --name",
            )
        tree, overlay = self.work / "root", self.work / "overlay"
        context = self.work / "context"  # it has no secret, since the engine caches a context
        context.mkdir()
        (lent / "bin").rename(context / "bin")
        flags = ["--network", "host", *["--no-cache"] * self.fresh]
        flags += engine.base_flags(
            definitions.base_of(self.contents, "docker", self.builder.base)[1]
        )
        flags += [f"--secret=id={each},src={each}" for each in ("settings", "ca")]
        with _draft(engine) as installed, _draft(engine) as described:
            with self._building() as doing:
                words = ["build", *flags, "--tag", installed, "--file", "../definition"]
                engine.run([*words, "../context"], doing, cwd=lent)
            export.write_tree(_built(engine, installed), tree)
            manifest = self._describe(tree, overlay)
            finished = self._add_metadata(engine, installed, described, manifest)
            verification.verify_in(finished)
            export.add_environment(overlay, finished)
            sha256 = self._write_sif(tree, overlay, image, manifest)
            engine.run(["tag", described, name], f"naming the image {name}")
        with suppress(Failure):  # the SIF needs it, but a workstation may allow none
            ensure_runtime(self.site, self.origin)
        return sha256

    def _add_metadata(self, engine: Engine, base: str, tag: str, manifest: Manifest) -> EngineImage:
        """One more layer, as the manifest is known only from the finished files."""
        dockerfile = self.work / "metadata.Dockerfile"
        dockerfile.write_text(f"FROM {base}\nCOPY {paths.METADATA[1:]} {paths.METADATA}\n")
        labels = {MANIFEST_LABEL: replace(manifest, packages=()).to_json(), KEY_LABEL: self.key}
        with dockerfile.open("a") as file:
            file.writelines(f"LABEL {k}={definitions.for_docker(v)}\n" for k, v in labels.items())
        words = ["build", "--tag", tag, "--file", dockerfile.name, "overlay"]
        engine.run(words, "adding the image's manifest", cwd=self.work)
        return _built(engine, tag)

    def _describe(self, tree: Path, overlay: Path) -> Manifest:
        """Read the GPU code in the tree, and write what the image carries about itself."""
        code = foreign.describe(tree, self.contents.recipe.name).code
        manifest = self.contents.manifest(code, self.builder.name)
        furnishing.write(overlay, furnishing.origins(self.contents, manifest))
        folder = overlay / paths.METADATA.lstrip("/")
        for path in (folder, *folder.rglob("*")):  # whatever the umask is
            path.chmod(0o755 if path.is_dir() else 0o644)
        return manifest

    def _write_sif(self, tree: Path, overlay: Path, image: Path, manifest: Manifest) -> str:
        """Apptainer's own description tells the time and the mounts of the build, so it goes."""
        labels, text = self.contents.labels, self._definition()
        furnishing.write(overlay, furnishing.description(labels, text))
        return repack.write_sif(
            [tree, overlay], image, manifest, labels, definition=text, compression=self.compression
        )

    def _definition(self, *, lent: bool = False) -> str:
        kind = "docker" if self.builder.engine else "apptainer"
        file = None if lent else self.builder.base_file  # an image holds no path of the host
        return definitions.render(
            self.contents, kind, file.name if file else self.builder.base, lent=lent
        )

    @contextmanager
    def _building(self) -> Iterator[str]:
        doing = f"building with {self.builder.name}"
        try:
            with progress.step(doing):
                yield doing
        except process.ProgramFailed as error:
            name, engine = self.contents.recipe.name, self.builder.engine
            raise failures.explained(error, doing, name, engine, self.work) from None


def engine_has(engine: Engine, name: str, key: str) -> bool:
    image = engine.image(definitions.tag_for(name))
    return image is not None and image.labels.get(KEY_LABEL) == key


@contextmanager
def _draft(engine: Engine) -> Iterator[str]:
    tag = f"localhost/gpuimage-draft:{files.unique_name()}"
    try:
        yield tag
    finally:
        engine.tidy("rmi", "--no-prune", tag)  # the layers serve the next build


def _built(engine: Engine, tag: str) -> EngineImage:
    if image := engine.image(tag):
        return image
    raise Failure(
        f"{engine} built the image, but did not keep it",
        "a buildx builder that runs elsewhere does that: set BUILDX_BUILDER=default",
    )
