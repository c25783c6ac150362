"""Find the ptxas that JAX would take from this shell or this machine, in place of its own.

Sources: jax-ml/jax#25718; compiling with jaxlib 0.4.38 to 0.12.2 beside the ptxas of CUDA 11.8,
12.1, 12.4 and 13.0. A launch keeps both variables out of an image.
"""

import os
from pathlib import Path

from gpuimage.compat import installed, tools
from gpuimage.compat.elf import read_or
from gpuimage.compat.versions import at_least, in_range
from gpuimage.convert import search_paths
from gpuimage.convert.search_paths import Layout
from gpuimage.image.manifest import Manifest

TOOLKIT = Path("/usr/local/cuda")

_OLDEST = "11.8"  # XLA passes over earlier ones


def noted(manifest: Manifest, layout: Layout) -> Manifest:
    """Return the manifest with that program's release, if it is not the environment's own."""
    jax = installed.frameworks(manifest.needs).get("jax")
    for path in (directory / "ptxas" for directory in _preferred(jax or "0", layout)):
        release = _release(path)
        if not os.path.isfile(path) or (release and not at_least(release, _OLDEST)):
            continue
        if release and release != installed.tool(manifest.needs, "ptxas"):
            return manifest._replace(tools={**manifest.tools, "jax-ptxas": release})
        break
    return manifest


def _preferred(jax: str, layout: Layout) -> list[Path]:
    """Return the directories that a release searches before that of NVIDIA's wheel."""
    if in_range(jax, "0.4.38", "0.5"):
        own = (prefix / "bin" for prefix in layout.prefixes)
        return [*own, *search_paths.program_directories(), TOOLKIT / "bin"]
    if in_range(jax, "0.5", "0.12") and not search_paths.is_set_on_activation("CUDA_ROOT", layout):
        return [root / "bin" for root in search_paths.listed_in("CUDA_ROOT")]
    return []


def _release(path: Path) -> str | None:
    return read_or(path, lambda elf: tools.version("ptxas", elf, str(path)), None)
