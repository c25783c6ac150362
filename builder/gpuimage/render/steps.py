"""The steps that turn a base image into the locked one. They know no definition format."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuimage.compat import facts
from gpuimage.errors import Failure
from gpuimage.paths import PREFIX
from gpuimage.render.contents import ACTIVATED, Contents
from gpuimage.spec.lock import Lock, Package

Command = Sequence[str]
"""The lines of one shell command; all but the first are continuations."""

_APT_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?([=/][A-Za-z0-9+.:~*-]+)?")
_MAMBA = "/opt/mamba"  # its cache, on the environment's filesystem so that files are linked
_CREATE = f"micromamba create --yes --root-prefix {_MAMBA}"
_CHANNEL = "--override-channels --channel conda-forge"
_LISTING = "/opt/requirements.txt"  # not /tmp, which is the host's while Apptainer builds
_PIP = f"{PREFIX}/bin/python -m pip install --no-cache-dir --no-deps"


@dataclass(frozen=True)
class Step:
    purpose: str
    commands: Sequence[Command] = ()
    script: str | None = None
    """In place of commands: the user's own bash, which is passed on as it is."""


def word(text: str) -> str:
    """A shell word that Apptainer's parser leaves alone too.

    Empty quotes split a build argument's `{{`, keep `%post` off the start of a line, and keep a
    carriage return off its end.
    """
    return re.sub(r"(\{(?=\{)|\r(?=\n)|\n(?=[^\S\n]*%))", r"\1''", shlex.quote(text))


def installing(contents: Contents, *, uv_is_set_up: bool = False) -> Iterator[Step]:
    """These come before the image's variables are set, so a change to one keeps their layers."""
    lock = contents.lock
    if contents.recipe.apt:
        yield _apt(contents.recipe.apt)
    yield _conda(lock)
    if wheels := list(filter(_is_hashed_wheel, lock.pip)):
        yield _wheels(wheels, lock.stack.index, uv_is_set_up)
    yield from finishing(lock, outranked=[name for name in contents.variables if name != "PATH"])


def extending(contents: Contents) -> Iterator[Step]:
    """These run with the image's variables."""
    if sources := [package for package in contents.lock.pip if not _is_hashed_wheel(package)]:
        yield _sources(sources, contents)
    for number, script in enumerate(contents.recipe.steps, 1):
        if script.strip():
            yield Step(f"The recipe's step {number}.", script=script)


def finishing(lock: Lock, root: str = "", outranked: Sequence[str] = ()) -> Iterator[Step]:
    """What every builder does once the libraries are in. The results are written below `root`.

    `outranked` are the variables on which the image has the last word, not conda's scripts.
    """
    site = f"{PREFIX}/lib/python{lock.python}/site-packages"
    names = {package.name for package in lock.conda + lock.pip}
    folders = [f"{PREFIX}/lib"]
    folders += [f"{site}/nvidia/*/lib"] if any(name.startswith("nvidia-") for name in names) else []
    elsewhere = f" -f {root}/etc/ld.so.conf.d/zz-env.conf -C {root}/etc/ld.so.cache" if root else ""
    yield Step(
        "Libraries are opened by name at run time, so the linker has to know their folders.",
        [
            [f"printf '%s\\n' {' '.join(folders)} > {root}/etc/ld.so.conf.d/zz-env.conf"],
            [f"ldconfig -X{elsewhere}"],
        ],
    )
    links: dict[str, str] = {}
    for row in facts.table("cuda_home"):
        if row["package"] in names:
            links.setdefault(row["link"], row["target"].format(env=PREFIX, site=site))
    if lock.stack.cuda:
        home = f"{root}/usr/local/cuda"
        fresh = [] if root else [[f"rm -rf {home}"]]  # a base's own would be of another version
        yield Step(
            "XLA, CuPy and extension builds look for the toolkit in /usr/local/cuda.",
            [
                *fresh,
                [f"mkdir -p {home}/nvvm"],
                *([f"ln -s {to} {home}/{name}"] for name, to in links.items()),
            ],
        )
    dropped = " ".join(["PATH PWD OLDPWD SHLVL CONDA_PREFIX which_declare", *outranked])
    yield Step(
        "Keep what conda's activation scripts export, since nothing activates the environment.",
        [
            [
                f"env -i PATH={PREFIX}/bin:/usr/bin:/bin CONDA_PREFIX={PREFIX} bash -c '",
                "for script in $CONDA_PREFIX/etc/conda/activate.d/*.sh;",
                "do [ -f $script ] && . $script; done >&2;",
                f"unset {dropped};",
                f"set -o posix; export -p' > {root}{ACTIVATED}",
            ]
        ],
    )


def _apt(packages: Sequence[str]) -> Step:
    for package in packages:
        if not _APT_PACKAGE.fullmatch(package):
            raise Failure(
                f"{package!r} in `apt` is not a package's name",
                'list each by itself, such as apt = ["git", "ffmpeg"]',
            )
    apt = "apt-get -o APT::Sandbox::User=root"  # a build without root has no other user
    return Step(
        "The distribution's packages. The lock does not cover these.",
        [
            [f"{apt} update"],
            [
                f"DEBIAN_FRONTEND=noninteractive {apt} install --yes",
                "--no-install-recommends",
                *map(word, packages),
            ],
            ["rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb"],
        ],
    )


def _conda(lock: Lock) -> Step:
    cuda = lock.stack.cuda if lock.stack.supplier == "conda" else None
    pretend = f"CONDA_OVERRIDE_CUDA={cuda} " if cuda else ""
    sysroot = f"{PREFIX}/x86_64-conda-linux-gnu/sysroot"
    compiles = any(package.name.startswith("gcc_impl") for package in lock.conda)
    needless = f"{sysroot}/usr/lib64/locale" if compiles else sysroot  # 450 MB of it are locales
    return Step(
        "Python, system libraries and tools from conda-forge, each at its locked build.",
        [
            [
                f"{pretend}{_CREATE}",
                f"--prefix {PREFIX} {_CHANNEL}",
                *(word(f"{p.name}={p.version}={p.build}") for p in lock.conda),
            ],
            [f"rm -rf {_MAMBA} {needless}"],
        ],
    )


def _wheels(packages: Iterable[Package], index: str | None, uv_is_set_up: bool) -> Step:
    install: list[Command] = [[_PIP, f"--require-hashes -r {_LISTING}"]]
    if index:  # uv knows where PyTorch's own index is
        backend = "" if uv_is_set_up else f"--torch-backend {word(index)} "
        install = [
            [f"{_CREATE} --prefix /opt/uv", f"{_CHANNEL} uv"],
            [
                f"/opt/uv/bin/uv pip install --python {PREFIX}/bin/python --no-cache --no-deps",
                f"--compile-bytecode {backend}--require-hashes -r {_LISTING}",
            ],
            [f"rm -r {_MAMBA} /opt/uv"],
        ]
    commands = [_requirements(packages), *install, [f"rm {_LISTING}"]]
    return Step("Wheels, each checked against its hash.", commands)


def _sources(packages: Sequence[Package], contents: Contents) -> Step:
    targets = " ".join(f"{k}={word(v)}" for k, v in contents.target_variables.items())
    commands: list[Command] = []
    for package in packages:
        attempts = [f"{_PIP} --no-build-isolation -r {_LISTING}", f"|| {_PIP} -r {_LISTING})"]
        lines = [f"(export {targets};", *attempts] if targets else [f"({attempts[0]}", attempts[1]]
        commands += [_requirements([package]), lines]
    return Step(
        "Source packages: built against the image's own framework, or else with private tools.",
        [*commands, [f"rm {_LISTING}"]],
    )


def _is_hashed_wheel(package: Package) -> bool:
    return package.is_wheel and package.sha256 is not None


def _requirements(packages: Iterable[Package]) -> Command:
    return ["printf '%s\\n'", *(word(p.requirement) for p in packages), f"> {_LISTING}"]
