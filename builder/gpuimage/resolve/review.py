"""Check a new lock's real packages against the GPUs, and word what the resolver has to say."""

import re
import textwrap
from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

from packaging.requirements import Requirement

from gpuimage import layers
from gpuimage.compat.needs import normalised
from gpuimage.compat.verdict import Gpu, driver_conflict, is_arm, judge
from gpuimage.host.errors import Conflict, Error
from gpuimage.layers.jax import EARLIER_JAXLIB
from gpuimage.layers.torch import COMPANIONS
from gpuimage.resolve.packages import WantsCondaBuild
from gpuimage.resolve.second_cuda import SecondCuda
from gpuimage.resolve.target import Target
from gpuimage.spec.lock import Lock, Stack
from gpuimage.spec.recipe import CPU_FRAMEWORKS


def require_possible(gpus: Sequence[Gpu]) -> None:
    """Raise for an Arm node or a driver that cannot drive its GPU, where no package helps."""
    for gpu in gpus:
        if is_arm(gpu):
            raise Error(
                f"{gpu.name} nodes have Arm CPUs (aarch64), and gpuimage builds for x86_64 only",
                "install your packages on such a node, and judge them with: gpuimage check PATH",
            )
        if conflict := driver_conflict(gpu):
            raise Error(
                f"nothing runs on {gpu}: {conflict}",
                "correct --driver or the site file; nvidia-smi on that node shows its driver",
            )


def require_useful(name: str, lock: Lock, gpus: Sequence[Gpu]) -> None:
    """Raise if the lock, or a package that the recipe names, works on none of the GPUs."""
    verdicts = [judge(lock.needs, gpu) for gpu in gpus]
    hint = "choose another version of that package, or another GPU"
    if verdicts and all(verdict.fails for verdict in verdicts):
        raise Error(verdicts[0].sentence(name), hint)
    working = [verdict for verdict in verdicts if not verdict.fails]
    for package in lock.requested:
        limits = [each for v in working for each in v.limits if normalised(each.feature) == package]
        # A library is one part of a job, whether or not the recipe names it.
        if working and len(limits) == len(working) and package not in ("nccl", "cudnn"):
            raise Error(f"{package} cannot run on {working[0].gpu}: {limits[0].reason}", hint)


def cpu_builds(names: Sequence[str], lock: Lock) -> Iterator[str]:
    """Yield a warning for each `cpu_only` framework. Raise if the lock has its CUDA build."""
    for name in names:
        layer = layers.LAYERS[name]
        found = [each for each in lock.conda + lock.pip if layer.claims(each.name)]
        if not found:
            raise Error(f"{name} is under `cpu_only`, but is not installed", "list it under `pip`")
        if builds := [
            p.name for p in found if p.name not in (layer.cpu_package_of(p.version), "jaxlib")
        ]:
            raise Error(
                f"{name} is under `cpu_only`, but another package requires {builds[0]}",
                "drop that package, or build one image for each framework",
            )
        yield f"warning: {name} is a CPU build, and will not use the GPU: it is under `cpu_only`"


def cpu_companions(lock: Lock) -> Iterator[str]:
    """Yield a warning for a torchvision or torchaudio that lacks its own GPU kernels."""
    for each in lock.conda if "torch" in lock.stack.frameworks else ():
        if each.name in COMPANIONS and each.build.startswith("cpu"):
            yield f"warning: {each.name} is conda-forge's CPU build, without its own GPU kernels"


def explain_choice(
    chosen: Stack, stacks: Sequence[Stack], target: Target, conflicts: Sequence[Conflict]
) -> Iterator[str]:
    """Yield remarks on the chosen stack, and on why it is not the first of `stacks`."""
    newest = stacks[0]
    yield f"chose {chosen.describe()}"
    if conflicts and chosen.frameworks != newest.frameworks:
        # If a build of the newest release suits the GPUs, they are not what ruled it out.
        builds = (stack for stack in stacks if stack.frameworks == newest.frameworks)
        newest = next((stack for stack in builds if not target.objection(stack)), newest)
    verdict = target.objection(newest)
    is_other = (chosen.frameworks, chosen.needs) != (newest.frameworks, newest.needs)
    remaining = {limit.feature for _, limit in target.limits(chosen)}
    avoided = [pair for pair in target.limits(newest) if pair[1].feature not in remaining]
    if verdict and is_other:
        differs_in_cudnn = str(newest) == str(chosen) and newest.cudnn != chosen.cudnn
        subject = "the newest cuDNN" if differs_in_cudnn else str(newest)
        yield f"nothing newer, because {verdict.sentence(subject)}"
        # Another fault may rule out the releases in between.
        newer = takewhile(lambda stack: stack.frameworks != chosen.frameworks, stacks)
        for stack in list(newer)[-1:]:
            if (last := target.objection(stack)) and set(last.reasons).isdisjoint(verdict.reasons):
                yield f"and {last.sentence(str(stack))}"
    elif avoided and is_other:
        gpu, limit = avoided[0]
        yield f"not {newest}, because {limit.feature} would fail on {gpu.name}: {limit.reason}"
    elif chosen.frameworks != newest.frameworks and conflicts:
        yield f"not {newest}, because {textwrap.shorten(conflicts[0].message, 400)}"
        if isinstance(conflicts[0], WantsCondaBuild):
            yield "for a later release, move it from `conda` to `pip`"
    if jaxlib := EARLIER_JAXLIB.get(chosen.frameworks.get("jax", "")):
        yield f"with jaxlib {jaxlib}, which that release of jax requires for CUDA"
    for name, version in chosen.frameworks.items():
        if layers.LAYERS[name].is_newer_than_tables(version):
            yield (
                f"warning: {name} {version} is newer than gpuimage's tables, so it was judged "
                "from its package metadata; the build reads its real GPU targets"
            )


def conflict_hint(conflict: Conflict, stack: Stack) -> str:
    """Say which package to blame, and which of the bounds in a conflict are gpuimage's own."""
    if isinstance(conflict, SecondCuda):
        return f"drop {conflict.culprit()}, or take its build for this CUDA"
    if conflict.hint:
        return conflict.hint
    words = set(re.findall(r"[\w-]+", conflict.message))
    shares_cuda = any(word.startswith("nvidia-") for word in words) and len(stack.frameworks) > 1
    if shares_cuda and (advice := cpu_only_advice(stack.frameworks)):
        return "the frameworks pin different wheels of NVIDIA's: build one image for each" + advice
    if own := [bound for bound in stack.bounds if Requirement(bound).name in words]:
        return f"gpuimage requires {' and '.join(own)} for {stack}: loosen or drop your pin"
    if "__cuda" in words:
        return 'a package requires a GPU driver: name the CUDA that it is for, as in cuda = "12"'
    return "loosen or drop one of the pins"


def cpu_only_advice(frameworks: Container[str]) -> str:
    """Return a sentence to append to a hint, if one of these frameworks has a CPU build."""
    spare = [name for name in CPU_FRAMEWORKS if name in frameworks]
    advice = ". If {} can do without the GPU, list it under `pip` and `cpu_only`"
    return advice.format(spare[-1]) if spare else ""
