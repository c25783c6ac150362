"""Rewrite the table of conda-forge's CUDA builds of PyTorch, by which `init` judges a recipe."""

from collections import defaultdict
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuimage import conda, importers
from gpuimage.resolve.catalog import Indexes
from gpuimage.resolve.wheels import WheelResolver
from gpuimage.sources import Sources
from gpuimage.spec.site import Site

HEADER = """\
# conda-forge's CUDA builds of frameworks, newest first, so that `init` can judge a recipe with no
# network. Source: the channel's index, through scripts/refresh_releases.py.
# It may lack builds; `lock` asks the channel itself.
package,versions,build,cuda,cudnn,oldest_python,newest_python
"""

origin = Sources.of(Site())
indexes = Indexes(origin, conda.Channel(origin), WheelResolver(origin, None))
alike = defaultdict(list)
for each in indexes.conda_releases("pytorch", SpecifierSet()):
    alike[each.build, each.cuda, each.cudnn, each.pythons[-1], each.pythons[0]].append(each.version)
rows = (",".join(["pytorch", " ".join(versions), *rest]) + "\n" for rest, versions in alike.items())
Path(importers.__file__).with_name("data").joinpath("conda_releases.csv").write_text(
    HEADER + "".join(rows)
)
