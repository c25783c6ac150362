"""Stand in for torch while uv asks a setup.py for its name, version and requirements.

A script that imports torch cannot answer in uv's isolated environment, and the real torch would
take gigabytes and a CUDA toolkit. Nothing is compiled here: that happens in the image.
"""

import ast
import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Iterator, Optional

_VALUES = {
    "torch": {"__version__": "2.8.0"},
    "torch.version": {"__version__": "2.8.0", "cuda": "12.8", "hip": None},
    "torch.cuda": {"is_available": lambda: False, "device_count": lambda: 0},
    "torch.__config__": {"parallel_info": lambda: "", "show": lambda: ""},
    "torch.utils.cpp_extension": {
        "CUDA_HOME": None,
        "ROCM_HOME": None,
        "IS_HIP_EXTENSION": False,
        "include_paths": lambda *_, **__: [],
        "library_paths": lambda *_, **__: [],
    },
}


class TorchStandIn:
    """An importer that answers for torch and all of its submodules."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if _is_torch(name) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        from unittest.mock import MagicMock

        def anything(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return MagicMock()

        vars(module).update(_VALUES.get(module.__name__, {}), __getattr__=anything, __file__="")
        if module.__name__ == "torch":
            for name in _VALUES:
                __import__(name)
        if module.__name__ == "torch.utils.cpp_extension":
            _add_extension_classes(module)


def _add_extension_classes(module: Any) -> None:
    setuptools = __import__("setuptools.command.build_ext")

    def extension(name: str, sources: Any, *_: Any, **__: Any) -> Any:
        return setuptools.Extension(name, [str(source) for source in sources])

    methods = {"with_options": classmethod(lambda cls, **_: cls)}
    module.BuildExtension = type(
        "BuildExtension", (setuptools.command.build_ext.build_ext,), methods
    )
    module.CppExtension = module.CUDAExtension = extension


def _is_torch(name: str) -> bool:
    return name.partition(".")[0] == "torch"


def _required_imports(node: ast.AST) -> Iterator[str]:
    """Yield the modules that code imports, except where it carries on without them."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield node.module or ""
    elif not isinstance(node, ast.Try) or all(map(_gives_up, node.handlers)):
        for child in ast.iter_child_nodes(node):
            yield from _required_imports(child)


def _gives_up(handler: ast.ExceptHandler) -> bool:
    return any(
        isinstance(node, ast.Raise) or getattr(node, "attr", getattr(node, "id", "")) == "exit"
        for node in ast.walk(handler)
    )


def _setup_requires_torch() -> bool:
    try:
        with open("setup.py", "rb") as script:
            return any(map(_is_torch, _required_imports(ast.parse(script.read()))))
    except (OSError, SyntaxError, ValueError):
        return False


if _setup_requires_torch():
    sys.meta_path.insert(0, TorchStandIn())
vars(sys).setdefault("argv", [""])  # runpy reads it, and Python before 3.8 sets it later
# Python loads only one sitecustomize.
runpy.run_path(os.path.join(os.path.dirname(__file__), "..", "source_build", "sitecustomize.py"))
