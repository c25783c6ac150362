"""Free the space of images that nothing leads to any more, and of the cache. An image that a
running or submitted job needs is kept."""

import fcntl
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from gpuimage import console, files, paths
from gpuimage.cli import options
from gpuimage.cluster.schedulers import is_queued
from gpuimage.image import cleanup, store
from gpuimage.image.store import Store
from gpuimage.runtime import root

Item = tuple[str, int]
_CACHED = ("parts", "downloads", "uv", "repodata", "huggingface")


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only tell what would be freed")
    parser.add_argument("--keep-cache", action="store_true", help="keep what makes rebuilds fast")
    options.add_json(parser)


def run(args: Namespace) -> None:
    own, really = store.own(), not args.dry_run
    with files.locked(own.root / ".lock"):
        items = list(_images(own, really))
    leftovers = [own.root / "partial"]
    if not any(map(is_queued, own.pointers("holds"))):
        leftovers.append(own.root / "bundles")
    items += _folders(leftovers, really)
    if not args.keep_cache:
        items += _cache(really)
    if really:
        items.append(("unpacked images", root.remove_idle(older_than=0)))
        items += (("interrupted builds", files.sweep(each)) for each in (own.root, paths.tmp()))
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
        if user := cleanup.user_of(own, sha256, is_queued):
            console.say(f"keeping image {sha256[:12]}, because {user}")
        else:
            size = cleanup.delete(own, sha256) if really else own.path(sha256).stat().st_size
            yield f"image {sha256[:12]}", size


def _cache(really: bool) -> list[Item]:
    if not paths.cache().is_dir():
        return []
    with (paths.cache() / ".in-use").open("a") as file:
        if files.try_lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB):
            return _folders([paths.cache() / name for name in _CACHED], really)
    console.say("keeping the cache, because a build is using it")
    return []


def _folders(folders: list[Path], really: bool) -> list[Item]:
    items = [(str(folder), files.tree_size(folder)) for folder in folders]
    for folder in folders if really else ():
        files.remove_tree(folder)
    return items
