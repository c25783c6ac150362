"""Small real ELF files with chosen GPU targets, and environments made of them."""

import json
import re
import shutil
import struct
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from gpuimage.compat.elf import Elf
from gpuimage.compat.fatbin import units
from support.cli import need


def fatbin(*targets, isa="8.3", cuda=0):
    """Encode units such as `"sm70 sm90a ptx90"`. A payload says only its CUDA, such as 124."""
    payload = struct.pack("<4s16xI", b"\x7fELF", cuda)
    major, minor = map(int, isa.split("."))
    section = b""
    for unit in targets:
        body = b""
        for kind, number, suffix in re.findall(r"(sm|ptx)(\d+)([af]?)", unit):
            flags = {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
            fields = (1 if kind == "ptx" else 2, 257, 64, 24, minor, major, int(number), flags)
            body += struct.pack("<HHIQ8xHHI8xQ", *fields).ljust(64, b"\0") + payload
        section += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body
    return section


@cache
def library(*targets, isa="8.3", needs=(), run_path=None, data=b"", section=None, program=False):
    """Return a shared library or a program that gcc built. `data` becomes a constant in it."""
    need(shutil.which("gcc"), "building ELF files needs gcc")
    source = f"const char data[] = {{{','.join(map(str, data + bytes(1)))}}};"
    if code := section or fatbin(*targets, isa=isa):
        source += '__attribute__((section(".nv_fatbin"), aligned(8))) const char code[] = '
        source += f"{{{','.join(map(str, code))}}};"
    with tempfile.TemporaryDirectory() as directory:
        flags = ["-Wl,--no-as-needed", f"-L{directory}", *(f"-l:{name}" for name in needs)]
        for name in needs:
            Path(directory, name).write_bytes(library())
        flags += [f"-Wl,-rpath,{run_path}"] if run_path else []
        flags += [] if program else ["-shared"]
        command = ["gcc", "-w", "-o", f"{directory}/out", "-x", "c", "-", *flags]
        subprocess.run(command, input=source + "int main() {}", text=True, check=True)
        return Path(directory, "out").read_bytes()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def program(path):
    """Write a file that a search of PATH finds."""
    (write(path.parent, {path.name: "#!/bin/sh\n"}) / path.name).chmod(0o755)


def wheel_files(name, version, files, requires=(), tag="manylinux_2_28_x86_64"):
    """Return a package's files with the records that pip keeps of them."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    return files | {
        f"{info}/METADATA": "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Tag: cp311-cp311-{tag}\n",
        f"{info}/RECORD": "".join(f"{each},,\n" for each in files),
    }


class Environment:
    """A virtualenv or a conda prefix whose interpreter cannot run."""

    def __init__(self, prefix, config="include-system-site-packages = false\n"):
        self.prefix, self.site = prefix, prefix / "lib/python3.11/site-packages"
        self.site.mkdir(parents=True)
        write(prefix, {"bin/python3.11": library()} | ({"pyvenv.cfg": config} if config else {}))
        (prefix / "bin/python").symlink_to("python3.11")

    def pip(self, name, version, files=None, **options):
        write(self.site, wheel_files(name, version, files or {}, **options))

    def conda(self, name, version, files, depends=()):
        record = json.dumps({"name": name, "files": list(files), "depends": depends})
        write(self.prefix, files | {f"conda-meta/{name}-{version}-h0_0.json": record})

    def torch(self, targets="sm70 sm80 sm90", cuda="12.1", needs=(), requires=()):
        files = {
            "torch/__init__.py": "raise SystemExit('imported')",
            "torch/version.py": f"cuda: Optional[str] = '{cuda}'\n",
            "torch/lib/libtorch_cuda.so": library(targets, needs=needs),
        }
        self.pip("torch", "2.4.1", files, requires=requires)


def assert_agrees_with_cuobjdump(cuobjdump, path):
    """Compare the target of every entry, and the ISA that the PTX itself states."""

    def dump(flag):
        return subprocess.check_output([cuobjdump, flag, path], text=True)

    expected = Counter()
    for kind, flag in (("sm", "--list-elf"), ("ptx", "--list-ptx")):
        expected.update(
            f"{kind} {a}.{b}" for a, b in re.findall(r"sm_(\d+)(\d)[af]?\.", dump(flag))
        )
    with path.open("rb") as file:
        section = Elf.open(file).section(".nv_fatbin")
        found = [entry for unit in units(file, section) for entry in unit]
    assert found
    assert Counter(entry.target.rstrip("af") for entry in found) == expected
    if isas := {entry.isa for entry in found} - {None}:
        command = [cuobjdump, "--dump-ptx", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as ptx:
            stated = {line.split()[1].decode() for line in ptx.stdout if line[:8] == b".version"}
        assert isas == stated
