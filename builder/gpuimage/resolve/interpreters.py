"""The Pythons that run build scripts on this machine, to learn a source package's requirements."""

import sys
from contextlib import ExitStack

from gpuimage.fetch import conda
from gpuimage.fetch.sources import Sources
from gpuimage.host import files
from gpuimage.spec.lock import GLIBC


class Interpreters(ExitStack):
    """gpuimage's own Python serves until a script refuses it, as old ones do."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self._sources = sources
        self._installed: dict[str, str] = {}

    def path_for(self, python: str) -> str:
        return self._installed.get(python, sys.executable)

    def install(self, python: str) -> None:
        """Use conda-forge's interpreter for this series from now on. `close` deletes it."""
        if python in self._installed:
            return
        channel = conda.Channel(self._sources)
        packages = map(conda.as_package, channel.solve([f"python={python}"], glibc=GLIBC))
        archives = {package: channel.download(package) for package in packages}
        directory = self.enter_context(files.work_dir(files.private_tmp()))
        conda.install(archives, directory / "env", str(directory / "env"), directory / "packages")
        self._installed[python] = str(directory / "env/bin/python")
