"""A package's Triton kernels use a name that the installed Triton lacks."""

import pytest

from support.binaries import Environment
from support.verdicts import features

KERNEL = "@triton.jit\ndef scale(\n    x,\n):\n    y = tl.load(x)\n\n    return tl.cast(y)\n"


@pytest.fixture
def env(tmp_path):
    made = Environment(tmp_path / "venv")
    made.torch()
    language = {"triton/__init__.py": "", "triton/language/__init__.py": "from .core import load"}
    made.pip("triton", "3.4.0", language)
    return made


def install(env, source, user="from .ops.k import scale"):
    files = {"fused/__init__.py": "", "fused/model.py": user, "fused/ops/k.py": source}
    env.pip("fused", "1", files, requires=["torch"])


@pytest.mark.parametrize(
    ("source", "is_limit"),
    [
        (KERNEL, True),
        (KERNEL.replace("jit", "jit(\n    debug=True,\n)"), True),
        (KERNEL.replace("tl.cast(y)", "y  # not tl.cast"), False),
        (KERNEL.replace("tl.cast", "util.cast"), False),
        (KERNEL.replace("triton.jit", "triton_helper"), False),
        (f"tl.cast = convert\n{KERNEL}", False),
        ("if is_recent:\n    " + KERNEL.replace("\n", "\n    "), False),
    ],
    ids=["plain", "options", "comment", "other module", "no kernel", "shim", "conditional"],
)
def test_only_a_kernels_own_use_counts(env, source, is_limit):
    install(env, source)
    assert features(env) == ["fused (Triton kernels)"] * is_limit


@pytest.mark.parametrize(
    ("user", "is_limit"),
    [
        ("import fused.ops.k", True),
        ("from fused.ops import j, k", True),
        ("from .ops import (\n    j,\n    k,\n)", True),
        ("def run():\n    from .k import scale", True),
        ("from original.ops.k import scale", False),
        ("from .ops import kind", False),
        ("from .ops.look import scale", False),
        ("", False),
    ],
)
def test_a_module_that_nothing_imports_is_passed_over(env, user, is_limit):
    install(env, KERNEL, user)
    assert features(env) == ["fused (Triton kernels)"] * is_limit


def test_another_packages_requirement_is_passed_over(env):
    install(env, KERNEL)
    env.pip("trainer", "1", requires=["fused"])
    assert features(env) == []
