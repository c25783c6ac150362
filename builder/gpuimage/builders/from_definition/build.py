"""Build the rendered definition with an engine, then verify the result and add its manifest."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuimage.builders import verification
from gpuimage.builders.choice import Builder
from gpuimage.builders.from_definition import build_mounts, failures, namespace
from gpuimage.builders.workspace import WORK, Workspace
from gpuimage.compat import binaries
from gpuimage.convert import export, metadata_files, repack
from gpuimage.convert.image_files import ImageFiles
from gpuimage.convert.image_misfits import Misfits
from gpuimage.fetch.sources import Sources
from gpuimage.host import disk_space, files, paths, process, progress
from gpuimage.host.errors import Error
from gpuimage.image import parts
from gpuimage.image.manifest import Manifest
from gpuimage.render import definitions
from gpuimage.render.contents import Contents
from gpuimage.runtime import unpacking
from gpuimage.runtime.apptainer import Bind, Root, Runtime
from gpuimage.runtime.engines import MANIFEST_LABEL, Engine, EngineImage
from gpuimage.runtime.provision import ensure_runtime
from gpuimage.spec.site import Site

KEY_LABEL = "gpuimage.build"
_NO_FAKEROOT = "--ignore-fakeroot-command"

# These variables would leak the host's directories and environment into the build.
_RUN_TIME_VARIABLES = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|NV))")


@dataclass(frozen=True)
class DefinitionBuild:
    contents: Contents
    builder: Builder
    site: Site
    sources: Sources
    compression: str
    work: Path
    key: str
    """The build's cache key. It labels the engine's image, so that later builds recognise it."""
    fresh: bool
    """Whether to ignore the layers that the engine has cached."""

    def write(self, image: Path) -> str:
        """Write the image as a SIF, verify it, and return its SHA-256."""
        engine = self.builder.engine
        text = self._definition(with_mounts=True)
        self.sources.require_network(f"{self.builder.name} downloads each package anew")
        size = sum(package.size for package in self.contents.lock.conda + self.contents.lock.pip)
        disk_space.require({self.work: 5.5 * size, image.parent: 1.3 * size})
        (self.work / "definition").write_text(text, "utf-8", newline="")
        build_mounts.prepare(self.work / "mounts", self.sources, self.contents.lock.stack.index)
        if engine:
            return self._with_engine(engine, image)
        return self._with_apptainer(ensure_runtime(self.site, self.sources), image)

    def _with_apptainer(self, runtime: Runtime, image: Path) -> str:
        """Build with Apptainer, and return the SIF's SHA-256.

        Apptainer writes a SIF, not a sandbox, since a sandbox may contain files whose owners exist
        only in the build's user namespace.
        """
        built, tree, overlay = (self.work / name for name in ("built.sif", "root", "overlay"))
        env = {k: v for k, v in os.environ.items() if not _RUN_TIME_VARIABLES.fullmatch(k)}
        env["PATH"] = runtime.search_path
        env |= {"SSL_CERT_FILE": self.sources.ca_bundle} if self.sources.ca_bundle else {}
        for prefix in ("APPTAINER", "SINGULARITY"):
            env[f"{prefix}_TMPDIR"] = str(self.work)
            env[f"{prefix}_CACHEDIR"] = str(paths.cache() / "bases")
        flags = Bind(str(self.work / "mounts"), definitions.BUILD_MOUNT, read_only=True).flags()
        usage = process.run([runtime.program, "build", "--help"], "asking Apptainer", env=env)
        if "--mksquashfs-args" in usage:  # skip compression: the result is unpacked next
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
        unpacking.unpack(built, tree, runtime)
        built.unlink()
        repack.prepare(tree)
        manifest = self._describe(tree, overlay)
        (overlay / WORK.lstrip("/")).mkdir()
        sha256 = self._write_sif(tree, overlay, image, manifest)
        files.remove_tree(tree)
        workspace = Workspace(self.work, runtime, self.sources, self.compression)
        if not workspace.can_mount:
            unpacking.unpack(image, tree, runtime)
        root = Root(image if workspace.can_mount else tree)
        verification.verify(workspace, root, self.contents.directory)
        return sha256

    def _with_engine(self, engine: Engine, image: Path) -> str:
        """Build with Docker or Podman, and return the SIF's SHA-256.

        The engine's image gets the recipe's name only after it is verified and the SIF is written.
        """
        name, mounts = definitions.tag_for(self.contents.recipe.name), self.work / "mounts"
        if (existing := engine.image(name)) and "gpuimage.lock" not in existing.labels:
            raise Error(
                f"{engine} already has an image named {name}, which gpuimage did not build",
                "choose another name with --name",
            )
        tree, overlay = self.work / "root", self.work / "overlay"
        context = self.work / "context"  # no secrets here, since the engine caches a context
        context.mkdir()
        (mounts / "bin").rename(context / "bin")
        flags = ["--network", "host", *["--no-cache"] * self.fresh]
        flags += engine.base_flags(
            definitions.base_of(self.contents, "docker", self.builder.base)[1]
        )
        flags += [f"--secret=id={each},src={each}" for each in ("settings", "ca")]
        with _temporary_tag(engine) as installed, _temporary_tag(engine) as described:
            with self._building() as doing:
                args = ["build", *flags, "--tag", installed, "--file", "../definition"]
                engine.run([*args, "../context"], doing, cwd=mounts)
            export.write_tree(_require_image(engine, installed), tree)
            manifest = self._describe(tree, overlay)
            finished = self._add_metadata(engine, installed, described, manifest)
            verification.verify_in_engine(finished, self.contents.directory)
            export.add_environment(overlay, finished)
            sha256 = self._write_sif(tree, overlay, image, manifest)
            engine.run(["tag", described, name], f"naming the image {name}")
        with suppress(Error):  # the SIF needs a runtime, but a workstation may not allow one
            ensure_runtime(self.site, self.sources)
        return sha256

    def _add_metadata(self, engine: Engine, base: str, tag: str, manifest: Manifest) -> EngineImage:
        """Add the manifest as one more layer, since it is read from the finished files."""
        dockerfile = self.work / "metadata.Dockerfile"
        label = definitions.for_docker(manifest.without_hashes().to_json())
        label = label.replace("},{", "},\\\n{")  # a Dockerfile's line holds at most 64 KiB
        dockerfile.write_text(
            f"FROM {base}\nCOPY {paths.METADATA[1:]} {paths.METADATA}\n"
            f"LABEL {KEY_LABEL}={self.key} {MANIFEST_LABEL}={label}\n"
        )
        args = ["build", "--tag", tag, "--file", dockerfile.name, "overlay"]
        engine.run(args, "adding the image's manifest", cwd=self.work)
        return _require_image(engine, tag)

    def _describe(self, tree: Path, overlay: Path) -> Manifest:
        """Read the tree's GPU code, write the metadata files to `overlay`; return the manifest."""
        names = list(parts.walk(tree))
        misfits = Misfits(ImageFiles.of_tree(tree, names), names, binaries.scan(tree, names))
        found = misfits.surveyed(self.contents.variables.get("LD_LIBRARY_PATH", ""))
        manifest = self.contents.manifest(found, self.builder.name)
        metadata_files.write(overlay, metadata_files.provenance(self.contents, manifest))
        directory = overlay / paths.METADATA.lstrip("/")
        for path in (directory, *directory.rglob("*")):  # independent of the umask
            path.chmod(0o755 if path.is_dir() else 0o644)
        return manifest

    def _write_sif(self, tree: Path, overlay: Path, image: Path, manifest: Manifest) -> str:
        """Write the SIF without Apptainer's metadata, which records the build's time and mounts."""
        labels, text = self.contents.labels, self._definition()
        metadata_files.write(overlay, metadata_files.description(labels, text))
        metadata_files.write(overlay, metadata_files.advice_for_pip(self.contents.lock.python))
        return repack.write_sif(
            [tree, overlay], image, manifest, labels, definition=text, compression=self.compression
        )

    def _definition(self, *, with_mounts: bool = False) -> str:
        kind = "docker" if self.builder.engine else "apptainer"
        # The definition that is stored in the image must not reveal a path of the host.
        file = None if with_mounts else self.builder.base_file
        return definitions.render(
            self.contents, kind, file.name if file else self.builder.base, with_mounts=with_mounts
        )

    @contextmanager
    def _building(self) -> Iterator[str]:
        """Show the build's progress, and explain the failure of a program that runs within it."""
        doing = f"building with {self.builder.name}"
        try:
            with progress.step(doing):
                yield doing
        except process.ProgramFailed as error:
            name, engine = self.contents.recipe.name, self.builder.engine
            raise failures.explain(error, doing, name, engine, self.work) from None


def engine_has(engine: Engine, name: str, key: str) -> bool:
    """Return whether the engine's image of this name comes from the build with this key."""
    image = engine.image(definitions.tag_for(name))
    return image is not None and image.labels.get(KEY_LABEL) == key


@contextmanager
def _temporary_tag(engine: Engine) -> Iterator[str]:
    tag = f"localhost/gpuimage-draft:{files.unique_name()}"
    try:
        yield tag
    finally:
        engine.tidy("rmi", "--no-prune", tag)  # the next build reuses the layers


def _require_image(engine: Engine, tag: str) -> EngineImage:
    if image := engine.image(tag):
        return image
    raise Error(
        f"{engine} built the image, but did not keep it",
        "a remote or containerised buildx builder does that: set BUILDX_BUILDER=default",
    )
