"""Find packages whose Triton kernels use a name that the installed Triton's language lacks.

Such a kernel imports, and fails at its first launch. Source: unslothai/unsloth#1263 and #4744.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpuimage.compat.binaries import Scan
from gpuimage.compat.needs import GpuCode
from gpuimage.compat.owners import read_text
from gpuimage.convert import imports
from gpuimage.convert.modules import Module, Modules

_LANGUAGE = "triton.language"
_NAME = re.compile(r"tl\.(?<![\w.]tl\.)(\w+)")


def unmet(
    modules: Modules, packages: Mapping[str, str], names: Sequence[str], scan: Scan
) -> Iterator[GpuCode]:
    """Pass over a package that came as another's requirement: a job seldom reaches its kernels."""
    if not modules.find(_LANGUAGE):
        return
    for owner in sorted(set(packages.values()).difference(scan.dependencies)):
        tops = [top for top, of in packages.items() if of == owner]
        found = filter(None, map(modules.find, tops))
        directories = tuple(os.path.dirname(top.path) + "/" for top in found if top.is_package)
        paths = [each for each in names if each.startswith(directories) and each.endswith(".py")]
        if name := min(_lacking(modules, tops, paths), default=None):
            why = f"tl.{name}, which some of its kernels use and the installed Triton omits"
            yield GpuCode.remark(owner, "Triton kernels", why)


def _lacking(modules: Modules, tops: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
    texts = ((path, read_text(modules.root / path)) for path in paths)
    sources = {path: text for path, text in texts if "triton" in text}
    for path, text in sources.items():
        if absent := {each for each in set(_NAME.findall(text)) if modules.lacks(_LANGUAGE, each)}:
            kernels = "\n".join(Module(modules.root, path).decorated("triton.jit"))
            used = absent.intersection(_NAME.findall(kernels))
            left = [n for n in used if not imports.is_supplied(f"tl.{n}", sources.values())]
            if left and _is_imported(path, tops, (read_text(modules.root / p) for p in paths)):
                yield from left


def _is_imported(path: str, tops: Sequence[str], sources: Iterable[str]) -> bool:
    """Tell a module that its package imports from a dead copy, as xformers has of flash-attn's."""
    name = os.path.basename(path).removesuffix(".py")
    own = rf"(?:\.|(?:{'|'.join(map(re.escape, tops))})\b)[\w.]*"
    statement = re.compile(
        rf"(?:from|import) {own}(?: import (?:\([^)]*|.*))?\b{re.escape(name)}\b"
    )
    return name == "__init__" or any(name in text and statement.search(text) for text in sources)
