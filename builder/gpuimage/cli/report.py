"""How images, locks and verdicts are shown."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from gpuimage import console
from gpuimage.compat import models
from gpuimage.compat.verdict import Needs, Verdict, oldest_driver
from gpuimage.compat.versions import numbers
from gpuimage.image.manifest import Manifest
from gpuimage.spec.lock import Lock


def layers(
    name: str, frameworks: Mapping[str, str | None], *versions: str | None
) -> dict[str, object]:
    """The JSON keys that `init`, `lock` and `inspect` share."""
    rest = dict(zip(("python", "cuda", "cudnn"), versions, strict=True))
    return {"name": name, "frameworks": dict(frameworks), **rest}


def of_lock(name: str, lock: Lock) -> dict[str, object]:
    stack = lock.stack
    return layers(name, stack.frameworks, lock.python, stack.cuda, stack.cudnn)


def of_manifest(name: str, manifest: Manifest) -> dict[str, object]:
    return layers(name, manifest.frameworks, manifest.python, manifest.cuda, manifest.cudnn)


def frameworks(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items()) or "-"


def gpus_served(needs: Needs) -> str:
    """`3.5-7.5 (Kepler to Turing)`."""
    served = set(models.served_by(needs))
    every = sorted({model.capability for model in models.known()}, key=numbers)
    runs = [list(run) for fits, run in groupby(every, served.__contains__) if fits]
    if not runs:
        return "-"
    spans = ", ".join("-".join(dict.fromkeys((run[0], run[-1]))) for run in runs)
    ends = dict.fromkeys(map(models.architecture, (runs[0][0], runs[-1][-1])))
    return f"{spans} ({' to '.join(ends)})"


def driver_needed(needs: Needs) -> str:
    return f">={oldest_driver(needs.cuda)}" if needs.cuda else "-"


def verdict_table(verdicts: Sequence[Verdict]) -> str:
    rows = [("GPU", "CAPABILITY", "DRIVER", "VERDICT", "WHY")]
    for each in verdicts:
        first, *rest = each.reasons if each.outcome != "runs" else ("; ".join(each.reasons),)
        outcome = each.outcome.upper() if each.fails else each.outcome
        rows.append(
            (each.gpu.name, each.gpu.capability or "?", each.gpu.driver or "?", outcome, first)
        )
        rows += [("", "", "", "", reason) for reason in rest[:2]]
    return console.table(rows)
