"""Write an Lmod or Tcl module file, and print its path. After `module load`, `python` is the
image's, so existing job scripts and Jupyter kernels work unchanged."""

import os
import re
import shutil
import stat
from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuimage import console, files, modulefiles, paths, shell
from gpuimage.errors import Failure, UsageError
from gpuimage.image import store
from gpuimage.image.store import Image, ProjectBuild, Store
from gpuimage.launch import binds, environment
from gpuimage.modulefiles import Module
from gpuimage.runtime import apptainer
from gpuimage.spec import site as sites
from gpuimage.spec.recipe import NAME, name_from
from gpuimage.spec.site import Site

_READABLE_PATH = {"lua": r"[\w ./+@,=-]+", "tcl": r"[A-Za-z0-9_./+@,=-]+"}


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("image", metavar="IMAGE", help="a name, a digest or a SIF file")
    add(
        "--format",
        choices=modulefiles.FORMATS,
        help="default: lua where Lmod is in use, else tcl, which both systems read",
    )
    add("-o", "--output", metavar="DIR", help="the module tree (default: GPUIMAGE_HOME/modules)")
    add("--name", metavar="NAME[/VERSION]", help="default: the image's name, then its digest")
    add(
        "--program",
        action="append",
        default=[],
        metavar="NAME",
        help="a further program of the image to put on PATH",
    )
    add = parser.add_argument_group(
        "launch", "These hold for every program of the module."
    ).add_argument
    add("--bind", action="append", default=[], metavar="SOURCE[:DEST[:ro]]", help="as for run")
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="as for run")
    add("--cpu", action="store_true", help="use no GPU")
    add("--site", metavar="NAME|FILE", help="take this site's settings, whoever loads the module")


def run(args: Namespace) -> None:
    site = sites.current(args.site)
    image = store.find(args.image, site)
    _ = image.manifest  # a file that is no image is refused now, not in a job
    tree = _tree(args.output)
    name, has_version, version = (args.name or name_from(image.name)).partition("/")
    for word in (name, *([version] if has_version else []), *args.program):
        if not NAME.fullmatch(word) or word.endswith(".lua") or word == "default":
            raise UsageError(
                f"'{word}' cannot name a module or its program",
                "use letters, digits and . _ + -; module systems reserve `default` and `.lua`",
            )
    options = _run_options(args)
    image = _pinned(image, tree)
    module = Module(
        tree, name, version or image.sha256[:12], image, options, args.program, _tools(site)
    )
    if not module.programs:
        raise Failure(f"{image.name} has no Python", "name its programs with --program NAME")
    form = args.format or ("lua" if "LMOD_CMD" in os.environ else "tcl")
    path = modulefiles.write(module, form)
    if not re.fullmatch(_READABLE_PATH[form], str(tree)):
        console.warn(
            f"module systems can misread the special characters in {tree}",
            "give --output a folder with a plain path",
        )
    _keep_from_prune(image, path)
    if args.output:
        _warn_if_private(module, path)
    console.say(
        f"load it with: module use {shell.quote(str(tree))}; module load {module.full_name}"
    )
    print(path)


def _tree(output: str | None) -> Path:
    tree = Path(os.path.abspath(os.path.expanduser(output))) if output else paths.home() / "modules"
    if ":" in str(tree) or not str(tree).isprintable():
        raise Failure(
            f"{str(tree)!r} cannot be on PATH or MODULEPATH",
            "give --output a folder with no colon or control character in its path",
        )
    if tree.exists() and not tree.is_dir():
        raise Failure(
            f"{tree} is not a folder", "--output takes the folder that `module use` takes"
        )
    return tree


def _run_options(args: Namespace) -> list[str]:
    """The options of `run`, checked, in a form that means the same to any user in any folder."""
    environment.requested(args.env, {})
    options = [f"--env={each}" for each in args.env] + ["--cpu"] * args.cpu
    for bind in map(binds.explicit, args.bind):
        plain = not bind.read_only and os.path.realpath(bind.destination) == bind.source
        spelt = f"{bind.source}:{bind.destination}" + ":ro" * bind.read_only
        options.append(f"--bind={bind.destination if plain else spelt}")
    if args.site:
        file = Path(args.site) if os.path.isfile(args.site) else sites.saved().get(args.site)
        options.append(f"--site={file.absolute() if file else args.site}")
    return options


def _pinned(image: Image, tree: Path) -> Image:
    """A stored image never changes. Any other file may, so the tree gets a copy of it."""
    if image.is_stored:
        return Image(image.path.absolute(), image.name)
    copy = Store(tree / modulefiles.OWN_FOLDER).path(image.sha256)
    if not copy.exists():
        console.say(f"copying {image.path} to {copy}, so that the module stays as it is")
        with files.replacing(copy) as draft:
            shutil.copyfile(image.path, draft)
            draft.chmod(draft.stat().st_mode & 0o444)
    return Image(copy, image.name)


def _tools(site: Site) -> str | None:
    fetched = [str(each.root / apptainer.TOOLS / "bin") for each in store.searched(site)]
    return next(filter(os.path.isdir, [os.environ.get("GPUIMAGE_TOOLS", ""), *fetched]), None)


def _keep_from_prune(image: Image, module_file: Path) -> None:
    """Like a project's recipe, a module file keeps its image for as long as it exists."""
    own = store.own()
    if image.path == own.path(image.sha256) and os.access(own.root, os.W_OK):
        own.record_project(module_file, ProjectBuild(image.sha256, files.sha256(module_file), None))


def _warn_if_private(module: Module, module_file: Path) -> None:
    """An admin's store, or gpuimage itself, often lies in a home folder that is closed to users."""
    if _is_public(module_file):
        needed = [str(module.image.path), shell.own_command()[0], module.tools]
        if closed := [each for each in needed if each and not _is_public(Path(each))]:
            console.warn(
                f"other users can load this module, but cannot read {', '.join(closed)}",
                "for a shared module, install gpuimage and set GPUIMAGE_HOME where all can read",
            )


def _is_public(path: Path) -> bool:
    path = path.resolve()
    open_folders = all(each.stat().st_mode & stat.S_IXOTH for each in path.parents)
    return open_folders and bool(path.stat().st_mode & stat.S_IROTH)
