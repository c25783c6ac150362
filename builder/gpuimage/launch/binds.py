"""The host's folders that a program sees."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpuimage.errors import Failure
from gpuimage.paths import PREFIX
from gpuimage.runtime.apptainer import Bind

_SCRATCH = (
    *("/scratch", "/localscratch", "/work", "/project", "/projects"),
    *("/data", "/lustre", "/gpfs"),
)
_SCRATCH_VARIABLES = (
    *("HOME", "TMPDIR", "SCRATCH", "PSCRATCH", "WORK", "PROJECT", "LOCAL_SCRATCH"),
    *("SLURM_TMPDIR", "SLURM_SUBMIT_DIR", "_CONDOR_SCRATCH_DIR"),
)
# The image's own. A folder of the host must not cover one of these, or land inside one.
_PROTECTED = (
    *(PREFIX, "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys"),
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/cuda", "/usr/sbin"),
)
_MOST_ENTRIES = 2000


def working_folder(env: Mapping[str, str]) -> Path:
    """As the user reached it, if the shell's word for it can be trusted."""
    logical = env.get("PWD", "")
    with suppress(OSError):
        if os.path.isabs(logical) and ".." not in logical and os.path.samefile(logical, "."):
            return Path(logical)
    return Path.cwd()


def automatic(folders: Iterable[Path], env: Mapping[str, str]) -> list[Bind]:
    """These folders and the usual scratch ones, each at its own path and at its real one."""
    usual = [*_SCRATCH, *(env.get(name, "") for name in _SCRATCH_VARIABLES)]
    wanted = [*folders, *_linked_from(Path.cwd()), *map(Path, filter(os.path.isabs, usual))]
    places = {Path(os.path.normpath(path)) for path in wanted if os.path.isdir(path)}
    places |= {Path(os.path.realpath(path)) for path in places}
    binds: list[Bind] = []
    seen = [Path("/tmp"), Path("/var/tmp")]  # the runtime binds these itself
    pending = sorted(places)
    while pending:
        path = pending.pop(0)
        if shown_by := next((each for each in seen if path.is_relative_to(each)), None):
            # It shows through, but a link on the way may lead out of sight.
            if beyond := _next_hop(path, shown_by):
                pending.append(beyond)
        elif can_bind(path):
            binds.append(Bind(os.path.realpath(path), str(path)))
            seen.append(path)
    return sorted(binds, key=lambda bind: bind.destination)


def can_bind(path: Path) -> bool:
    return not any(path.is_relative_to(own) or Path(own).is_relative_to(path) for own in _PROTECTED)


def explicit(option: str) -> Bind:
    """`SOURCE[:DESTINATION[:ro]]`. A folder that exists is never split, whatever its name holds."""
    words = [option] if os.path.exists(option) else option.split(":")
    mode = words.pop() if len(words) > 1 and words[-1] in ("ro", "rw") else "rw"
    source = os.path.abspath(os.path.expanduser(words[0]))
    destination = words[1] if len(words) > 1 else source
    if len(words) > 2 or not os.path.isabs(destination):
        raise Failure(f"cannot read the bind '{option}'", "write SOURCE[:/DESTINATION[:ro]]")
    if not os.path.exists(source):
        raise Failure(f"cannot bind {source}: it does not exist on this node", "check the path")
    return Bind(os.path.realpath(source), destination, mode == "ro")


def of_site(options: Iterable[str]) -> Iterator[Bind]:
    """A site lists the folders of all its nodes, so one that is missing here is passed over."""
    for option in options:
        with suppress(Failure):
            yield explicit(os.path.expandvars(option))


def _linked_from(folder: Path) -> Iterator[Path]:
    """`data -> /datasets/imagenet` in the working folder has to lead somewhere."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MOST_ENTRIES):
            if entry.is_symlink() and entry.is_dir():
                yield Path(entry.path)


def _next_hop(path: Path, top: Path) -> Path | None:
    """Where the first link between `top` and `path` sends that path."""
    for step in (*reversed(path.parents), path):
        if step != top and step.is_relative_to(top) and step.is_symlink():
            hop = Path(os.path.normpath(step.parent / step.readlink() / path.relative_to(step)))
            return hop if hop.is_dir() else None
    return None
