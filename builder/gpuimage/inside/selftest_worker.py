"""Test one framework for selftest.py, and append each step to a file as a line of JSON.

usage: selftest_worker.py FRAMEWORK RECORDS cpu|gpu

Each framework has a `probe_NAME.py` beside this file. A probe's operations take a device (a GPU's
index, or None for the CPU) and return their results and the device that they really ran on.
"""

import ctypes
import importlib
import importlib.util
import json
import os
import signal
import sys
import tempfile
from typing import Any, Dict, Iterator, List, Optional, Tuple

Record = Dict[str, Any]
Case = Tuple[str, List[Any], List[Any]]  # an operation, its inputs and its expected results

HERE = os.path.dirname(os.path.realpath(__file__))
TOLERANCE = 1e-3
PR_SET_PDEATHSIG = 1


def cases(directory: str) -> Iterator[Case]:
    """Yield the cases. Inputs are multiples of 1/8, exact in TF32 and in any order of summing."""
    import numpy

    random = numpy.random.RandomState(0)

    def array(*shape: int) -> Any:
        return (random.randint(-8, 9, shape) / 8).astype("float32")

    a, b = array(5000), array(5000)
    yield "dot_product", [a, b], [a.astype("float64").dot(b)]
    a, b = array(256, 128), array(128, 64)
    yield "matrix_product", [a, b], [a.astype("float64").dot(b)]

    # Images are NHWC and the kernel HWIO. The gradient is that of half the sum of squares.
    x, kernel = array(4, 18, 18, 8), array(3, 3, 8, 16)
    windows = numpy.array([[x[:, i : i + 16, j : j + 16] for j in range(3)] for i in range(3)])
    y = numpy.einsum("ijnhwc,ijco->nhwo", windows.astype("float64"), kernel)
    yield "convolution", [x, kernel], [y, numpy.einsum("ijnhwc,nhwo->ijco", windows, y)]
    normal = (y - y.mean((0, 1, 2))) / numpy.sqrt(y.var((0, 1, 2)) + 1e-5)
    yield "convolution_with_batch_norm", [x, kernel], [normal]
    yield "save_and_load", [a, os.path.join(directory, "saved")], [a]


def check(probe: Any, device: Optional[int], case: Case) -> Optional[str]:
    """Run one operation, and return what is wrong with it, or None."""
    import numpy

    operation, inputs, expected = case
    try:
        results, ran_on = getattr(probe, operation)(device, *inputs)
    except Exception as error:
        return summary(error)
    if ran_on != device:
        return "it ran on {}".format(label(ran_on))
    if len(results) != len(expected):
        return "it returned {} results instead of {}".format(len(results), len(expected))
    for result, right in zip(results, expected):
        if numpy.shape(result) != numpy.shape(right):
            return "its result has the shape {}".format(numpy.shape(result))
        gap = numpy.abs(result - right).max() / max(1.0, numpy.abs(right).max())
        if not gap <= TOLERANCE:
            return "its result is off by {:.1%} from the CPU's".format(gap)
    return None


def label(device: Optional[int]) -> str:
    return "cpu" if device is None else "gpu:{}".format(device)


def summary(error: Exception) -> str:
    return "{}: {}".format(type(error).__name__, str(error).strip()[:500])


def load_probe(name: str) -> Any:
    path = os.path.join(HERE, "probe_{}.py".format(name))
    spec: Any = importlib.util.spec_from_file_location("probe_" + name, path)
    probe = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    return probe


def find_gpus(name: str, probe: Any) -> Tuple[List[str], Optional[str]]:
    """Return the GPUs that a framework can use, and the problem if there are none."""
    try:
        cards, problem = probe.gpus(), name + " finds no GPU that it can use"
    except Exception as error:
        cards, problem = [], summary(error)
    if not cards and hasattr(probe, "is_cpu_only") and probe.is_cpu_only():
        problem = "{} is a CPU-only build; install one that was built with CUDA".format(name)
    return cards, None if cards else problem


def run_checks(name: str, on_cpu: bool) -> Iterator[Record]:
    """Yield the records of one framework. Announce each check first, in case it never ends."""
    yield {"starting": ["devices", "cpu" if on_cpu else "gpu"]}
    if not importlib.util.find_spec("numpy"):
        yield {"problem": "the self-test compares with NumPy; install numpy beside " + name}
        return
    try:
        probe = load_probe(name)
        versions = probe.versions()
    except Exception as error:  # its message may have many lines, of which the first tell the cause
        yield {"problem": summary(error)}
        return
    yield {"versions": versions}
    cards, problem = ([], None) if on_cpu else find_gpus(name, probe)
    yield {"gpus": cards}
    yield {"problem": problem}
    devices: List[Any] = [None] if on_cpu else list(range(len(cards)))
    with tempfile.TemporaryDirectory() as directory:
        for device in devices:
            for case in cases(directory):
                if hasattr(probe, case[0]) and (device is not None or probe.HAS_CPU):
                    yield {"starting": [case[0], label(device)]}
                    yield {"problem": check(probe, device, case)}
    if on_cpu and not probe.HAS_CPU:
        yield {"starting": ["toolkit", "cpu"]}
        probe.verify()
        yield {"problem": None}
    size = int(os.environ.get("WORLD_SIZE", "1"))
    if size > 1 and devices and hasattr(probe, "all_reduce"):
        device = devices[int(os.environ.get("LOCAL_RANK", "0")) % len(devices)]
        yield {"starting": ["all_reduce", label(device)]}
        mine = int(os.environ["RANK"]) + 1.0
        yield {"problem": check(probe, device, ("all_reduce", [mine], [size * (size + 1) / 2]))}


def main(name: str, path: str, device: str) -> None:
    # A worker that outlived a killed self-test would keep the GPU.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # The files here would hide installed modules of the same names, such as `bytecode`.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != HERE]
    with open(path, "a") as records:
        for record in run_checks(name, device == "cpu"):
            print(json.dumps(record), file=records, flush=True)
        print(json.dumps({"finished": True}), file=records)
    os._exit(0)  # frameworks are slow to shut down


if __name__ == "__main__":
    main(*sys.argv[1:])
