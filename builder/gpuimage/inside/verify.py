"""Prove, with no GPU, that the image holds what its recipe promised.

usage: verify.py PLAN [--json] [--packages-only]
"""

import ctypes
import glob
import importlib
import json
import os
import re
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List

SITE = "{}/lib/python{}.{}/site-packages".format(sys.prefix, *sys.version_info)
NOT_MODULES = {"benchmarks", "doc", "docs", "example", "examples", "scripts", "test", "tests"}
LOOKED_FOR = "modules looked for:"
DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+)\.so")  # `--nv` brings these at launch


class Onlooker:
    """Notes the top-level modules that are looked for, whether they are found or not."""

    def __init__(self) -> None:
        self.names = set(sys.modules)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names.add(name.partition(".")[0])


def check_framework(name: str) -> None:
    onlooker = Onlooker()
    sys.meta_path.insert(0, onlooker)
    importlib.import_module("probe_" + name).verify()
    print("\n" + LOOKED_FOR, *onlooker.names)


def check_libraries(*names: str) -> None:
    for name in names:
        ctypes.CDLL(name)
    for link in glob.glob("/usr/local/cuda/*") + glob.glob("/usr/local/cuda/nvvm/*"):
        os.stat(link)
    # From version 8, cuDNN is a front for further libraries that it opens on first use.
    with open("/proc/self/maps") as maps:
        fronts = {line.split()[-1] for line in maps if "/libcudnn.so" in line}
    for front in fronts:
        major = front.split(".so.")[1][0]
        engines = glob.glob("{}/libcudnn_*.so.{}".format(os.path.dirname(front), major))
        if major != "7" and not engines:
            raise OSError("libcudnn_ops.so.{}: cannot open shared object file".format(major))
        for engine in sorted(engines):
            try:
                ctypes.CDLL(engine)
            except OSError as error:
                if not DRIVER.search(str(error)):
                    raise
                require_linked(engine)
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    if not glob.glob("/.singularity.d/libs/libcuda*") and not os.path.exists("/dev/nvidiactl"):
        raise OSError("it holds a libcuda.so.1 of its own, which would hide the node's driver")


def check_package(name: str) -> None:
    files = files_of(name)
    for module in modules_in(files, name):
        importlib.import_module(module)
    for path in files:
        if os.path.dirname(path) == sys.prefix + "/bin":
            require_linked(path)


def require_linked(path: str) -> None:
    linked = subprocess.run(["ldd", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    for line in linked.stdout.decode().splitlines():
        if "not found" in line and not DRIVER.search(line):
            raise OSError("{} needs {}".format(path, line.strip()))


def files_of(name: str) -> List[str]:
    for record in glob.glob(SITE + "/*.dist-info/RECORD"):
        if plain(os.path.basename(os.path.dirname(record)).split("-")[0]) == plain(name):
            with open(record, encoding="utf-8") as lines:
                return [os.path.normpath(os.path.join(SITE, each.split(",")[0])) for each in lines]
    for record in glob.glob("{}/conda-meta/{}-*.json".format(sys.prefix, name)):
        if os.path.basename(record).rsplit("-", 2)[0] == name:
            with open(record, encoding="utf-8") as file:
                return [os.path.join(sys.prefix, path) for path in json.load(file)["files"]]
    return []  # a marker left it out


def modules_in(files: List[str], name: str) -> List[str]:
    """A package's outermost modules: the one that has its name, if there is one."""
    found = set()
    for path in files:
        module = re.fullmatch(r"([\w/]+?)(/__init__)?(\.py|(\.[\w-]+)?\.so)", path[len(SITE) + 1 :])
        is_library = path.endswith(".so") and os.path.basename(path).startswith("lib")
        if module and path.startswith(SITE + "/") and not is_library:
            found.add(module.group(1).replace("/", "."))
    public = [m for m in found if m[0] != "_" and m.split(".")[0] not in NOT_MODULES]
    depth = min((module.count(".") for module in public), default=0)
    outermost = sorted(module for module in public if module.count(".") == depth)
    return [module for module in outermost if plain(module) == plain(name)] or outermost[:5]


def plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def examine(plan: Dict[str, List[str]], packages_only: bool) -> Dict[str, List[str]]:
    """Each check has a process of its own: one that crashes, or loads a library, hides nothing."""
    checks = [(name, ["framework", name]) for name in plan["frameworks"]]
    checks = [] if packages_only else [*checks, ("CUDA", ["libraries", *plan["libraries"]])]
    checks += [(name, ["package", name]) for name in plan["packages"]]
    problems, modules = [], ["nvidia"]

    def run(words: List[str]) -> "subprocess.CompletedProcess[bytes]":
        command = [sys.executable, "-B", __file__, "--one", *words]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd="/")

    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", "2"))) as pool:
        for (subject, _), result in zip(checks, pool.map(run, [words for _, words in checks])):
            lines = result.stdout.decode("utf-8", "replace").strip().splitlines()
            if result.returncode < 0:
                problems.append("{}: crashed with signal {}".format(subject, -result.returncode))
            elif result.returncode:
                problems.append("{}: {}".format(subject, "\n".join(lines[-8:])))
            for line in lines:
                modules += line[len(LOOKED_FOR) :].split() if line.startswith(LOOKED_FOR) else []
    return {"problems": problems, "modules": sorted(set(modules))}


def run_one(kind: str, *words: str) -> int:
    try:
        globals()["check_" + kind](*words)
    except Exception as error:
        message = "".join(traceback.format_exception_only(type(error), error)).strip()
        if kind == "package" and DRIVER.search(message):
            return 0
        print(message)
        return 1
    return 0


def main(first: str, *rest: str) -> int:
    if first == "--one":
        status = run_one(*rest)
        sys.stdout.flush()
        os._exit(status)  # frameworks take most of a second to shut down
    with open(first) as file:
        report = examine(json.load(file), "--packages-only" in rest)
    print(json.dumps(report) if "--json" in rest else "\n".join(report["problems"]) or "verified")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
