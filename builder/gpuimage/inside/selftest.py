"""Prove that the GPUs compute: run a few operations on each, and compare with NumPy on the CPU.

This also runs outside a container: python selftest.py [--cpu] [--json] [--timeout SECONDS]

Each framework has a `probe_NAME.py` beside this file. A probe's operations take a device (a GPU's
index, or None for the CPU) and return their results and the device that they really ran on.
"""

import argparse
import ctypes
import ctypes.util
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from types import ModuleType
from typing import Any, Dict, Iterator, List, Optional, Tuple

Record = Dict[str, Any]
Case = Tuple[str, List[Any], List[Any]]  # an operation, its inputs and its expected results

HERE = os.path.dirname(os.path.abspath(__file__))
TOLERANCE = 1e-3


def cases(folder: str) -> Iterator[Case]:
    """The inputs are multiples of 1/8, which TF32 and any order of summing keep exact."""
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
    yield "save_and_load", [a, os.path.join(folder, "saved")], [a]


def check(probe: ModuleType, device: Optional[int], case: Case) -> Optional[str]:
    """What is wrong with one operation, if anything."""
    import numpy

    operation, inputs, expected = case
    try:
        results, ran_on = getattr(probe, operation)(device, *inputs)
    except Exception as error:
        return "{}: {}".format(type(error).__name__, str(error).strip()[:500])
    if ran_on != device:
        return "it ran on {}".format(label(ran_on))
    for result, right in zip(results, expected):
        if numpy.shape(result) != numpy.shape(right):
            return "its result has the shape {}".format(numpy.shape(result))
        gap = numpy.abs(result - right).max() / max(1.0, numpy.abs(right).max())
        if not gap <= TOLERANCE:
            return "its result is off by {:.1%} from the CPU's".format(gap)
    return None


def label(device: Optional[int]) -> str:
    return "cpu" if device is None else "gpu:{}".format(device)


def work(name: str, on_cpu: bool) -> Iterator[Record]:
    """Test one framework, and announce each check first, in case it never ends."""
    yield {"starting": ["devices", "cpu" if on_cpu else "gpu"]}
    probe = importlib.import_module("probe_" + name)
    yield {"versions": probe.versions()}
    cards = [] if on_cpu else probe.gpus()
    yield {"gpus": cards}
    yield {"problem": None if cards or on_cpu else name + " finds no GPU that it can use"}
    devices = [None] if on_cpu else list(range(len(cards)))  # type: List[Any]
    with tempfile.TemporaryDirectory() as folder:
        for device in devices:
            for case in cases(folder):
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


def supervise(name: str, on_cpu: bool, deadline: float, report: Record) -> None:
    """Run `work` in a process of its own, so that a hang or a crash is a result too."""
    with tempfile.NamedTemporaryFile("r") as notes, tempfile.TemporaryFile() as log:
        command = [sys.executable, "-B", __file__, "--worker", name, notes.name]
        command += ["--cpu"] * on_cpu
        try:
            limit = max(deadline - time.time(), 0.01)
            status = subprocess.call(command, stdout=log, stderr=log, timeout=limit)
            log.seek(0)
            last = log.read().decode("utf-8", "replace").strip().splitlines()[-1:]
            ending = "it ended with status {}: {}".format(status, "".join(last)[:500])
        except subprocess.TimeoutExpired:
            ending = "it did not finish within the time limit"
        checks = []  # type: List[Record]
        for record in map(json.loads, notes):
            if "starting" in record:
                operation, device = record["starting"]
                checks.append({"framework": name, "name": operation, "device": device})
            elif "problem" in record:
                checks[-1].update(ok=record["problem"] is None, detail=record["problem"])
            report["versions"].update(record.get("versions", {}))
            report["gpus"] = record.get("gpus") or report["gpus"]
    checks = checks or [{"framework": name, "name": "devices", "device": report["device"]}]
    if "ok" not in checks[-1]:
        checks[-1].update(ok=False, detail=ending)
    report["checks"] += checks


def frameworks() -> List[str]:
    probes = {name[6:-3] for name in os.listdir(HERE) if name.startswith("probe_")}
    found = sorted(filter(importlib.util.find_spec, probes - {"cuda", "flux"}))
    found += ["flux"] * os.path.isdir("/opt/julia/depot/packages/Flux")
    return found or (["cuda"] if ctypes.util.find_library("cublas") else [])


def driver() -> Optional[str]:
    """The driver's version where the kernel tells it, and the CUDA level that it serves."""
    level = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(level))
    except OSError:
        return None
    text = "CUDA {}.{}".format(level.value // 1000, level.value % 1000 // 10)
    try:
        with open("/sys/module/nvidia/version") as file:
            return "{} ({})".format(file.read().strip(), text)
    except OSError:
        return text


def describe(report: Record) -> str:
    facts = [("driver", report["driver"]), *sorted(report["versions"].items())]
    facts += [(label(index), card) for index, card in enumerate(report["gpus"])]
    lines = ["{:<12}{}".format(name, value) for name, value in facts if value] + [""]
    for each in report["checks"]:
        words = ["ok" if each["ok"] else "FAILED", each["framework"], each["device"]]
        line = "{:<8}{:<12}{:<8}".format(*words) + each["name"].replace("_", " ")
        lines.append(line + (": " + each["detail"] if each["detail"] else ""))
    if not report["checks"]:
        return "FAILED: there is no framework and no CUDA here to test"
    if not report["ok"]:
        return "\n".join([*lines, "", "FAILED"])
    passed = "passed on the CPU; no GPU was tested" if report["device"] == "cpu" else "passed"
    return "\n".join([*lines, "", passed])


def main() -> int:
    parser = argparse.ArgumentParser(description="Prove that the GPUs compute.")
    parser.add_argument("--cpu", action="store_true", help="run the checks on the CPU instead")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    if options.worker:
        with open(options.worker[1], "a") as notes:
            for record in work(options.worker[0], options.cpu):
                print(json.dumps(record), file=notes, flush=True)
        os._exit(0)
    report = {
        "device": "cpu" if options.cpu else "gpu",
        "driver": None if options.cpu else driver(),
        "gpus": [],
        "versions": {"python": sys.version.split()[0]},
        "checks": [],
    }  # type: Record
    deadline = time.time() + options.timeout
    for name in frameworks():
        supervise(name, options.cpu, deadline, report)
    report["ok"] = bool(report["checks"]) and all(each["ok"] for each in report["checks"])
    print(json.dumps(report) if options.json else describe(report))
    if options.json and options.cpu:
        print("no GPU was tested", file=sys.stderr)
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
