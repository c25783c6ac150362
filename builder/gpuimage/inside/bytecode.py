"""bytecode.py TREE FOLDER: compile the sources in TREE/FOLDER, for use at FOLDER.

An image is read-only, so what is not compiled now is compiled at every start. One process goes
through the files in order, because marshal's output depends on what came before.
"""

import os
import py_compile
import sys
import warnings

IMAGE_TIME = 1000000000
UNUSED = ("test", "tests", "idlelib")


def compile_file(path: str, final: str) -> None:
    if sys.version_info >= (3, 7):
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(path, dfile=final, doraise=True, invalidation_mode=mode)
    else:
        os.utime(path, (IMAGE_TIME, IMAGE_TIME))
        py_compile.compile(path, dfile=final, doraise=True)


def main(tree: str, top: str) -> None:
    warnings.simplefilter("ignore")
    for folder, folders, names in os.walk(tree + top):
        folders.sort()
        for name in sorted(names):
            path = os.path.join(folder, name)
            if name.endswith(".py") and os.path.basename(folder) not in UNUSED:
                try:
                    compile_file(path, path[len(tree) :])
                except (py_compile.PyCompileError, FileNotFoundError, FileExistsError):
                    continue  # templates, and files for other Pythons


if __name__ == "__main__":
    main(*sys.argv[1:])
