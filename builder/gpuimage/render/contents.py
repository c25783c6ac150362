"""What every builder puts in an image besides packages: its variables, and its own description."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuimage.compat.installed import jaxlib_floor
from gpuimage.compat.versions import at_least
from gpuimage.host import secrets
from gpuimage.host.paths import CACHE, JULIA, PREFIX, SOURCES
from gpuimage.image.manifest import Manifest
from gpuimage.render import toolchain, vendors
from gpuimage.spec import local
from gpuimage.spec.lock import Lock
from gpuimage.spec.recipe import Recipe

if TYPE_CHECKING:  # importing the ELF reader is slow, and `render` does not use it
    from gpuimage.compat.survey import Survey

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
"""Directories of the image's cache, and the variables by which libraries find them."""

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
    directory: Path = field(default_factory=Path.cwd)
    """The directory that the recipe's paths are relative to."""
    cached: tuple[str, ...] = ()
    """The names at the top of the image's cache, once they are known."""
    compiled: tuple[str, ...] = ()
    compiled_from: Mapping[str, str] = field(default_factory=dict)
    """As in the manifest, once they are known."""

    @property
    def has_julia(self) -> bool:
        return any(package.name == "julia" for package in self.lock.conda)

    @property
    def editable(self) -> dict[str, str]:
        own = (package for package in self.lock.pip if package.source == "editable")
        return {f"{SOURCES}/{package.name}": package.url or "." for package in own}

    @property
    def unlocked(self) -> list[object]:
        """Return what the image takes from the project besides what the lock covers."""
        listed = [local.top_packages(self.directory / path) for path in self.editable.values()]
        return [local.warm_up_digest(self.recipe, self.directory), listed]

    @property
    def variables(self) -> dict[str, str]:
        own = {"PATH": PATH, "PYTHONNOUSERSITE": "1"}
        own |= {"CUDA_HOME": "/usr/local/cuda"} if self.lock.stack.cuda else {}
        own |= toolchain.variables(self.lock, PATH) if self.lock.compiled_at_run_time else {}
        own |= _JULIA_VARIABLES if self.has_julia else {}
        for path, names in CACHE_VARIABLES.items():
            if path.partition("/")[0] in self.cached:
                own |= dict.fromkeys(names, f"{CACHE}/{path}")
        return own | self.defaults

    @property
    def defaults(self) -> dict[str, str]:
        """Return the variables that a job may override."""
        offline = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE") if "huggingface" in self.cached else ()
        own = dict.fromkeys(offline, "1")
        own |= {"JAX_PLATFORMS": "cpu"} if "jax" in self.recipe.cpu_only else {}
        own |= self._keras_backend
        own |= vendors.variables({package.name for package in self.lock.conda})
        return {**own, **self.lock.stack.env, **self._public.env}

    @property
    def _keras_backend(self) -> dict[str, str]:
        """Point Keras 3 at the image's GPU framework, since it takes TensorFlow unless told."""
        packages, frameworks = self.lock.needs.packages, self.lock.stack.frameworks
        backend = next(
            (name for name in ("tensorflow", "jax", "torch") if name in frameworks), None
        )
        # TensorFlow's CPU build requires Keras, whether or not the job uses it.
        is_used = "keras" in self.lock.requested or "tensorflow-cpu" not in packages
        if backend in ("jax", "torch") and at_least(packages.get("keras", "0"), "3") and is_used:
            return {"KERAS_BACKEND": backend}
        return {}

    @property
    def targets(self) -> tuple[str, ...]:
        """Return the compute capabilities to compile for: the target's, or the framework's."""
        expected = next((code.sm for code in self.lock.stack.code), ())
        return (self.lock.architectures or expected) if self.lock.stack.cuda else ()

    def build_variables(self, name: str) -> dict[str, str]:
        """Return the variables that tell a source package, with no GPU, what to compile for."""
        build, variables = self.lock.source_build(name), {}
        if self.targets or (self.lock.stack.cuda and build and build.gpu_code):
            variables["FORCE_CUDA"] = "1"
        if self.targets:
            variables["TORCH_CUDA_ARCH_LIST"] = ";".join(self.targets)
            variables["CUDAARCHS"] = ";".join(target.replace(".", "") for target in self.targets)
        variables |= toolchain.package_variables(self.lock, name, self.targets)
        if build:
            variables |= toolchain.variables(self.lock, self.variables["PATH"])
            variables |= toolchain.python_variables(self.lock.python)
        return {k: v for k, v in variables.items() if k == "PATH" or k not in self.recipe.env}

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
        """Return the image's metadata files, except for its manifest."""
        return {
            "gpuimage.toml": self._public.to_toml(),
            "gpuimage.lock": self.lock.to_toml(),
            "verify.json": json.dumps(self._verification(), indent=1),
        }

    def manifest(self, survey: "Survey", builder: str) -> Manifest:
        stack = self.lock.stack
        return Manifest(
            name=self.recipe.name,
            frameworks=stack.frameworks,
            python=self.lock.python,
            cuda=stack.cuda,
            cudnn=stack.cudnn,
            code=survey.code,
            packages=tuple(self.lock.listing()),
            env=self.defaults,
            recipe=self.recipe.digest,
            lock=self.lock.digest,
            builder=builder,
            editable=self.editable,
            cached=self.cached,
            compiled=self.compiled,
            compiled_from=self.compiled_from,
            tools={**survey.tools, **jaxlib_floor(self.lock.needs.packages)},
            cpu_only=self.recipe.cpu_only,
            forward=survey.forward if self.lock.needs.forward else None,
        )

    @property
    def _public(self) -> Recipe:
        """Return the recipe without its secrets, since images are pushed and shared."""
        recipe = self.recipe
        return replace(
            recipe,
            env={k: v for k, v in recipe.env.items() if not secrets.is_secret(k, v)},
            files=tuple(replace(file, url=secrets.redact(file.url)) for file in recipe.files),
        )

    def _verification(self) -> Mapping[str, object]:
        stack = self.lock.stack
        has_verbs = any(package.name == "rdma-core" for package in self.lock.conda)
        return {
            "frameworks": list(stack.frameworks) or ["cuda"] * (stack.supplier == "conda"),
            "libraries": [*stack.libraries, *["libibverbs.so.1"] * has_verbs],
            "packages": self.lock.requested,
            **({"nvcc": True} if self.lock.compiled_at_run_time else {}),
        }
