"""The stand-in driver, installed where gpuimage and `apptainer --nv` look for one."""

import os
import subprocess
from pathlib import Path

V100, A40, P100 = "Tesla V100-SXM2-32GB/7.0", "NVIDIA A40/8.6", "Tesla P100-PCIE-16GB/6.0"


class PretendDriver:
    def __init__(self, folder):
        self.folder = folder
        self.library = folder / "libcuda.so.1"
        source = Path(__file__).with_suffix(".c")
        flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["gcc", *flags, "-o", self.library, source], check=True)
        entry = f"\\tlibcuda.so.1 (libc6,x86-64) => {self.library}\\n"
        (folder / "ldconfig").write_text(f"#!/bin/sh\nprintf '{entry}'\n")
        (folder / "ldconfig").chmod(0o755)

    def __call__(self, *cards, level=12040):
        """The variables under which a process sees these cards."""
        path = f"{self.folder}:{os.environ['PATH']}"
        return {"PATH": path, "PRETEND_CARDS": ";".join(cards), "PRETEND_LEVEL": str(level)}
