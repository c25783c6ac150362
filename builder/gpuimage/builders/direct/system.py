"""Build the conda parts: a minimal Linux system with the environment, and CUDA's libraries."""

import json
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuimage.builders.workspace import WORK, Workspace
from gpuimage.host import files, progress
from gpuimage.host.paths import CACHE, JULIA, PREFIX, SCRIPTS, SOURCES, TOOLCHAIN
from gpuimage.image.parts import Part
from gpuimage.render.toolchain import SYSROOT
from gpuimage.runtime.apptainer import Bind, Root
from gpuimage.spec.lock import Lock, Package

# Libraries of hundreds of megabytes that need no setup. As separate parts they unpack in parallel
# with the other work, and stay cached when the rest of the environment changes.
_SEPARATE = re.compile(
    r"cudatoolkit|(lib)?cudnn|libcu[a-z]+|libn(pp|vjitlink)|nccl|lib(magma|torch)\w*"
)
_GCONV = "/usr/lib64/gconv"

_DIRECTORIES = (
    *("dev", "home", "mnt", "proc", "root", "sys", "tmp", "var/tmp", "usr/local", "usr/lib/locale"),
    *(WORK, SCRIPTS, CACHE, JULIA, SOURCES, ".singularity.d/env", ".singularity.d/libs"),
)
_LINKS = {
    "bin": "usr/bin",
    "lib": "usr/lib",
    "lib64": "usr/lib64",
    "sbin": "usr/sbin",
    "usr/bin/sh": "bash",
    "usr/lib64/libgcc_s.so.1": f"{PREFIX}/lib/libgcc_s.so.1",  # uv runs before ldconfig does
    "usr/lib/locale/en_US.utf8": "C.utf8",
    "usr/share/zoneinfo": f"{PREFIX}/share/zoneinfo",
    "etc/ssl/cert.pem": f"{PREFIX}/ssl/cacert.pem",
    "etc/ssl/certs/ca-certificates.crt": f"{PREFIX}/ssl/cacert.pem",
    "etc/pki/tls/certs/ca-bundle.crt": f"{PREFIX}/ssl/cacert.pem",
}
# The packages whose programs scripts call by their usual paths, such as /bin/rm.
_IN_USR_BIN = re.compile(r"bash|coreutils|diffutils|findutils|gawk|grep|gzip|python|sed|tar|which")
_FILES = {
    "etc/group": "root:x:0:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "etc/localtime": "",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/os-release": 'ID=gpuimage\nNAME="gpuimage"\nPRETTY_NAME="gpuimage on conda-forge"\n',
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
    "etc/protocols": "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nipv6 41 IPv6\n",
    "etc/resolv.conf": "",
    "etc/services": "ftp 21/tcp\nssh 22/tcp\ndomain 53/udp\nhttp 80/tcp www\nhttps 443/tcp\n",
    "usr/bin/hostname": '#!/bin/sh\nn=$(uname -n)\n[ "$1" = -s ] && n=${n%%.*}\necho "$n"\n',
}


def is_separate(package: Package) -> bool:
    """Return whether a conda package gets a part of its own."""
    return package.size > 30_000_000 and _SEPARATE.fullmatch(package.name) is not None


def library_slot(workspace: Workspace, package: Package) -> Path:
    return workspace.slot(package.name, package.sha256)


def base_slot(workspace: Workspace, packages: Sequence[Package]) -> Path:
    return workspace.slot(
        "system", [package.sha256 for package in packages], _DIRECTORIES, _LINKS, _FILES
    )


def slots(workspace: Workspace, lock: Lock) -> dict[Package, Path]:
    """Return the cache path of the part that holds each conda package."""
    small = [package for package in lock.conda if not is_separate(package)]
    found = dict.fromkeys(lock.toolchain, toolchain_slot(workspace, lock.toolchain))
    found |= dict.fromkeys(small, base_slot(workspace, small))
    return found | {p: library_slot(workspace, p) for p in lock.conda if is_separate(p)}


def library(workspace: Workspace, package: Package) -> Part:
    """Return the part for one large library, building it unless it is cached."""

    def make(directory: Path) -> Path:
        with progress.step(f"installing {package.name} {package.version}"):
            (archive,) = _install(workspace, [package], directory)
            archive.unlink()  # the cache keeps the part instead
        return directory / "root"

    return workspace.part(library_slot(workspace, package), make)


def base(workspace: Workspace, packages: Sequence[Package]) -> Part:
    """Return the part with the system and the other conda packages, building it unless cached."""

    def make(directory: Path) -> Path:
        root, prefix = directory / "root", directory / f"root{PREFIX}"
        with progress.step(f"installing Python and {len(packages) - 1} other conda packages"):
            _install(workspace, packages, directory)
            _add_glibc(root, keep_headers=(prefix / "libexec/gcc").exists())
            _add_skeleton(root)
            # Without its cache, every program parses the list of character sets as it starts.
            script = ["/bin/sh", "-c", f"/usr/sbin/iconvconfig && bash {SCRIPTS}/prepare_conda.sh"]
            (step := directory / "step").mkdir()
            binds = [Bind(f"{root}{writable}", writable) for writable in (PREFIX, _GCONV)]
            workspace.run(Root(root), script, "setting up conda packages", step, binds=binds)
        return root

    return workspace.part(base_slot(workspace, packages), make)


def toolchain_slot(workspace: Workspace, packages: Sequence[Package]) -> Path:
    return workspace.slot("toolchain", [package.sha256 for package in packages])


def toolchain(workspace: Workspace, packages: Sequence[Package]) -> Part:
    """Return the part with a lock's compilers and headers, building it unless it is cached."""

    def make(directory: Path) -> Path:
        with progress.step("installing the compilers"):
            _install(workspace, packages, directory, TOOLCHAIN)
        for unused in ("usr/lib64/locale", "usr/share"):  # 450 MB of locales
            files.remove_tree(directory / f"root{TOOLCHAIN}" / SYSROOT / unused)
        return directory / "root"

    return workspace.part(toolchain_slot(workspace, packages), make)


def _install(
    workspace: Workspace, packages: Sequence[Package], directory: Path, location: str = PREFIX
) -> list[Path]:
    """Download and install packages under `directory`/root, and return their archives."""
    from gpuimage.builders.direct.bzip2 import recompress
    from gpuimage.fetch import conda  # slow to import, and not needed while the cache has the parts

    channel = conda.Channel(workspace.sources)
    label = packages[0].name if len(packages) == 1 else f"{len(packages)} conda packages"
    total = sum(package.size for package in packages)
    with progress.step(f"downloading {label}", total) as advance, ThreadPoolExecutor(6) as pool:
        archives = list(pool.map(lambda package: channel.download(package, advance), packages))
    prefix, scratch = directory / f"root{location}", directory / "unpacked"
    recompressed = (recompress(archive, scratch) for archive in archives)
    conda.install(dict(zip(packages, recompressed, strict=True)), prefix, location, scratch)
    files.remove_tree(scratch)
    return archives


def _add_glibc(root: Path, *, keep_headers: bool) -> None:
    """Copy the C library out of conda-forge's sysroot, which otherwise serves only compilers."""
    sysroot = root / PREFIX.lstrip("/") / SYSROOT
    for archive in sysroot.glob("usr/lib64/locale/locale-archive*"):  # 450 MB
        archive.unlink()
    for source, destination in (
        ("lib64", "usr/lib64"),
        ("usr/lib64/gconv", "usr/lib64/gconv"),
        ("usr/lib64/locale/C.utf8", "usr/lib/locale/C.utf8"),
        ("sbin", "usr/sbin"),
    ):
        shutil.copytree(sysroot / source, root / destination, symlinks=True)
    shutil.copy(sysroot / "usr/sbin/iconvconfig", root / "usr/sbin")
    (root / "usr/bin").mkdir()
    for program in ("getconf", "getent", "iconv", "ldd", "locale"):
        shutil.copy(sysroot / "usr/bin" / program, root / "usr/bin")
    files.remove_tree(sysroot / "usr/share" if keep_headers else sysroot)


def _add_skeleton(root: Path) -> None:
    """Create the standard directories, the files of /etc and the links in /usr/bin."""
    for name in _DIRECTORIES:
        (root / name.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name, text in _FILES.items():
        files.write_text(root / name, text, executable=text.startswith("#!"))
    links = dict(_LINKS)
    for path in (root / PREFIX.lstrip("/") / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text())
        programs = (name for name in record["files"] if re.fullmatch(r"bin/[^./][^/]*", name))
        if _IN_USR_BIN.fullmatch(record["name"]):
            links |= {f"usr/{name}": f"../..{PREFIX}/{name}" for name in programs}
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if not (root / name).exists():
            (root / name).symlink_to(target)
