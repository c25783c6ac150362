"""The Jinja templates of definitions, job scripts and module files."""

from collections.abc import Callable, Mapping

import jinja2

from gpuimage import paths


def render(name: str, filters: Mapping[str, Callable[[str], str]], /, **values: object) -> str:
    """`filters` are the format's ways of quoting; nothing is quoted unless the template says so."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(paths.PACKAGE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name).render(values)
