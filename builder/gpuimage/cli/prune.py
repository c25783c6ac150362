"""Free the space of images that nothing leads to any more, and of the cache. An image that a
running or submitted job needs is kept."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuimage import cleanup, console, files, paths
from gpuimage.cli import options
from gpuimage.cluster.schedulers import is_queued
from gpuimage.image import store
from gpuimage.image.store import Store
from gpuimage.runtime import root

Item = tuple[str, int]

# GPUIMAGE_CACHE may be a folder that also holds files of the user's, so only these are deleted.
_CACHED = {
    "parts": ("*.part", ".*.part.*", "verified-*.json", ".locks"),
    "downloads": ("[0-9a-f]" * 32 + "-*",),
    "bases": ("cache",),
    "repodata": ("*",),
    "uv": ("*-v[0-9]*",),
}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only tell what would be freed")
    parser.add_argument("--keep-cache", action="store_true", help="keep what makes rebuilds fast")
    options.add_json(parser)


def run(args: Namespace) -> None:
    own, really = store.own(), not args.dry_run
    with files.locked(own.root / ".lock"):
        items = list(_images(own, really))
    items += _leftovers(own.root, {"partial": ("*",)}, really)
    if not any(map(is_queued, own.pointers("holds"))):
        items.append(_emptied(own.root / "bundles", ("*",), really))
    if not args.keep_cache:
        items += _leftovers(paths.cache(), _CACHED, really)
    if really:
        items.append(("unpacked images", root.remove_idle(older_than=0)))
        staging = (own.root, paths.cache() / "parts", paths.tmp())
        items.append(("interrupted builds", sum(map(files.sweep, staging))))
    items = [item for item in items if item[1]]
    total = sum(size for _, size in items)
    if args.json:
        listed = [{"what": what, "bytes": size} for what, size in items]
        console.print_json({"freed": total, "items": listed})
    else:
        rows = [(console.size(size), what) for what, size in items]
        console.print_table([*rows, (console.size(total), "freed" if really else "would be freed")])


def _images(own: Store, really: bool) -> Iterator[Item]:
    for sha256 in sorted(set(own.digests()) - cleanup.wanted(own)):
        if user := cleanup.user_of(own, sha256):
            console.say(f"keeping image {sha256[:12]}, because {user}")
        else:
            size = cleanup.delete(own, sha256) if really else own.path(sha256).stat().st_size
            yield f"image {sha256[:12]}", size


def _leftovers(top: Path, patterns: Mapping[str, Sequence[str]], really: bool) -> list[Item]:
    if not (present := [name for name in patterns if (top / name).is_dir()]):
        return []
    with files.unused(top) as is_unused:
        if is_unused:
            return [_emptied(top / name, patterns[name], really) for name in present]
    console.say(f"keeping the working files in {top}, because a pull or a build is using it")
    return []


def _emptied(folder: Path, patterns: Sequence[str], really: bool) -> Item:
    size = 0
    for path in {path for pattern in patterns for path in folder.glob(pattern)}:
        is_tree = path.is_dir() and not path.is_symlink()
        size += files.tree_size(path) if is_tree else path.lstat().st_size
        if really:
            files.remove_tree(path) if is_tree else path.unlink()
    return str(folder), size
