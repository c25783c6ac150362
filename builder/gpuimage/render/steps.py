"""The steps that turn a base image into the locked one. They know no definition format."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuimage.compat import facts
from gpuimage.paths import PREFIX
from gpuimage.render.contents import ACTIVATED, Contents
from gpuimage.spec.lock import Lock, Package

Command = Sequence[str]
"""The lines of one shell command; all but the first are continuations."""


@dataclass(frozen=True)
class Step:
    purpose: str
    commands: Sequence[Command] = ()
    script: str | None = None
    """In place of commands: the user's own bash, which is passed on as it is."""


def steps(contents: Contents) -> Iterator[Step]:
    lock = contents.lock
    yield _conda(lock)
    if wheels := [package for package in lock.pip if package.is_wheel]:
        yield _wheels(wheels, lock.stack.index)
    yield from finishing(lock)
    if sources := [package for package in lock.pip if not package.is_wheel]:
        yield _sources(sources, contents)


def finishing(lock: Lock, root: str = "") -> Iterator[Step]:
    """What every builder does once the libraries are in. The results are written below `root`."""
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
        yield Step(
            "XLA, CuPy and extension builds look for the toolkit in /usr/local/cuda.",
            [
                [f"mkdir -p {home}/nvvm"],
                *([f"ln -s {to} {home}/{name}"] for name, to in links.items()),
            ],
        )
    yield Step(
        "Keep what conda's activation scripts export, since nothing activates the environment.",
        [
            [
                f"env -i PATH={PREFIX}/bin:/usr/bin:/bin CONDA_PREFIX={PREFIX} bash -c",
                "'for script in $CONDA_PREFIX/etc/conda/activate.d/*.sh; do . $script; done >&2;"
                " unset PATH PWD OLDPWD SHLVL CONDA_PREFIX which_declare; set -o posix; export -p'",
                f"> {root}{ACTIVATED}",
            ]
        ],
    )


def _conda(lock: Lock) -> Step:
    pretend = f"CONDA_OVERRIDE_CUDA={lock.stack.cuda} " if lock.stack.supplier == "conda" else ""
    return Step(
        "Python, system libraries and tools from conda-forge, each at its locked build.",
        [
            [
                f"{pretend}micromamba create --yes --prefix {PREFIX} --override-channels",
                "--channel conda-forge --always-copy",
                *(shlex.quote(f"{p.name}={p.version}={p.build}") for p in lock.conda),
            ],
            [f"rm -f {PREFIX}/x86_64-conda-linux-gnu/sysroot/usr/lib64/locale/locale-archive*"],
            ["micromamba clean --yes --all --force-pkgs-dirs"],
        ],
    )


def _wheels(packages: Iterable[Package], index: str | None) -> Step:
    listing = _requirements(packages)
    if index is None:
        install: list[Command] = [[f"{_PIP} --require-hashes -r {_LISTING}"]]
    else:  # uv knows where PyTorch's own index is
        install = [
            [
                "micromamba create --yes --prefix /opt/uv --override-channels --channel conda-forge uv"
            ],
            [
                f"/opt/uv/bin/uv pip install --python {PREFIX}/bin/python --no-cache --no-deps",
                f"--compile-bytecode --torch-backend {index} --require-hashes -r {_LISTING}",
            ],
            ["rm -r /opt/uv"],
        ]
    return Step("Wheels, each checked against its hash.", [listing, *install, [f"rm {_LISTING}"]])


def _sources(packages: Sequence[Package], contents: Contents) -> Step:
    settings = [f"{name}={shlex.quote(value)}" for name, value in contents.target_variables.items()]
    commands: list[Command] = [
        [f". {ACTIVATED}"],
        *([[f"export {' '.join(settings)}"]] * bool(settings)),
    ]
    for package in packages:  # first against the image's own framework, then with private tools
        attempts = (f"{_PIP} --no-build-isolation -r {_LISTING}", f"|| {_PIP} -r {_LISTING})")
        commands += [_requirements([package]), ["(" + attempts[0], attempts[1]]]
    return Step("Packages that have no wheel.", [*commands, [f"rm {_LISTING}"]])


_LISTING = "/opt/requirements.txt"  # not /tmp, which is the host's while Apptainer builds
_PIP = f"{PREFIX}/bin/python -m pip install --no-cache-dir --no-deps"


def _requirements(packages: Iterable[Package]) -> Command:
    return ["printf '%s\\n'", *(shlex.quote(p.requirement) for p in packages), f"> {_LISTING}"]
