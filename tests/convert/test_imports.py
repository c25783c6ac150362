"""Packages that would fail as they are imported, judged from their source and their links."""

import pytest

from gpuimage.compat import models
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment
from support.binaries import Environment, library, write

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
    return Environment(tmp_path / "venv")


def limits(env):
    found = judge(environment.read(env.prefix).needs, models.gpu("a100"))
    assert not found.fails, found.reasons
    return {each.feature: each.reason for each in found.limits}


def install(env, source, provider=PROVIDER, requires=("torch",)):
    env.torch()
    write(env.site, {f"torch/{name}": "int8: dtype\n" for name in TORCH_NAMES})
    env.pip("base", "2", {"base/__init__.py": provider, "base/more.py": "starred = 1\n"})
    files = {"user/__init__.py": "from .core import x\n", "user/core.py": f"{source}\nx = 1\n"}
    env.pip("user", "1", files | {"user/unused.py": "from base import gone\n"}, requires=requires)


@pytest.mark.parametrize(
    ("source", "absent"),
    [
        ("from base import kept, gone", "base.gone"),  # Qiskit/qiskit-aer#2336
        ("import base.old.module", "base.old"),
        ("import base as b\ny = [b.more.kept, b.gone()]", "base.gone"),  # unslothai/unsloth#3025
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
        "import torch\ny = torch.int8",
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


def test_a_package_that_has_nothing_to_do_with_gpus_is_not_read(env):
    install(env, "from base import gone", requires=())
    assert not limits(env)


@pytest.mark.parametrize(
    ("linked", "run_path", "source", "loads"),
    [
        ("cuquantum/lib/libcustatevec.so.1", None, "", False),  # Qiskit/qiskit-aer#1874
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
