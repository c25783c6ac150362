"""Repair the versions in a setup.py that PEP 440 forbids, such as `>=3.` and `>=3.5.*`.

setuptools, pip and uv all refuse them now. gym 0.18 to 0.21 have one.
"""

import os
import re
from typing import Any

INVALID = r"""([<>]=?\s*\d+(?:\.\d+)*)\.\*?(?=$|[\s,;"'])"""


def repaired(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: repaired(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [repaired(each) for each in value]
    return re.sub(INVALID, r"\1", value) if isinstance(value, str) else value


def repair_setup() -> None:
    setuptools: Any = __import__("setuptools")
    original = setuptools.setup

    def setup(**arguments: Any) -> Any:
        lists = {key: repaired(each) for key, each in arguments.items() if "require" in key}
        return original(**{**arguments, **lists})

    setuptools.setup = setup


if os.path.isfile("setup.py"):
    with open("setup.py", encoding="latin-1") as script:
        if re.search(INVALID, script.read()):
            repair_setup()
