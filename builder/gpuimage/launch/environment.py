"""The variables that a program sees: the job's own, without the host's Python and CUDA set-up."""

import re
from collections.abc import Iterable, Mapping

from gpuimage import paths
from gpuimage.errors import UsageError
from gpuimage.spec.recipe import VARIABLE

# What points into the host's software. Patterns match whole names.
_HOST_SETUP = re.compile(
    r"""
    PYTHON(PATH|HOME|STARTUP|USERBASE|EXECUTABLE|PLATLIBDIR|NOUSERSITE) | VIRTUAL_ENV\w* | PYENV_\w+
    | _?(CONDA|MAMBA)_\w+ | _CE_\w+ | JULIA_(DEPOT_PATH|LOAD_PATH|BINDIR|PROJECT)
    | (CUDA|CUDNN|NCCL|NVHPC|CUDATOOLKIT)_?(HOME|PATH|ROOT|DIR|BASE|VERSION|INSTALL_PATH)
    | (CUDA|CUDNN|NCCL)_(TOOLKIT|ROOT|INC|INCLUDE|LIB|LIBRARY|BIN)\w* | CUDACXX | NVCC_\w+
    | EB(ROOT|VERSION|DEVEL)\w+ | MKLROOT
    | LD_\w+ | LIBRARY_PATH | CPATH | C(PLUS)?_INCLUDE_PATH | PKG_CONFIG_PATH | CMAKE_PREFIX_PATH
    | CC | CXX | FC | (C|CPP|CXX|LD)FLAGS | LOCPATH | GCONV_PATH
    | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE
    | BASH_ENV | ENV | PROMPT_COMMAND | BASH_FUNC_.*
    """,
    re.VERBOSE,
)


def inherited(host: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in host.items() if not _HOST_SETUP.fullmatch(name)}
    if "XLA_FLAGS" in kept:  # CUDA modules point XLA at their own toolkit
        kept["XLA_FLAGS"] = re.sub(r"--xla_gpu_cuda_data_dir=\S*", "", kept["XLA_FLAGS"])
    return kept


def requested(options: Iterable[str], host: Mapping[str, str]) -> dict[str, str]:
    """`--env NAME=VALUE` sets a variable, and `--env NAME` lets the host's in."""
    found = {}
    for option in options:
        name, given, value = option.partition("=")
        if not VARIABLE.fullmatch(name):
            raise UsageError(f"--env {option}: '{name}' is not a name", "write --env NAME=VALUE")
        if given or name in host:
            found[name] = value if given else host[name]
    if "LD_LIBRARY_PATH" in found:
        found["LD_LIBRARY_PATH"] = ":".join(filter(None, [found["LD_LIBRARY_PATH"], paths.DRIVER]))
    return found


def survives_runtime(text: str) -> bool:
    """The runtime passes text through JSON, and spells a line break in a variable as `\\u000A`."""
    return re.search(r"[\ud800-\udfff]|\\u000A", text) is None
