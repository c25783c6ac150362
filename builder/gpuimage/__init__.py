"""Build GPU container images on a cluster's login node, and run jobs from them.

The names in `__all__` are the Python API, which docs/python.md describes. All else is private.
"""

__version__ = "0.15.0"
__all__ = [
    "Error",
    "build",
    "cancel",
    "check",
    "command",
    "explain",
    "images",
    "inspect",
    "lock",
    "logs",
    "pull",
    "push",
    "status",
    "submit",
]

_MODULES = {
    "Error": "host.errors",
    "build": "api.building",
    "cancel": "api.jobs",
    "check": "api.checking",
    "command": "api.launching",
    "explain": "api.explaining",
    "images": "api.storage",
    "inspect": "api.storage",
    "lock": "api.building",
    "logs": "api.jobs",
    "pull": "api.transferring",
    "push": "api.transferring",
    "status": "api.jobs",
    "submit": "api.submitting",
}

TYPE_CHECKING = False  # type checkers take it for true, and it spares the import of `typing`
if TYPE_CHECKING:
    from gpuimage.api.building import build, lock
    from gpuimage.api.checking import check
    from gpuimage.api.explaining import explain
    from gpuimage.api.jobs import cancel, logs, status
    from gpuimage.api.launching import command
    from gpuimage.api.storage import images, inspect
    from gpuimage.api.submitting import submit
    from gpuimage.api.transferring import pull, push
    from gpuimage.host.errors import Error
else:

    def __getattr__(name: str) -> object:
        """Load a name on first use: each launch imports this package, and needs none of them."""
        if name not in _MODULES:
            raise AttributeError(f"module 'gpuimage' has no attribute '{name}'")
        from importlib import import_module

        return getattr(import_module(f"gpuimage.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


del TYPE_CHECKING
