"""The last part of an image: its variables, its scripts for the runtime, and its description."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuimage import files, paths
from gpuimage.build import verification
from gpuimage.build.bench import Bench
from gpuimage.compat import survey
from gpuimage.compat.fatbin import Census
from gpuimage.errors import Failure
from gpuimage.image import manifest as manifests
from gpuimage.image import parts
from gpuimage.image.parts import Part
from gpuimage.render import definitions
from gpuimage.render.contents import ACTIVATED, Contents


def documents(contents: Contents, pieces: Sequence[Part]) -> dict[str, str]:
    """What can be read without mounting the image: the manifest, and the runtime's metadata."""
    noted = (item for piece in pieces for item in piece.notes["gpu"].items())
    censuses = {name: Census(units, Counter(targets)) for name, (units, targets) in noted}
    definition = "# No definition file can build this image. Its recipe is in /.gpuimage.\n"
    with suppress(Failure):
        definition = definitions.render(contents, "apptainer")
    attributes = {"labels": contents.labels, "deffile": definition}
    return {
        manifests.OBJECT_NAME: contents.manifest(survey.summarise(censuses), "direct").to_json(),
        "inspect-metadata.json": json.dumps(
            {"data": {"attributes": attributes}, "type": "container"}
        ),
        "definition": definition,
    }


def part(bench: Bench, contents: Contents, described: Mapping[str, str]) -> Part:
    own = contents.documents | {"manifest.json": described[manifests.OBJECT_NAME]}
    for script in (paths.PACKAGE / "inside").iterdir():
        if script.suffix in (".py", ".jl"):
            own[f"inside/{script.name}"] = script.read_text("utf-8")
    for_runtime = _environment_scripts(contents) | {
        "labels.json": json.dumps(contents.labels, indent=1),
        "Singularity": described["definition"],
        "runscript": f"#!/bin/sh\n{definitions.RUNSCRIPT}\n",
        "test": f"#!/bin/sh\n{verification.COMMAND}\n",
    }
    return _packed(bench, {paths.METADATA: own, "/.singularity.d": for_runtime})


def environment(bench: Bench, contents: Contents) -> Part:
    """The image's variables alone, for steps that run in it before it is whole."""
    return _packed(bench, {"/.singularity.d": _environment_scripts(contents)})


def _environment_scripts(contents: Contents) -> dict[str, str]:
    exports = [
        f"export {name}={shlex.quote(value)}\n" for name, value in contents.variables.items()
    ]
    driver = 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n'
    return {
        "env/90-environment.sh": "".join([f". {ACTIVATED}\n", *exports]),
        "env/99-base.sh": driver,  # without this name, the runtime drops the variables it is to set
    }


def _packed(bench: Bench, folders: Mapping[str, Mapping[str, str]]) -> Part:
    with bench.folder() as tree:
        for folder, texts in folders.items():
            for name, text in texts.items():
                files.write_text(
                    Path(f"{tree}{folder}", name), text, executable=text.startswith("#!")
                )
        return parts.pack(tree, tree.with_suffix(".part"), bench.compression)
