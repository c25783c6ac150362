"""From the layers of a Docker image to a SIF file.

The runtime stacks the layers and translates the image's settings. It is given files, and no
address or login. Packing here is faster than its mksquashfs, and lets the SIF carry a manifest.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

from gpuimage import files, paths, process, progress, room
from gpuimage.build import foreign, furnishing, repack
from gpuimage.errors import Failure
from gpuimage.registry import oci
from gpuimage.registry.oci import Artifact, Blob
from gpuimage.runtime.apptainer import Runtime

BLOBS = "blobs/sha256"
"""The folder of an OCI layout in which `to_sif` expects the config and the layers."""

_OCI_TYPES = {  # older runtimes read no others from a folder
    "application/vnd.docker.container.image.v1+json": "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.image.rootfs.diff.tar.gzip": (
        "application/vnd.oci.image.layer.v1.tar+gzip"
    ),
}


def require_room(artifact: Artifact) -> None:
    """The SIF is about as large as the layers, and their files twice as large."""
    size = sum(layer.size for layer in artifact.layers)
    room.require({paths.home(): size, files.private_tmp(): 3 * size})


def to_sif(artifact: Artifact, layout: Path, path: Path, name: str, runtime: Runtime) -> str:
    """Write the SIF, and return its SHA-256."""
    labels = _labels(layout / BLOBS / artifact.config.sha256, name)
    _write_index(artifact, layout)
    with files.workspace(files.private_tmp()) as work:
        with progress.step(f"unpacking {name}'s layers"):
            tree = _stack(layout, work, name, runtime)
        repack.settle(tree)
        # The runtime keeps the image's variables, but not the entry point that adds these.
        overlay = work / "overlay"
        furnishing.write(overlay, {f"{paths.RUNTIME}/env/05-activated.sh": furnishing.ACTIVATE})
        return repack.write_sif([tree, overlay], path, foreign.of_tree(tree, name), labels)


def _labels(config: Path, name: str) -> dict[str, str]:
    """The labels of an image that can run here."""
    try:
        with config.open("rb") as file:
            data = json.loads(file.read(1 << 24))
        platform = f"{data.get('os') or 'linux'}/{data.get('architecture') or 'amd64'}"
        labels = (data.get("config") or {}).get("Labels") or {}
        labels = {key: str(value) for key, value in labels.items()}
    except (AttributeError, RecursionError, ValueError):
        raise Failure(f"{name}'s configuration is damaged", "push the image again") from None
    if platform != "linux/amd64":
        raise Failure(f"{name} is for {platform[:40]}, not linux/amd64", "choose another tag")
    return labels


def _write_index(artifact: Artifact, layout: Path) -> None:
    def plain(blob: Blob) -> Blob:
        kind = _OCI_TYPES.get(blob.media_type, blob.media_type)
        return replace(blob, media_type=kind, annotations={})

    text = Artifact(plain(artifact.config), tuple(map(plain, artifact.layers))).to_json()
    manifest = Blob.of(oci.MANIFEST, text)
    (layout / BLOBS / manifest.sha256).write_bytes(text)
    index = {"schemaVersion": 2, "manifests": [manifest.descriptor()]}
    (layout / "index.json").write_text(json.dumps(index))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))


def _stack(layout: Path, work: Path, name: str, runtime: Runtime) -> Path:
    (work / "layout").symlink_to(layout)  # the runtime would split the real path at a colon
    env = {k: v for k, v in os.environ.items() if not k.startswith(("APPTAINER", "SINGULARITY"))}
    env |= {"PATH": runtime.search_path, "TMPDIR": str(work)}
    command = [str(runtime.program), "--silent", "build", "--disable-cache", "--fix-perms"]
    try:
        process.run(
            [*command, "--sandbox", "root", "oci:layout"], f"unpacking {name}", env=env, cwd=work
        )
    except process.ProgramFailed as error:
        if room.is_lacking(error.output):
            raise room.used_up(work) from None
        raise Failure(error.message, "its layers may be damaged; try another tag") from None
    return work / "root"
