"""Let a setup.py work that was written for older tools, or for a machine with a GPU."""

import builtins
import os
import re
import shutil
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Callable, Dict

INVALID = r"""([<>]=?\s*\d+(?:\.\d+)*)\.\*?(?=$|[\s,;"'])"""
STANDARD = r"(?<=-std=c\+\+)1\d"


def repaired(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: repaired(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [repaired(each) for each in value]
    return re.sub(INVALID, r"\1", value) if isinstance(value, str) else value


def repair_versions(arguments: Dict[str, Any]) -> None:
    """Repair the versions that PEP 440 forbids, such as `>=3.` and `>=3.5.*` in gym 0.21."""
    arguments.update({key: repaired(each) for key, each in arguments.items() if "require" in key})


def raise_standard(arguments: Dict[str, Any]) -> None:
    """Replace a `-std=c++14` that is older than torch's headers allow, as in MMCV."""
    source = getattr(sys.modules.get("torch.utils.cpp_extension"), "__file__", None)
    if not source:
        return
    with open(source, encoding="utf-8") as file:
        oldest = max(re.findall(r"std.{0,3}c\+\+([12]\d)", file.read()), default="0")

    def raised(flags: Any) -> Any:
        if isinstance(flags, dict):
            return {compiler: raised(each) for compiler, each in flags.items()}
        return [re.sub(STANDARD, lambda year: max(year.group(), oldest), each) for each in flags]

    for extension in arguments.get("ext_modules") or ():
        extension.extra_compile_args = raised(extension.extra_compile_args)


def restore_builtins(arguments: Dict[str, Any]) -> None:
    """Make `__builtins__` a module, as in a script. setuptools' `exec` leaves a dict there."""
    frame: Any = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") == "__main__":
            frame.f_globals["__builtins__"] = builtins
        frame = frame.f_back


def before_setup(change: Callable[[Dict[str, Any]], None]) -> None:
    setuptools: Any = __import__("setuptools")
    original = setuptools.setup

    def setup(**arguments: Any) -> Any:
        change(arguments)
        return original(**arguments)

    setuptools.setup = setup


def compile_without_download() -> None:
    """Answer 404 where a prebuilt wheel's host is out of reach. mamba-ssm compiles only then."""
    import urllib.error
    import urllib.request

    original = urllib.request.urlretrieve

    def retrieve(url: str, *rest: Any, **options: Any) -> Any:
        try:
            return original(url, *rest, **options)
        except urllib.error.URLError as error:
            nothing: Any = None
            raise urllib.error.HTTPError(url, 404, str(error), nothing, nothing) from error

    vars(urllib.request).update(urlretrieve=retrieve)


def looks_for_a_gpu(script: str) -> bool:
    """Tell whether it compiles its kernels only where torch sees a card."""
    asks = "CUDAExtension" in script and "cuda.is_available" in script
    return asks and not re.search(r"\bFORCE_CUDA\b", script)


def show_targets_as_gpus() -> None:
    """Make torch report a card for each architecture that the build is for."""
    listed = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    cards = [(int(major), int(minor)) for major, minor in listed]
    is_wanted = cards and os.environ.get("FORCE_CUDA") == "1"
    if not (is_wanted and shutil.which("nvcc") and find_spec("torch")):
        return

    def capability(device: Any = None) -> Any:
        return cards[device if isinstance(device, int) else 0]

    def properties(device: Any = None) -> Any:
        return SimpleNamespace(major=capability(device)[0], minor=capability(device)[1], name="GPU")

    vars(sys).setdefault("argv", [""])  # Python before 3.8 sets it later
    vars(__import__("torch").cuda).update(
        is_available=lambda: True,
        device_count=lambda: len(cards),
        current_device=lambda: 0,
        get_device_capability=capability,
        get_device_properties=properties,
    )


# uv has put /opt/env/bin first, where the image's own gcc hides the wrappers of compilers.sh.
if "GPUIMAGE_COMPILERS" in os.environ:
    os.environ["PATH"] = os.environ["GPUIMAGE_COMPILERS"] + os.pathsep + os.environ["PATH"]

if os.path.isfile("setup.py"):
    with open("setup.py", encoding="latin-1") as file:
        text = file.read()
    if re.search(INVALID, text):
        before_setup(repair_versions)
    if "cpp_extension" in text and re.search(STANDARD, text):
        before_setup(raise_standard)
    if "__builtins__.__NUMPY_SETUP__" in text:
        before_setup(restore_builtins)
    if "urlretrieve(wheel_url" in text:
        compile_without_download()
    if looks_for_a_gpu(text):
        show_targets_as_gpus()
