"""The entries of a pylock.toml, in which uv gives its answers and takes our preferences."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.utils import parse_wheel_filename

from gpuimage.host import files
from gpuimage.host.errors import Error
from gpuimage.host.secrets import redact
from gpuimage.resolve import wheel_tags
from gpuimage.spec.lock import Package


class LocalPackage(NamedTuple):
    """A directory or archive of the user's own, listed under `local` or `editable`."""

    kind: str
    listed_as: str
    path: Path
    digest: str


def preferences(packages: Iterable[Package]) -> str:
    """Return a pylock.toml of these versions: uv prefers those in its output file."""
    entries = [{"name": package.name, "version": package.version} for package in packages]
    return tomlkit.dumps({"lock-version": "1.0", "created-by": "gpuimage", "packages": entries})


def local_package(
    entry: dict[str, Any], local: Sequence[LocalPackage], base: Path
) -> Package | None:
    written = (entry.get("directory") or entry.get("archive") or {}).get("path")
    for each in local:
        if written is not None and (base / written).resolve() == each.path:
            version = entry.get("version", "0")
            return Package(
                entry["name"], version, each.kind, each.kind, each.digest, url=each.listed_as
            )
    return None


def linked_package(
    entry: dict[str, Any], link: str | None, earlier: dict[tuple[str, str], Package]
) -> Package | None:
    """Return the package of a git repository or a direct URL."""
    name, version = entry["name"], entry.get("version", "0")
    if git := entry.get("vcs"):
        url = f"git+{redact(git['url'])}@{git['commit-id']}"
        url += f"#subdirectory={git['subdirectory']}" if "subdirectory" in git else ""
        kept = earlier.get((name, version))
        asked = files.fingerprint(link)[:12]  # a branch stays at its locked commit
        return (
            kept if kept and kept.file == asked else Package(name, version, "url", asked, url=url)
        )
    if archive := entry.get("archive"):
        url = link or redact(archive["url"])
        return Package(name, version, "url", file_name({"url": url}), sha256_of(archive), url=url)
    return None


def ranks(wheel: dict[str, Any], python: str) -> list[tuple[int, int]]:
    return sorted(wheel_tags.ranks(parse_wheel_filename(file_name(wheel))[3], python))


def file_name(file: dict[str, Any]) -> str:
    return str(
        file.get("name") or Path(unquote(urlsplit(file.get("url") or file["path"]).path)).name
    )


def sha256_of(file: dict[str, Any]) -> str:
    if sha256 := file.get("hashes", {}).get("sha256"):
        return str(sha256)
    raise Error(f"the index gives no SHA-256 for {file_name(file)}", "use a mirror that does")
