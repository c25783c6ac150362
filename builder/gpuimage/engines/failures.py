"""From a failed build's output to its last words, and what to do about them."""

import re
from pathlib import Path

from gpuimage import files, paths, room, sources
from gpuimage.engines.client import Engine
from gpuimage.errors import Failure
from gpuimage.process import ProgramFailed

_HINTS = {
    r"apt-get: (command )?not found": "`apt` needs a base of the Debian family",
    r"Unable to locate package|has no installation candidate": "check the names in `apt`",
    r"micromamba: (command )?not found|__glibc": "use a base with glibc 2.28 or later, not musl",
    r"x509|CERTIFICATE_VERIFY|SSL peer": "set `ca` in the site file; for the base's registry, "
    "Docker and Podman read their own certs.d folders",
    r"manifest.unknown|access denied|unauthorized|resolve source|failed to load cache key"
    r"|LLB definition|conveyor failed|creating build container": "check the base's name and your "
    "login to its registry; --base takes a copy that can be reached from here",
    r"Could not resolve|Temporary failure|Connection refused": sources.NETWORK_HINT,
}
# BuildKit's line prefixes, layer names and rules, and the mounts that every step has.
_NOISE = re.compile(
    r"^#\d+ (\d+\.\d+ |sha256:.*)?|^-+$|--mount=type=\S+\s+|\. /mnt/settings\s*(&&|;) "
)
_WIDEST = 300  # engines repeat a step's whole command, which can list a hundred packages


def explained(
    error: ProgramFailed, doing: str, name: str, engine: Engine | None, work: Path
) -> Failure:
    output = sources.redact(error.output)
    if room.is_lacking(output):
        if engine is None:
            return room.used_up(work)
        hint = f"free some with `{engine.name} system prune`"
        return Failure(f"no room is left in {engine}'s storage", hint)
    log = paths.cache() / "logs" / f"{name}.log"
    files.write_text(log, output)
    lines = filter(str.strip, (_NOISE.sub("", line) for line in output.splitlines()))
    message = ProgramFailed(doing, "\n".join(map(_shortened, lines)), error.returncode).message
    advice = [hint for sign, hint in _HINTS.items() if re.search(sign, message)]
    return Failure(message, "; ".join([*advice[:1], f"all of the output is in {log}"]))


def _shortened(line: str) -> str:
    return line if len(line) <= _WIDEST else f"{line[: _WIDEST - 105]} ... {line[-100:]}"
