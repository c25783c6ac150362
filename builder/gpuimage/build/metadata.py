"""The last part of an image: its variables, its scripts for the runtime, and its description."""

from collections import Counter
from collections.abc import Sequence

from gpuimage.build import furnishing
from gpuimage.build.bench import Bench
from gpuimage.compat import survey
from gpuimage.compat.fatbin import Census
from gpuimage.errors import Failure
from gpuimage.image import parts
from gpuimage.image.parts import Part
from gpuimage.render import definitions
from gpuimage.render.contents import Contents


def finish(bench: Bench, contents: Contents, pieces: Sequence[Part]) -> tuple[Part, dict[str, str]]:
    """The part that completes these, and the objects that go beside them in the SIF."""
    noted = (item for piece in pieces for item in piece.notes["gpu"].items())
    censuses = {name: Census(units, Counter(targets)) for name, (units, targets) in noted}
    manifest = contents.manifest(survey.summarise(censuses), "direct")
    try:
        definition = definitions.render(contents, "apptainer")
    except Failure:
        definition = "# No definition file can build this image. Its recipe is in /.gpuimage.\n"
    texts = furnishing.origins(contents, manifest) | furnishing.environment(contents.variables)
    texts |= furnishing.description(contents.labels, definition)
    return _packed(bench, texts), furnishing.objects(manifest, contents.labels, definition)


def environment(bench: Bench, contents: Contents) -> Part:
    """The image's variables alone, for steps that run in it before it is whole."""
    return _packed(bench, furnishing.environment(contents.variables))


def _packed(bench: Bench, texts: furnishing.Texts) -> Part:
    with bench.folder() as tree:
        furnishing.write(tree, texts)
        return parts.pack(tree, tree.with_suffix(".part"), bench.compression)
