"""The conda parts: a small Linux system around the environment, and CUDA's libraries."""

import json
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuimage import files, progress
from gpuimage.build.bench import WORK, Bench
from gpuimage.image.parts import Part
from gpuimage.paths import CACHE, JULIA, PREFIX, SCRIPTS, SOURCES
from gpuimage.runtime.apptainer import Bind
from gpuimage.spec.lock import Package

# Plain libraries of hundreds of megabytes. As parts of their own they unpack beside the other
# work, and outlast a change to the rest.
_SEPARATE = re.compile(
    r"cudatoolkit|(lib)?cudnn|libcu[a-z]+|libn(pp|vjitlink)|nccl|lib(magma|torch)\w*"
)
_SYSROOT = "x86_64-conda-linux-gnu/sysroot"

_FOLDERS = (
    *("dev", "home", "mnt", "proc", "root", "sys", "tmp", "var/tmp", "usr/local", "usr/lib/locale"),
    *(WORK, SCRIPTS, CACHE, JULIA, SOURCES, ".singularity.d/env", ".singularity.d/libs"),
)
_LINKS = {
    "bin": "usr/bin",
    "lib": "usr/lib",
    "lib64": "usr/lib64",
    "sbin": "usr/sbin",
    "usr/bin/sh": "bash",
    "usr/lib64/libgcc_s.so.1": f"{PREFIX}/lib/libgcc_s.so.1",  # for uv, before the linker's cache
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
    return package.size > 30_000_000 and _SEPARATE.fullmatch(package.name) is not None


def library_slot(bench: Bench, package: Package) -> Path:
    return bench.slot(package.name, package.sha256)


def base_slot(bench: Bench, packages: Sequence[Package]) -> Path:
    return bench.slot("system", [package.sha256 for package in packages], _FOLDERS, _LINKS, _FILES)


def library(bench: Bench, package: Package) -> Part:
    def make(folder: Path) -> Path:
        with progress.step(f"installing {package.name} {package.version}"):
            _install(bench, [package], folder)[0].unlink()  # the part makes the archive needless
        return folder / "root"

    return bench.part(library_slot(bench, package), make)


def base(bench: Bench, packages: Sequence[Package]) -> Part:
    def make(folder: Path) -> Path:
        root, prefix = folder / "root", folder / f"root{PREFIX}"
        with progress.step(f"installing Python and {len(packages) - 1} other conda packages"):
            _install(bench, packages, folder)
            _add_glibc(root, keep_headers=(prefix / "libexec/gcc").exists())
            _add_skeleton(root)
            script = ["/bin/bash", f"{SCRIPTS}/prepare_conda.sh"]
            (step := folder / "step").mkdir()
            bench.run(
                root, script, "setting up conda packages", step, binds=[Bind(str(prefix), PREFIX)]
            )
        return root

    return bench.part(base_slot(bench, packages), make)


def _install(bench: Bench, packages: Sequence[Package], folder: Path) -> list[Path]:
    from gpuimage import conda  # slow to import, and not needed while the cache has the parts
    from gpuimage.build.bzip2 import quick_to_unpack

    channel = conda.Channel(bench.origin)
    label = packages[0].name if len(packages) == 1 else f"{len(packages)} conda packages"
    total = sum(package.size for package in packages)
    with progress.step(f"downloading {label}", total) as advance, ThreadPoolExecutor(6) as pool:
        archives = list(pool.map(lambda package: channel.download(package, advance), packages))
    prefix, scratch = folder / f"root{PREFIX}", folder / "unpacked"
    quick = (quick_to_unpack(archive, channel, scratch) for archive in archives)
    conda.install(dict(zip(packages, quick, strict=True)), prefix, PREFIX, scratch)
    files.remove_tree(scratch)
    return archives


def _add_glibc(root: Path, *, keep_headers: bool) -> None:
    """Take the C library from conda-forge's sysroot, which otherwise serves only compilers."""
    sysroot = root / PREFIX.lstrip("/") / _SYSROOT
    for archive in sysroot.glob("usr/lib64/locale/locale-archive*"):  # 450 MB
        archive.unlink()
    for source, destination in (
        ("lib64", "usr/lib64"),
        ("usr/lib64/gconv", "usr/lib64/gconv"),
        ("usr/lib64/locale/C.utf8", "usr/lib/locale/C.utf8"),
        ("sbin", "usr/sbin"),
    ):
        shutil.copytree(sysroot / source, root / destination, symlinks=True)
    (root / "usr/bin").mkdir()
    for program in ("getconf", "getent", "iconv", "ldd", "locale"):
        shutil.copy(sysroot / "usr/bin" / program, root / "usr/bin")
    files.remove_tree(sysroot / "usr/share" if keep_headers else sysroot)


def _add_skeleton(root: Path) -> None:
    for name in _FOLDERS:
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
