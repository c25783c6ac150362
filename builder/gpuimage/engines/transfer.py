"""Get an image out of Docker or Podman: to a registry, or into a SIF."""

import re
from pathlib import Path

from gpuimage import files, process, progress, sources
from gpuimage.build import foreign, repack
from gpuimage.engines import export
from gpuimage.engines.client import MANIFEST_LABEL, EngineImage, find_image
from gpuimage.errors import Failure
from gpuimage.registry.reference import Reference
from gpuimage.spec.site import Site


def push(reference: str, destination: Reference, site: Site) -> None:
    """Push with the engine, and so with its logins."""
    target = str(destination).removeprefix("docker://")
    image = find_image(reference)
    try:
        with progress.step(f"pushing to {target}"):
            if image.engine.name == "podman":
                _push_with_podman(image, target, site)
            else:
                _push_with_docker(image, target)
    except process.ProgramFailed as error:
        hint = _hint(error.output, image.engine.name, destination.host)
        raise Failure(sources.redact(error.message), hint) from None


def to_sif(reference: str, path: Path, name: str) -> str:
    """Write the image as a SIF that carries a manifest, and return its SHA-256."""
    image = find_image(reference)
    labels = {key: value for key, value in image.labels.items() if key != MANIFEST_LABEL}
    with files.workspace(files.private_tmp()) as work:
        tree, overlay = work / "root", work / "overlay"
        export.write_tree(image, tree)
        export.add_environment(overlay, image)
        return repack.write_sif([tree, overlay], path, foreign.of_tree(tree, name), labels)


def _push_with_docker(image: EngineImage, target: str) -> None:
    """Docker pushes an image only under a name that it has."""
    engine, doing = image.engine, f"pushing {image.name}"
    was_named = engine.image(target) is not None
    others = engine.ask("image", "inspect", "--format", "{{len .RepoTags}}", image.id).strip()
    engine.run(["tag", image.id, target], doing)
    try:
        engine.run(["push", target], doing)
    finally:
        if not was_named and others != "0":  # an image is deleted with its last name
            engine.tidy("rmi", target)


def _push_with_podman(image: EngineImage, target: str, site: Site) -> None:
    with files.workspace(files.private_tmp()) as work:
        flags = image.engine.registry_flags(target)
        if site.ca and (bundle := sources.Sources.of(site).ca_bundle):
            (work / "ca.crt").symlink_to(bundle)
            flags += ["--cert-dir", str(work)]
        image.engine.run(["push", *flags, image.id, f"docker://{target}"], f"pushing {image.name}")


def _hint(output: str, engine: str, host: str) -> str:
    if re.search("unauthorized|denied|authentication|no basic auth", output, re.IGNORECASE):
        return f"log in first: {engine} login {host}"
    if "x509" in output and engine == "docker":
        return f"Docker's daemon takes a private CA from /etc/docker/certs.d/{host}/ca.crt"
    if "x509" in output:
        return "set `ca` in the site file to the registry's certificate authority"
    return f"check the address, and that {host} can be reached from here"
