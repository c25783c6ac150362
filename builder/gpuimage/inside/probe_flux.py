"""Flux's side of the verification and of the self-test. The work is done by `probe_flux.jl`."""

import os
import subprocess
import tempfile
from typing import Any, Dict, List, Optional, Tuple

import numpy

HAS_CPU = True


def julia(*words: str) -> List[str]:
    script = os.path.splitext(__file__)[0] + ".jl"
    return subprocess.check_output(["julia", script, *words]).decode().splitlines()


def verify() -> None:
    julia("verify")


def versions() -> Dict[str, Any]:
    return dict(line.split(None, 1) for line in julia("versions"))


def gpus() -> List[str]:
    return julia("gpus")


def convolution_with_batch_norm(
    device: Optional[int], x: Any, kernel: Any
) -> Tuple[List[Any], Optional[int]]:
    with tempfile.TemporaryDirectory() as folder:
        x.tofile(folder + "/x")
        kernel.tofile(folder + "/kernel")
        (ran_on,) = julia("convolve", folder, "cpu" if device is None else str(device))
        y = numpy.fromfile(folder + "/y", "float32").reshape(4, 16, 16, 16)
    return [y], None if ran_on == "cpu" else int(ran_on)
