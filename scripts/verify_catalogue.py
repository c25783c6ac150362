"""Build and self-test every shipped recipe, one at a time, deleting each image afterwards.

What the binaries say goes to docs/catalogue.json, and the table in docs/catalogue.md is written
from that. This downloads about 25 GB, so it is no part of the tests.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from gpuimage.compat import models
from gpuimage.compat.verdict import GpuCode, Needs, judge, oldest_driver
from gpuimage.spec import recipe as recipes

DOCS = Path(__file__).parent.parent / "docs"
FOUND = DOCS / "catalogue.json"
CARDS = ("K80", "M60", "P100", "V100", "T4", "A100", "A40", "L40S", "H100", "B200", "RTX 5090")
WORDS = {"runs": "yes", "jit": "JIT", "unknown": "?", "fails": "-"}

# `torch.compile` needs a C++ compiler and Python's headers, on the CPU as on a GPU.
TORCH_EXERCISE = """
import torch
if hasattr(torch, "compile"):
    assert torch.compile(lambda x: x * 2 + 1)(torch.ones(3)).sum() == 9
print(torch._C._cuda_getArchFlags())
"""


def examine(name: str, push_to: str | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {
            f"GPUIMAGE_{each}": f"{folder}/{each}" for each in ("HOME", "CACHE", "TMPDIR")
        }

        def gpuimage(*words: str) -> str:
            command = [sys.executable, "-m", "gpuimage", *words]
            return subprocess.run(
                command, env=env, stdout=subprocess.PIPE, text=True, check=True
            ).stdout

        gpuimage("build", name)
        print(gpuimage("selftest", "--image", name, "--cpu"), file=sys.stderr)
        image = json.loads(gpuimage("inspect", name, "--json"))
        kept = {key: image[key] for key in ("frameworks", "python", "cuda", "cudnn", "code")}
        if "torch" in image["frameworks"]:
            listed = gpuimage("run", "--image", name, "--cpu", "python", "-c", TORCH_EXERCISE)
            kept["torch_lists"] = listed.split()
        if push_to:
            gpuimage("push", name, f"oras://{push_to}/{name}:latest")
        return kept | {"bytes": os.path.getsize(image["path"])}


def table(found: dict[str, Any]) -> str:
    rows = [["recipe", "framework", "CUDA", "driver", "GB", *CARDS], ["---"] * (5 + len(CARDS))]
    for name, image in found.items():
        needs = Needs(
            image["cuda"], image["cudnn"], tuple(GpuCode(**each) for each in image["code"])
        )
        framework = ", ".join(" ".join(pair) for pair in image["frameworks"].items())
        verdicts = [WORDS[judge(needs, models.gpu(card)).outcome] for card in CARDS]
        sizes = (image["cuda"], oldest_driver(image["cuda"]), f"{image['bytes'] / 1e9:.1f}")
        rows.append([f"`{name}`", framework, *sizes, *verdicts])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def write_docs(found: dict[str, Any]) -> None:
    lines = (f"{json.dumps(name)}: {json.dumps(image)}" for name, image in sorted(found.items()))
    FOUND.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    page = DOCS / "catalogue.md"
    rows = table(dict(sorted(found.items())))
    page.write_text(
        re.sub(r"(?m)^\| recipe \|.*\n(\|.*\n)*", lambda _: rows, page.read_text(), count=1)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RECIPE", help="(default: all)")
    parser.add_argument("--push", metavar="HOST/PATH", help="push each verified image there")
    args = parser.parse_args()
    found = json.loads(FOUND.read_text()) if FOUND.exists() else {}
    broken = []
    for name in args.names or recipes.shipped():
        try:
            found[name] = examine(name, args.push)
        except subprocess.CalledProcessError as error:
            print(error.stdout, file=sys.stderr)
            broken.append(name)
        write_docs(found)
    print(f"no longer build: {' '.join(broken)}" if broken else "every recipe builds")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
