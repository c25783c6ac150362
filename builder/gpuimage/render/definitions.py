"""An Apptainer definition and a Dockerfile, from one list of steps."""

import json
import re

from gpuimage import sources, templating
from gpuimage.errors import Failure
from gpuimage.render import steps
from gpuimage.render.contents import ACTIVATED, Contents
from gpuimage.spec.lock import Lock

FORMATS = ("apptainer", "docker")
DEFAULT_BASE = "mambaorg/micromamba:debian12-slim"
RUNSCRIPT = (
    'if [ $# -eq 0 ]; then exec python; fi\ncase $1 in *.py) exec python "$@" ;; esac\nexec "$@"'
)
LENT = "/mnt"
"""During `gpuimage build`: where micromamba, the mirrors and the CA are mounted."""

_DIRECT_ONLY = (
    *("editable", "local", "models", "files", "warmup"),
    *("julia", "julia_packages", "julia_project"),
)
_BOOTSTRAPS = {"oras://": "oras", "docker-daemon:": "docker-daemon", "docker://": "docker"}
_REFERENCE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/-]*(@sha256:[0-9a-f]{64})?")


def render(contents: Contents, kind: str, base: str | None = None, *, lent: bool = False) -> str:
    """The file that the stock tool builds. With `lent`, each step first reads what is at LENT."""
    _require_expressible(contents)
    bootstrap, source = base_of(contents, kind, base)
    quote = steps.word if kind == "apptainer" else for_docker
    return templating.render(
        f"{kind}.j2",
        {"line": _line, "quote": quote, "json": json.dumps},
        name=contents.recipe.name,
        tag=tag_for(contents.recipe.name),
        summary=contents.lock.stack.describe(),
        bootstrap=bootstrap,
        base=source,
        installing=list(steps.installing(contents, uv_is_set_up=lent)),
        extending=list(steps.extending(contents)),
        variables=contents.variables,
        labels=contents.labels,
        activated=ACTIVATED,
        runscript=RUNSCRIPT,
        lent=lent and LENT,
    )


def base_of(contents: Contents, kind: str, base: str | None) -> tuple[str, str]:
    """The kind of source that the base image has, in Apptainer's words, and its name there."""
    text = base or contents.recipe.base or DEFAULT_BASE
    if text.endswith(".sif") and "://" not in text:
        bootstrap, source = "localimage", text
        valid = text.isprintable() and not re.search(r"#|\\|\{\{|^\s", text)
    else:
        prefix = next((each for each in _BOOTSTRAPS if text.startswith(each)), "")
        bootstrap, source = _BOOTSTRAPS.get(prefix, "docker"), text.removeprefix(prefix)
        valid = _REFERENCE.fullmatch(source) is not None and "://" not in source
    if not valid:
        raise Failure(
            f"{sources.redact(text)!r} cannot be a base image",
            "write it like debian:12-slim or HOST/REPO:TAG; Apptainer also takes a .sif file",
        )
    if kind == "docker" and bootstrap in ("localimage", "oras"):
        raise Failure(f"a Dockerfile cannot start from the SIF {text}", "Apptainer's format can")
    if bootstrap == "docker-daemon" and ":" not in source.rpartition("/")[2]:
        source += ":latest"
    return bootstrap, source


def tag_for(name: str) -> str:
    """A recipe's name as Docker allows it."""
    return re.sub(r"[._+-]{2,}|\+", "-", name.lower()).rstrip("._-")


def _require_expressible(contents: Contents) -> None:
    recipe = contents.recipe
    used = [f"`{key}`" for key in _DIRECT_ONLY if getattr(recipe, key)]
    if any(re.match(r"\s*flux\b", each, re.IGNORECASE) for each in recipe.frameworks):
        used.append("the framework flux")
    if used:
        raise Failure(
            f"{recipe.name} uses {' and '.join(used)}, which only the direct builder provides",
            "that one takes no `base`, `apt` or `steps`: drop these, or do it all in `steps`"
            if recipe.needs_engine
            else "there is no definition file for it: use plain `gpuimage build`",
        )
    if any("\0" in text for text in (*recipe.steps, *contents.variables.values())):
        raise Failure(f"{recipe.name} has a NUL character in `steps` or `env`", "remove it")
    _require_plain(contents.lock)


def _require_plain(lock: Lock) -> None:
    """A lock may come from anyone, and these parts of it go into commands unquoted."""
    words = [lock.python, lock.stack.cuda, lock.stack.index, *lock.stack.env, *lock.architectures]
    wrong = [text for text in words if text and not re.fullmatch(r"[\w.+]+", text, re.ASCII)]
    wrong += [p.url for p in lock.pip if p.url and (" " in p.url or not p.url.isprintable())]
    if wrong:
        raise Failure(f"the lock holds {wrong[0]!r}", "make a new one: gpuimage lock --update")


def _line(text: str) -> str:
    """Text for a comment or a label: one line, which Apptainer takes for no build argument."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return re.sub(r"\{(?=\{)", "{ ", " ".join(printable.split()))


def for_docker(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise Failure(
            f"a Dockerfile cannot set a variable to text with a line break: {text!r}",
            "put it on one line, or use the Apptainer format",
        )
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'
