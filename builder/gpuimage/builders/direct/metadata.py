"""The last part of an image: its variables, its scripts for the runtime, and its description."""

from dataclasses import replace

from gpuimage.builders.workspace import Workspace
from gpuimage.compat.survey import Survey
from gpuimage.convert import metadata_files
from gpuimage.host.errors import Error
from gpuimage.image import parts
from gpuimage.image.parts import Part
from gpuimage.render import definitions
from gpuimage.render.contents import Contents


def finish(workspace: Workspace, contents: Contents, survey: Survey) -> tuple[Part, dict[str, str]]:
    """Return the image's last part, and the objects that go beside the parts in the SIF."""
    manifest = contents.manifest(survey, "direct")
    try:
        definition = definitions.render(contents, "apptainer")
    except Error:
        definition = "# No definition file can build this image. Its recipe is in /.gpuimage.\n"
    texts = metadata_files.provenance(contents, manifest) | metadata_files.environment(
        contents.variables
    )
    texts |= metadata_files.description(contents.labels, definition)
    texts |= metadata_files.advice_for_pip(contents.lock.python)
    return _pack(workspace, texts), metadata_files.objects(manifest, contents.labels, definition)


def environment(workspace: Workspace, contents: Contents) -> Part:
    """Return a part with only the image's variables, for steps that run before it is complete."""
    return _pack(workspace, metadata_files.environment(contents.variables))


def _pack(workspace: Workspace, texts: metadata_files.Texts) -> Part:
    with workspace.directory() as tree:
        metadata_files.write(tree, texts)
        part = parts.pack(tree, tree.with_suffix(".part"), workspace.compression)
    return replace(part, name=workspace.slot("metadata", texts).name)
