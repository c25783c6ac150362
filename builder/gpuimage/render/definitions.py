"""An Apptainer definition and a Dockerfile, from one list of steps."""

import json
import re
import shlex

from gpuimage import templating
from gpuimage.errors import Failure
from gpuimage.render import steps
from gpuimage.render.contents import ACTIVATED, Contents

FORMATS = ("apptainer", "docker")
DEFAULT_BASE = "mambaorg/micromamba:debian12-slim"
RUNSCRIPT = (
    'if [ $# -eq 0 ]; then exec python; fi\ncase $1 in *.py) exec python "$@" ;; esac\nexec "$@"'
)


def render(contents: Contents, kind: str, base: str | None = None) -> str:
    filters = {"line": _line, "quote": _for_apptainer if kind == "apptainer" else _for_docker}
    return templating.render(
        f"{kind}.j2",
        filters | {"json": json.dumps},
        name=contents.recipe.name,
        summary=contents.lock.stack.describe(),
        base=base or DEFAULT_BASE,
        steps=list(steps.steps(contents)),
        variables=contents.variables,
        labels=contents.labels,
        activated=ACTIVATED,
        runscript=RUNSCRIPT,
    )


def _line(text: str) -> str:
    """Text for a comment or a label: one line, which Apptainer takes for no build argument."""
    return re.sub(r"\{(?=\{)", "{ ", " ".join(text.split()))


def _for_apptainer(text: str) -> str:
    """A shell word. Empty quotes keep `%post` off the start of a line, and split `{{`."""
    return re.sub(r"\{(?=\{)", "{''", shlex.quote(text)).replace("\n", "''\n''")


def _for_docker(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise Failure(
            f"a Dockerfile cannot set a variable to text with a line break: {text!r}",
            "put it on one line, or use the Apptainer format",
        )
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'
