"""What a recipe asks for."""

from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from gpuimage.host.errors import Error
from gpuimage.resolve.request import parse_recipe
from gpuimage.spec.recipe import Recipe


def with_conda(*specs):
    return parse_recipe(Recipe("study", conda=specs), Path(), {})


@pytest.mark.parametrize(
    ("spec", "name", "versions"),
    [
        ("pytorch", "torch", ""),
        ("pytorch=2.1", "torch", "==2.1.*"),
        ("pytorch=2", "torch", "==2.*"),
        ("pytorch 2.1.*", "torch", "==2.1.*"),
        ("pytorch==2.1.2", "torch", "==2.1.2"),
        ("pytorch>=2.1,<2.4", "torch", ">=2.1,<2.4"),
        ("pytorch 2.1.*,>2.1.0", "torch", "==2.1.*,>2.1.0"),
        ("pytorch=*=cuda*", "torch", ""),
        ("pytorch-gpu=2.1.2=cuda118*", "torch", "==2.1.2"),
        ("tensorflow-gpu=2.4", "tensorflow", "==2.4.*"),
        ("jaxlib=0.4.30", "jax", "==0.4.30.*"),
        ("cupy=13.*", "cupy", "==13.*"),
    ],
)
def test_a_framework_under_conda_becomes_a_layer(spec, name, versions):
    request = with_conda(spec, "scipy=1.11")
    assert request.frameworks == {name: SpecifierSet(versions)}
    assert request.conda == ("scipy=1.11",)


def test_alternatives_of_a_framework_are_refused_as_they_were_typed():
    with pytest.raises(Error, match=r"'pytorch=2.1\|2.2' offers alternatives"):
        with_conda("pytorch=2.1|2.2")
