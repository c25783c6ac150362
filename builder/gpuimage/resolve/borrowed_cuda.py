"""Suit an image to the wheels that load its CUDA without requiring it, as ONNX Runtime does."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gpuimage.compat import facts
from gpuimage.compat.wheels import fits_cuda, fits_cudnn, has_own_cuda, rows_for
from gpuimage.host import console
from gpuimage.host.errors import Conflict
from gpuimage.layers import nvidia
from gpuimage.resolve import caps
from gpuimage.resolve.attempts import Solved
from gpuimage.resolve.packages import Solution
from gpuimage.resolve.request import Request
from gpuimage.resolve.search import StackSearch
from gpuimage.spec.lock import Lock, Stack

_MAX_OTHER_CUDAS = 2


def matched(
    search: StackSearch, request: Request, solved: Solved, previous: Lock | None
) -> tuple[Request, Solved]:
    """Give each such wheel its CUDA, if the pins allow. Otherwise the verdict names the limit."""
    before = previous if previous and previous.stack.cuda else None
    accepted = _unserved(before.stack, before) if before else {}
    for name in sorted(_unserved(*solved).keys() - accepted.keys()):
        if search.target.gpus or solved[0].cuda or before or name.endswith("-gpu"):
            request, solved = _serving(name, search, request, solved)
            if not solved[0].cuda:  # with one, the verdict names the limit
                console.warn(
                    f"{name} has no CUDA to load", "no release has one that suits these GPUs"
                )
        else:
            console.warn(f"{name} has no CUDA to load", "for the GPU, give --gpu or --cuda")
    return request, solved


def _serving(
    name: str, search: StackSearch, request: Request, solved: Solved
) -> tuple[Request, Solved]:
    stack, unserved = solved[0], _unserved(*solved)
    for trial in _remedies(request, stack, unserved[name]) if name in unserved else ():
        with search.trial():
            if (trial.cuda, trial.cudnn) == (request.cuda, request.cudnn):
                found = stack, search.solver(trial, stack).solve()
            else:
                found = search.resolve(trial)
            if not _unserved(*found).keys() < unserved.keys():
                raise Conflict(f"{found[0]} serves {name} no better")
            search.remarks.append(f"{name} is matched to CUDA {found[0].cuda}")
            return trial, found
    return request, solved


def _unserved(stack: Stack, packages: Solution | Lock) -> dict[str, facts.Row]:
    """Return each wheel for which the image lacks the CUDA or the cuDNN, with what it loads."""
    stack = nvidia.as_installed(stack, {p.name: p.version for p in packages.conda + packages.pip})
    wheels = {each.name: each.version for each in packages.pip if not each.url}
    return {
        row["package"]: row
        for row in rows_for(wheels)
        if not _suits(row, stack)
        if stack.frameworks or not has_own_cuda(row, wheels)
    }


def _remedies(request: Request, stack: Stack, own: facts.Row) -> Iterator[Request]:
    """Yield the requests that may serve a wheel: with another release of it, or another CUDA."""
    name = own["package"]
    rows = [row for row in reversed(facts.table("wheels")) if row["package"] == name]
    others = [] if name in caps.named_releases(request) else [r for r in rows if r != own]
    for row in [each for each in others if _suits(each, stack)][:1]:
        yield _with_release(request, row)
    for row in [own, *others][:_MAX_OTHER_CUDAS]:
        cuda = request.cuda or row["cuda"]
        has_cudnn = request.frameworks.keys() - {"cupy"}  # the other frameworks bring their own
        cudnn = request.cudnn or (None if has_cudnn else row["cudnn"] or None)
        is_new = not fits_cuda(row, stack.cuda) or cudnn != request.cudnn
        if is_new and fits_cuda(row, cuda):
            yield _with_release(replace(request, cuda=cuda, cudnn=cudnn), row)


def _suits(row: facts.Row, stack: Stack) -> bool:
    return fits_cuda(row, stack.cuda) and fits_cudnn(row, stack.cudnn)


def _with_release(request: Request, row: facts.Row) -> Request:
    last = row["until"] + ".99" * (row["until"].count(".") < 2)
    releases = Requirement(f"{row['package']}>={row['since']},<={last}")
    return replace(request, pip=(*request.pip, releases), added=())
