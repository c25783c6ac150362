"""Packages that would fail as they are imported, judged from their source and their links."""

import pytest

from gpuimage.compat import linker_cache, models
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment
from support.binaries import Environment, fatbin, library, write

PROVIDER = '''"""def gone():
is only in this docstring."""
from .more import *
try:
    import json as maybe
except ImportError:
    pass
@decorated(
    gone=1,
)
def kept(
    gone,
) -> None:
    global late
    gone = "#"
class Kept:
    gone = 1
'''
TORCH_NAMES = ("functional.py", "_C/__init__.pyi", "_C/_VariableFunctions.pyi")


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(linker_cache, "PATH", tmp_path / "none")
    return Environment(tmp_path / "venv")


def limits(env):
    found = judge(environment.read(env.prefix).needs, models.gpu("a100"))
    assert not found.fails, found.reasons
    return {each.feature: each.reason for each in found.limits}


def install(env, source, provider=PROVIDER, requires=("torch",)):
    env.torch()
    write(env.site, {f"torch/{name}": "int8: dtype\n" for name in TORCH_NAMES})
    write(env.site, {"torch/include/c10/core/ScalarType.h": "_(c10::dummy<7>, UInt7)"})
    env.pip("base", "2", {"base/__init__.py": provider, "base/more.py": "starred = 1\n"})
    files = {"user/__init__.py": "from .core import x\n", "user/core.py": f"{source}\nx = 1\n"}
    env.pip("user", "1", files | {"user/unused.py": "from base import gone\n"}, requires=requires)


@pytest.mark.parametrize(
    ("source", "absent"),
    [
        ("from base import kept, gone", "base.gone"),  # Qiskit/qiskit-aer#2336
        ("import base\ndef f(\n    a,\n) -> base.gone:\n    pass", "base.gone"),  # whisperX#1295
        ("import base\nclass C(base.more.Gone):\n    pass", "base.more.Gone"),
        ("import base.old.module", "base.old"),
        ("import base as b\ny = [b.more.starred, b.gone()]", "base.gone"),  # unslothai/unsloth#3025
        ("import torch\ny = torch.int1", "torch.int1"),
        ("from torch._six import inf", "torch._six"),
    ],
)
def test_a_name_that_the_installed_release_lacks_is_a_limit(env, source, absent):
    install(env, source)
    assert limits(env)["user (import)"].startswith(f"user lacks {absent},")


@pytest.mark.parametrize(
    "source",
    [
        "from base import kept, Kept, maybe, late, starred, more, __version__",
        "import torch\ny = torch.int8, torch.uint7",
        "from __future__ import annotations\nimport base\ndef f(a: base.gone):\n    pass",
        "import base\ndef f(): return base.gone\ndef g():\n    pass",
        "import not_installed.at_all",
        "try:\n    from base import gone\nexcept ImportError:\n    pass",
        "if x:\n    from base import gone",
        "def later():\n    from base import gone",
        "import base\ny = base.gone if x else lambda: base.gone",
        "import base\nbase = other\ny = base.gone",
        "import base\nbase.gone = 1\nfrom base import gone",
        "import sys\nsys.modules['base.gone'] = sys\nimport base.gone",
        "from base import gone\nprint 'not Python 3'",
    ],
)
def test_what_may_work_is_not_reported(env, source):
    install(env, source)
    assert not limits(env)


@pytest.mark.parametrize(
    "provider",
    [
        "def __getattr__(name):\n    return 1\n",
        "globals().update(names)\n",
        "from ._compiled import *\n",
        "from . import *\nfrom os import *\n",
        "attach(__name__, names)\n",
        "\0",
    ],
)
def test_a_module_that_makes_its_names_as_it_runs_has_them_all(env, provider):
    install(env, "from base import gone", provider)
    assert not limits(env)


@pytest.mark.parametrize(("name", "works"), [("old", True), ("removed", False), ("gone", False)])
def test_jax_says_which_deprecated_names_still_work(env, name, works):
    provider = (
        '_deprecations = {"old": ("use new", new), "removed": ("use new", None)}\n'
        "__getattr__ = _deprecation_getattr(__name__, _deprecations)\n"
    )
    install(env, f"import base\ny = base.{name}", provider)
    assert list(limits(env)) == ([] if works else ["user (import)"])


NUMPY = {
    "numpy/__init__.py": '    _type_info = [\n        ("object", ""),\n'
    '        ("float", _specific_msg.format("float64")),\n        ("bool8", bool_, "np.bool_")]\n'
    "    __former_attrs__ = dict(_type_info)\n",
    "numpy/_expired_attrs_2_0.py": '__expired_attributes__ = {\n    "NINF": "Use -inf",\n}\n',
}
OLD_MESSAGES = (
    "from google.protobuf import descriptor as _descriptor\n_descriptor.FieldDescriptor()\n"
)


@pytest.mark.parametrize(
    ("name", "works"),
    [("object", False), ("float", False), ("NINF", False), ("bool8", True), ("float64", True)],
)
def test_numpy_says_which_names_it_has_dropped(env, name, works):
    install(env, f"import numpy as np\ny = np.{name}")
    env.pip("numpy", "2.1.3", NUMPY)
    assert list(limits(env)) == ([] if works else ["user (import)"])


def test_a_name_that_numpy_only_deprecates_still_works(env):
    install(env, "import numpy as np\ny = np.float")
    deprecating = NUMPY["numpy/__init__.py"].replace("__former_attrs__", "__deprecated_attrs__")
    env.pip("numpy", "1.23.5", {"numpy/__init__.py": deprecating})
    assert not limits(env)


def test_a_failing_import_is_named_beside_another_failure(env):
    install(env, "from base import gone")
    found = judge(environment.read(env.prefix).needs, models.gpu("p100"))
    assert found.fails and "base.gone" in found.reasons[-1]


def test_late_setuptools_has_no_pkg_resources(env):
    install(env, "from pkg_resources import packaging")
    env.pip("setuptools", "82", {"setuptools/__init__.py": ""})
    assert "the installed setuptools omits" in limits(env)["user (import)"]
    env.pip("setuptools", "80", {"pkg_resources/__init__.py": "import packaging\n"})
    assert not limits(env)


@pytest.mark.parametrize(
    ("first", "fails"), [("", True), ('env["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = 1\n', False)]
)
def test_protobuf_4_refuses_what_an_early_protoc_wrote(env, first, fails):
    install(env, f"{first}from . import graph_pb2")
    write(env.site, {"user/graph_pb2.py": OLD_MESSAGES})
    assert not limits(env)
    env.pip("protobuf", "4.25", {"google/_upb/_message.abi3.so": library()})
    assert ("protobuf 3.20 or older" in limits(env).get("user (import)", "")) == fails


def test_early_tensorflow_stops_at_a_later_numpy(env):
    files = {f"tensorflow/{each}__init__.py": "" for each in ("", "python/", "python/framework/")}
    files["tensorflow/python/framework/dtypes.py"] = "import numpy as np\nT = {np.object: 1}\n"
    env.pip("tensorflow", "2.5.0", files | {"tensorflow/python/core.so": library("sm80")})

    def lacking():
        return {each.name: each.lacks for each in environment.read(env.prefix).code if each.lacks}

    assert not lacking()
    env.pip("numpy", "1.24.4", NUMPY)
    assert lacking()["tensorflow (import)"][0].startswith("numpy.object,")


@pytest.mark.parametrize(
    ("run_path", "builtins", "source", "works"),
    [
        (None, "13.0", "", False),  # pytorch/TensorRT#3893
        ("$ORIGIN", "12.9", "", False),  # as in pytorch/pytorch#58101
        ("$ORIGIN", "13.0", "", True),
        (None, "13.0", "preload('libnvrtc-builtins.so.*')", True),
    ],
)
def test_nvrtc_must_reach_its_builtins(env, run_path, builtins, source, works):
    env.torch(cuda="13.0")
    write(env.site, {"torch/__init__.py": source})
    nvrtc = library(data=b"Cuda compilation tools, release 13.0", run_path=run_path)
    files = {"libnvrtc.so.13": nvrtc, f"libnvrtc-builtins.so.{builtins}": library()}
    env.pip("nvidia-cuda-nvrtc", "13.0.48", {f"nvidia/cu13/lib/{k}": v for k, v in files.items()})
    assert list(limits(env)) == ([] if works else ["torch (NVRTC)"])


def test_a_package_in_a_namespace_is_read(env):
    install(env, "")
    env.pip("ns-audio", "3", {"ns/audio/__init__.py": "import base.gone"}, requires=["torch"])
    assert list(limits(env)) == ["ns-audio (import)"]


@pytest.mark.parametrize(("version", "finds"), [("13.6.0", False), ("14.0.1", True)])
def test_early_cupy_overlooks_the_wheel_of_nvrtc(env, version, finds):
    code = library(section=fatbin("sm80", cuda=120))
    env.pip("cupy-cuda12x", version, {"cupy/core.so": code})
    env.pip("nvidia-cuda-nvrtc-cu12", "12.9.86", {"nvidia/nvrtc/lib/libnvrtc.so.12": library()})
    env.pip("nvidia-cuda-runtime-cu12", "12.9.79")
    expected = "CuPy's relocatable code" if finds else "cupy (LD_LIBRARY_PATH)"
    assert list(limits(env)) == [expected]
    env.torch()
    assert not limits(env)


def test_onnxruntime_does_not_find_the_wheels_by_itself(env):
    provider = library(section=fatbin("sm80", cuda=120), needs=("libcudnn.so.9",))
    files = {"ort/libonnxruntime_providers_cuda.so": provider, "ort/__init__.py": "ctypes.CDLL"}
    env.pip("onnxruntime-gpu", "1.22.0", files)
    env.pip("nvidia-cudnn-cu12", "9.1.0.70", {"nvidia/cudnn/lib/libcudnn.so.9": library()})
    assert list(limits(env)) == ["onnxruntime-gpu (LD_LIBRARY_PATH)"]
    env.torch()  # the job may not import it (microsoft/onnxruntime#17699)
    assert list(limits(env)) == ["onnxruntime-gpu (LD_LIBRARY_PATH)"]


def test_a_package_that_has_nothing_to_do_with_gpus_is_not_read(env):
    install(env, "from base import gone", requires=())
    assert not limits(env)


@pytest.mark.parametrize(
    ("linked", "run_path", "source", "loads"),
    [
        ("cuquantum/lib/libcustatevec.so.1", None, "from . import library", False),
        ("cuquantum/lib/libcustatevec.so.1", "$ORIGIN/../cuquantum/lib", "", True),
        ("cuquantum/lib/libcustatevec.so.1", None, "ctypes.CDLL(path)", True),
        ("nvidia/cufft/lib/libcufft.so.11", None, "", True),
        ("nvidia/cudnn/lib/libcudnn_adv.so.9", None, "ctypes.CDLL('libcudnn.so')", False),
        ("nvidia/cudnn/lib/libcudnn_adv.so.9", None, "glob('nvidia/cudnn/lib/lib*')", True),
    ],
)
def test_a_linked_wheel_must_be_within_reach(env, monkeypatch, linked, run_path, source, loads):
    env.torch()
    directory, _, name = linked.rpartition("/")
    env.pip("nvidia-library", "1", {linked: library()})
    module = library("sm80", needs=(name,), run_path=run_path)
    env.pip("aer", "1", {"aer/__init__.py": source, "aer/core.abi3.so": module})
    assert list(limits(env)) == ([] if loads else ["aer (LD_LIBRARY_PATH)"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(env.site / directory))
    assert not limits(env)


def test_a_simulator_s_unused_library_requires_nothing(env):
    env.pip("aer", "1", {"aer/core.so": library("sm80")}, requires=["cudensitymat-cu12"])
    unused = library("sm80", needs=("libcurand.so.10",))
    env.pip("cudensitymat-cu12", "1", {"cuquantum/lib/libcudensitymat.so.0": unused})
    assert "aer" not in limits(env)


def test_cuda_quantum_is_a_program_and_no_part_of_the_toolkit(env):
    env.pip("cuda-quantum-cu12", "0.9.1", {"lib/libnvqir-custatevec.so": library("sm70 sm80")})
    env.pip("nvidia-cublas-cu12", "12.6", {"nvidia/cublas/lib/libcublas.so.12": library("sm60")})
    assert judge(environment.read(env.prefix).needs, models.gpu("p100")).fails
