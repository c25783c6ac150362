"""Write a recipe with a comment on each key, followed by the notes of its import."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from gpuimage.host import console
from gpuimage.importers.draft import Note
from gpuimage.spec.document import to_toml
from gpuimage.spec.recipe import FORMAT, Recipe

# A key's comment, and the example to show if it is unset.
_KEYS = {
    "name": ("The image's name.", None),
    "frameworks": ("tensorflow, torch, jax or cupy. Each brings its CUDA.", '["torch==2.6"]'),
    "python": ("Unpinned versions are chosen to suit the site's GPUs.", '"3.12"'),
    "cuda": (None, '"12.4"'),
    "cudnn": (None, '"9.1"'),
    "as_of": (
        'Unpinned packages are taken as they were on this day, or at the time of the "pins".',
        '"2025-06-30"',
    ),
    "pip": ("From PyPI. `gpuimage add SPEC` adds one.", '["scipy>=1.5"]'),
    "loose_pins": ("A pin that cannot be kept moves to the nearest release, with a warning.", None),
    "cpu_only": ("These are installed without CUDA, and will not use the GPU.", None),
    "conda": ("From conda-forge: tools and libraries.", '["ffmpeg"]'),
    "indexes": ("Package indexes besides PyPI. Passwords belong in ~/.netrc.", None),
    "find_links": ("Pages that link to wheels.", None),
    "editable": ("Your own code. Its source is bind-mounted at run time.", '["."]'),
    "local": ("Directories and wheels that are installed into the image.", None),
    "env": ("Variables that every program in the image gets.", None),
}


def commented(recipe: Recipe, notes: Iterable[Note]) -> str:
    """Return the text of the recipe's file. An unset key appears as a commented example."""
    lines = ["# `gpuimage build` makes an image of this.", f"format = {FORMAT}"]
    values = asdict(recipe)
    for key, (comment, example) in _KEYS.items():
        if values[key] or example:
            lines += ["", f"# {comment}"] if comment else []
            lines.append(to_toml({key: values[key]}).strip() or f"# {key} = {example}")
    if decisions := list(grouped(notes)):
        lines += ["", "# Notes from `gpuimage init`:", *(f"# {line}" for line in decisions)]
    return "\n".join(lines) + "\n"


def grouped(notes: Iterable[Note]) -> Iterator[str]:
    """Yield the wrapped lines of a list with one item for each decision and its subjects."""
    subjects: dict[str, list[str]] = {}
    for note in notes:
        subjects.setdefault(note.decision, []).append(note.subject)
    for decision, each in subjects.items():
        yield from textwrap.wrap(
            console.printable(f"{', '.join(each)}: {decision}"),
            98,
            initial_indent="- ",
            subsequent_indent="  ",
            break_on_hyphens=False,
            break_long_words=False,
        )
