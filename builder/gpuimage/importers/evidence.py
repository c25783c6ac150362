"""The places where a file hides its Python, CUDA and cuDNN, and which of them counts."""

import re

from gpuimage.compat.versions import agree, series
from gpuimage.importers import text
from gpuimage.importers.draft import Claim, Draft, Entry, Rank

_LABELS = {"python": "Python", "cuda": "CUDA", "cudnn": "cuDNN"}
_CUDA = {
    "pytorch-cuda": Rank.INDEX,
    r"cudatoolkit|cuda(-version|-toolkit|-runtime|-cudart)?|nvidia-cuda-runtime(-cu\d+)?": Rank.PIN,
    r"cudatoolkit-dev|cuda-(nvcc|libraries)|__cuda": Rank.HINT,
}
_CUDNN = re.compile(r"(lib)?cudnn|nvidia-cudnn(-cu\d+)?")


def of_python(draft: Draft, entry: Entry) -> None:
    version = text.pinned(entry.versions)
    if entry.name == "python" and version and "." in version:
        draft.claim("python", series(version), Rank.PIN, f"python {version}")
        if version != series(version):
            draft.note(f"python {version}", f"read as {series(version)}, in its newest release")
    elif entry.source == "apt" and (version := text.python_in(entry.name)):
        draft.claim("python", version, Rank.PIN, entry.name)
    elif version := text.python_in(entry.build or (entry.url or "").replace("-cp", "-py")):
        draft.claim("python", version, Rank.HINT, f"the build of {entry.name}")


def of_framework(draft: Draft, entry: Entry) -> None:
    origin = f"the build of {entry.name}"
    for place in (entry.build, entry.name, *entry.extras, entry.url or ""):
        if cuda := text.cuda_in(place):
            draft.claim("cuda", cuda, Rank.BUILD, origin)
        if cudnn := text.cudnn_in(place):
            draft.claim("cudnn", cudnn, Rank.BUILD, origin)


def of_cuda(draft: Draft, entry: Entry) -> None:
    """From any package but a framework."""
    version = text.pinned(entry.versions)
    rank = next((rank for names, rank in _CUDA.items() if re.fullmatch(names, entry.name)), None)
    if version and rank is not None:
        draft.claim("cuda", series(version), rank, f"{entry.name} {version}")
        return
    if version and _CUDNN.fullmatch(entry.name):
        draft.claim("cudnn", series(version), Rank.PIN, f"{entry.name} {version}")
    elif entry.source == "apt" and (cudnn := text.cudnn_in(entry.name)):
        exact = series(entry.build) if entry.build.startswith(cudnn) else cudnn
        draft.claim("cudnn", exact, Rank.PIN, entry.name)
    name = re.sub(r"^cuda-[a-z-]+", "cuda-", entry.name) if entry.source == "apt" else entry.name
    label = re.search(r"cuda-\d[\d.]*", entry.channel)
    if cuda := text.cuda_in(f"{label[0] if label else ''} {entry.build} {name}"):
        draft.claim("cuda", cuda, Rank.HINT if rank is None else rank, entry.name)


def settle(draft: Draft, layer: str) -> str | None:
    """The last version of the highest rank. Others may only make it more exact."""
    claims = [claim for claim in reversed(draft.claims) if claim.layer == layer]
    claims.sort(key=lambda claim: claim.rank, reverse=True)
    if not claims:
        return None
    best = claims[0]
    for claim in claims:
        is_finer = agree(claim.version, best.version) and len(claim.version) > len(best.version)
        if is_finer and claim.rank >= min(Rank.BASE, best.rank):
            best = claim
    if not best.origin.startswith(f"{layer} "):
        draft.note(f"{_LABELS[layer]} {best.version}", f"taken from {best.origin}")
    overruled = [claim for claim in claims if not agree(claim.version, best.version)]
    for claim in overruled:
        _overrule(draft, claim, f"it contradicts {best.version}, of {best.origin}")
    if layer == "cuda" and overruled and overruled[0].rank < claims[0].rank:
        _forget_cudnn(draft, up_to=overruled[0].rank)
    return best.version


def _forget_cudnn(draft: Draft, up_to: Rank) -> None:
    """A cuDNN is built for one CUDA, and goes when that does."""
    for claim in [each for each in draft.claims if each.layer == "cudnn" and each.rank <= up_to]:
        draft.claims.remove(claim)
        _overrule(draft, claim, "it goes with a CUDA that was overruled")


def _overrule(draft: Draft, claim: Claim, why: str) -> None:
    draft.note(f"{_LABELS[claim.layer]} {claim.version} of {claim.origin}", f"overruled: {why}")
