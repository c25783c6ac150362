"""Tell whether Triton can build its launcher, a C extension that it compiles in every new cache.

Sources: build.py in the wheels of 2.1.0, 3.2.0, 3.6.0 and 3.9.0; vllm-project/vllm#2997 and #27890.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuimage.compat.needs import GpuCode
from gpuimage.compat.versions import in_range
from gpuimage.convert.search_paths import Layout, has_file, listed_in
from gpuimage.image.manifest import Manifest

_COMPILER = re.compile(r"(^|/)bin/([^/]+-)?(gcc|clang|cc)(-[0-9.]+)?$")
_EFFECT = "so torch.compile and its other kernels fail"
_HEADERS = f"Python's C headers (Python.h), {_EFFECT}"


def unmet_in_environment(manifest: Manifest, layout: Layout) -> tuple[GpuCode, ...]:
    """Look for the headers beside Python's standard library. The compiler is the node's."""
    if not _has_triton(manifest) or not manifest.python:
        return ()
    if lacking := _without_setuptools(manifest):
        return lacking
    own = (Path(os.path.realpath(each / "bin/python")).parent.parent for each in layout.prefixes)
    library = f"lib*/python{manifest.python}/os.py"
    homes = (each for each in (*own, layout.base) if each and any(each.glob(library)))
    if (home := next(homes, None)) is None:
        return ()
    places = listed_in("CPATH", "C_INCLUDE_PATH")
    places += home.glob(f"include/python{manifest.python}*")
    return () if has_file("Python.h", places) else _lacking("Python.h", _HEADERS)


def unmet_in_image(manifest: Manifest, names: Sequence[str]) -> tuple[GpuCode, ...]:
    if not _has_triton(manifest):
        return ()
    if lacking := _without_setuptools(manifest):
        return lacking
    if not any(map(_COMPILER.search, names)):
        return _lacking("compiler", f"a C compiler, {_EFFECT}")
    has_headers = any(name.endswith("/Python.h") for name in names)
    return () if has_headers else _lacking("Python.h", _HEADERS)


def _has_triton(manifest: Manifest) -> bool:
    names = {each["name"] for each in manifest.packages}
    is_used = any(code.name == "torch" for code in manifest.code)
    return is_used and not names.isdisjoint(("triton", "pytorch-triton", "torchtriton"))


def _without_setuptools(manifest: Manifest) -> tuple[GpuCode, ...]:
    """Before 3.3, Triton imports it and does not require it. A new virtualenv may have none."""
    packages = manifest.needs.packages
    if "setuptools" in packages or not in_range(packages.get("triton", "0"), "2", "3.3"):
        return ()
    return _lacking("setuptools", f"setuptools, {_EFFECT}")


def _lacking(cause: str, what: str) -> tuple[GpuCode, ...]:
    return (GpuCode.remark("triton", cause, what),)
