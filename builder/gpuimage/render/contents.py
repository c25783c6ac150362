"""What every builder puts in an image besides packages: its variables, and its own description."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuimage.compat.verdict import GpuCode
from gpuimage.image.manifest import Manifest
from gpuimage.paths import CACHE, JULIA, PREFIX, SOURCES
from gpuimage.spec.lock import Lock
from gpuimage.spec.recipe import Recipe

ACTIVATED = "/etc/profile.d/activated.sh"
"""The variables that conda packages' activation scripts set."""

PATH = (
    f"{PREFIX}/bin:/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

CACHE_VARIABLES = {
    "huggingface/hub": ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
    "torch": ("TORCH_HOME",),
    "nltk": ("NLTK_DATA",),
    "tiktoken": ("TIKTOKEN_CACHE_DIR",),
}
"""Folders of the image's cache, and the variables by which libraries find them."""

_JULIA_VARIABLES = {
    "JULIA_DEPOT_PATH": f":{JULIA}/depot",
    "JULIA_PROJECT": f"{JULIA}/project",
    "JULIA_LOAD_PATH": f"@:{JULIA}/project:@stdlib",
    "JULIA_PKG_OFFLINE": "true",
    # The login node's processor is seldom that of the GPU nodes.
    "JULIA_CPU_TARGET": "generic;sandybridge,-xsaveopt,clone_all;haswell,-rdrnd,base(1)",
}


@dataclass(frozen=True)
class Contents:
    recipe: Recipe
    lock: Lock
    folder: Path = field(default_factory=Path.cwd)
    """Where the recipe's paths count from."""
    cached: tuple[str, ...] = ()
    """The names at the top of the image's cache, once they are known."""

    @property
    def has_julia(self) -> bool:
        return any(package.name == "julia" for package in self.lock.conda)

    @property
    def editable(self) -> dict[str, str]:
        own = (package for package in self.lock.pip if package.source == "editable")
        return {f"{SOURCES}/{package.name}": package.url or "." for package in own}

    @property
    def variables(self) -> dict[str, str]:
        own = {"PATH": PATH, "PYTHONNOUSERSITE": "1"}
        own |= {"CUDA_HOME": "/usr/local/cuda"} if self.lock.stack.cuda else {}
        own |= _JULIA_VARIABLES if self.has_julia else {}
        for path, names in CACHE_VARIABLES.items():
            if path.partition("/")[0] in self.cached:
                own |= dict.fromkeys(names, f"{CACHE}/{path}")
        return own | self.defaults

    @property
    def defaults(self) -> dict[str, str]:
        """The variables that a job's own value replaces."""
        offline = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE") if "huggingface" in self.cached else ()
        return {**dict.fromkeys(offline, "1"), **self.lock.stack.env, **self.recipe.env}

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
            editable=self.editable,
            cached=self.cached,
        )

    def _verification(self) -> Mapping[str, object]:
        stack = self.lock.stack
        has_verbs = any(package.name == "rdma-core" for package in self.lock.conda)
        return {
            "frameworks": list(stack.frameworks) or ["cuda"] * (stack.supplier == "conda"),
            "libraries": [*stack.libraries, *["libibverbs.so.1"] * has_verbs],
            "packages": self.lock.requested,
        }
