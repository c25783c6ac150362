"""Tell which framework an error comes from, so that its advice does not speak of another."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpuimage.diagnose.context import Context

# The first that fits counts. TensorFlow's notices at import do not, since any program may cause
# them, and Julia passes on the errors of the Python that it calls.
_SIGNS = {
    "torch": re.compile(r"[Tt]orch|vllm"),
    "jax": re.compile(r"\b(?:jax|jaxlib|flax|optax|orbax|equinox)[./\\]|JAX|JaxRuntime|l/xla/xla/"),
    "tensorflow": re.compile(r"tensorflow[./\\]python|\b(?:keras[./\\]|tf\.)|\[\[\{*[Nn]ode|\[Op:"),
    "python": re.compile(r'\.py", line |Python: |PyError|No module named'),
    "julia": re.compile(
        r"\.jl:\d|[/\\]\.julia[/\\]|bin/julia\b|in expression starting at|Stacktrace:\s+\[1\]"
        r"|ERROR: (?:Load|Argument|Method|Init|UndefVar|Domain|Inexact|Bounds|Enzyme\w*)Error"
        r"|\bjulia> |ERROR: (?:StackOverflow|Divide)Error"
    ),
}
_OF_TORCH = r"(?i)torch|autocast|\.(?:to|cuda|float|long|half|detach|item)\(|Trainer|DataParallel"
_FOREIGN = {"julia": re.compile(rf"{_OF_TORCH}|python|\bpip\b|conda|numpy|triton|\bXLA")}
_NEAR_END = 1 << 16


def of(context: Context) -> str | None:
    """Return the framework that the nearest lines show. Python alone says only "not Julia"."""
    near = f"{context.above}\n{context.below}"
    is_python = False
    for text in (f"{context.line} {context.message}", near, context.log[-_NEAR_END:]):
        name = next((name for name, signs in _SIGNS.items() if signs.search(text)), None)
        if name == "python":
            is_python = True
        elif name and not (is_python and name == "julia"):
            return name
    return None


def advice(kind: str, context: Context, precise: Mapping[str, str]) -> dict[str, str]:
    """Lay the precise texts over the framework's own for this kind, unless they are another's."""
    if kind not in known() or not (own := known()[kind].get(name := of(context) or "")):
        return dict(precise)
    foreign = _FOREIGN.get(name, _OF_TORCH)
    suitable = {
        key: text for key, text in precise.items() if key not in own or not re.search(foreign, text)
    }
    return {key: " ".join(text.split()) for key, text in own.items()} | suitable


@cache
def known() -> Mapping[str, Mapping[str, Mapping[str, str]]]:
    """Return the cause and the fix, by kind and by framework."""
    return tomllib.loads(Path(__file__).with_name("frameworks.toml").read_text(encoding="utf-8"))
