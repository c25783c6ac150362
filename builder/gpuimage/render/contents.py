"""What every builder puts in an image besides packages: its variables, and its own description."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from gpuimage.compat.verdict import GpuCode
from gpuimage.image.manifest import Manifest
from gpuimage.paths import PREFIX
from gpuimage.spec.lock import Lock
from gpuimage.spec.recipe import Recipe

ACTIVATED = "/etc/profile.d/activated.sh"
"""The variables that conda packages' activation scripts set."""

PATH = (
    f"{PREFIX}/bin:/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)


@dataclass(frozen=True)
class Contents:
    recipe: Recipe
    lock: Lock

    @property
    def variables(self) -> dict[str, str]:
        own = {"PATH": PATH, "PYTHONNOUSERSITE": "1"}
        own |= {"CUDA_HOME": "/usr/local/cuda"} if self.lock.stack.cuda else {}
        return own | self.defaults

    @property
    def defaults(self) -> dict[str, str]:
        """The variables that a job's own value replaces."""
        return {**self.lock.stack.env, **self.recipe.env}

    @property
    def target_variables(self) -> dict[str, str]:
        """With no GPU to look at, a source package has to be told what to compile for."""
        expected = next((code.sm for code in self.lock.stack.code), ())
        targets = self.lock.architectures or expected
        if not targets or not self.lock.stack.cuda:
            return {}
        variables = {
            "FORCE_CUDA": "1",
            "TORCH_CUDA_ARCH_LIST": ";".join(targets),
            "CUDAARCHS": ";".join(target.replace(".", "") for target in targets),
        }
        return {name: value for name, value in variables.items() if name not in self.recipe.env}

    @property
    def labels(self) -> dict[str, str]:
        stack = self.lock.stack
        labels = {
            "org.opencontainers.image.title": self.recipe.name,
            "org.opencontainers.image.description": self.recipe.description or stack.describe(),
            "gpuimage.lock": self.lock.digest,
        }
        return labels | ({"gpuimage.cuda": stack.cuda} if stack.cuda else {})

    @property
    def documents(self) -> dict[str, str]:
        """The files that an image carries about itself, but for its manifest."""
        return {
            "gpuimage.toml": self.recipe.to_toml(),
            "gpuimage.lock": self.lock.to_toml(),
            "verify.json": json.dumps(self._verification(), indent=1),
        }

    def manifest(self, code: tuple[GpuCode, ...], builder: str) -> Manifest:
        stack = self.lock.stack
        return Manifest(
            name=self.recipe.name,
            frameworks=stack.frameworks,
            python=self.lock.python,
            cuda=stack.cuda,
            cudnn=stack.cudnn,
            code=code,
            packages=tuple(self.lock.listing()),
            env=self.defaults,
            recipe=self.recipe.digest,
            lock=self.lock.digest,
            builder=builder,
        )

    def _verification(self) -> Mapping[str, object]:
        return {
            "frameworks": list(self.lock.stack.frameworks) or ["cuda"] * bool(self.lock.stack.cuda),
            "libraries": self.lock.stack.libraries,
            "packages": self.lock.requested,
        }
