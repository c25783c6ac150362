"""What a recipe asks for."""

from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from gpuimage.host.errors import Error
from gpuimage.resolve.request import parse_recipe
from gpuimage.spec.recipe import Recipe


def parsed(**keys):
    return parse_recipe(Recipe("study", **keys), Path(), {})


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
    request = parsed(conda=(spec, "scipy=1.11"))
    assert request.frameworks == {name: SpecifierSet(versions)}
    assert request.conda == ("scipy=1.11",)


@pytest.mark.parametrize(
    ("keys", "cuda"),
    [
        ({"pip": ("jax[cuda12]",)}, "12"),
        ({"pip": ("jax[cuda12_pip]==0.4.30",)}, "12"),
        ({"frameworks": ("jax[cuda13]",)}, "13"),
        ({"pip": ("cupy-cuda11x==12.3.0",)}, "11"),
        ({"pip": ("cupy-cuda116",)}, "11.6"),
        ({"pip": ("cupy-cuda12x", "torch==2.1.0+cu121")}, "12.1"),
        ({"conda": ("pytorch=2.1", "pytorch-cuda=12.1")}, "12.1"),
        ({"conda": ("pytorch=2.5.1=*cuda118*",)}, "11"),
        ({"conda": ("pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0",)}, "11"),
        ({"pip": ("jax[cuda12]",), "cuda": "13"}, "13"),
        ({"pip": ("jax[cuda]", "cupy"), "conda": ("pytorch=*=cuda*",)}, None),
    ],
)
def test_a_frameworks_spelling_pins_the_cuda_unless_the_recipe_does(keys, cuda):
    request = parsed(**keys)
    assert (request.cuda, request.pip, request.conda) == (cuda, (), ())


@pytest.mark.parametrize(
    ("other", "python"),
    [("sys_platform == 'darwin'", None), ("python_version < '3.9'", "3.11")],
)
def test_a_framework_for_another_platform_is_passed_over(other, python):
    pip = (f"torch==2.4.1; {other}", "torch==2.6.0; sys_platform == 'linux'")
    assert parsed(pip=pip, python=python).frameworks == {"torch": SpecifierSet("==2.6.0")}


def test_a_framework_keeps_the_extras_that_are_not_for_a_device():
    request = parsed(pip=("jax[cuda12,k8s]==0.6.2", "tensorflow[and-cuda]", "cupy[all]"))
    assert list(map(str, request.pip)) == ["jax[k8s]"]


def test_torchs_companions_lose_their_label():
    request = parsed(pip=("torch==2.5.1+cu124", "torchvision==0.20.1+cu124", "ops==1+cu124"))
    assert list(map(str, request.pip)) == ["torchvision==0.20.1", "ops==1+cu124"]


def test_a_framework_stands_in_for_an_unpinned_cudatoolkit():
    assert parsed(conda=("cudatoolkit", "pytorch")).conda == ()
    assert parsed(conda=("cudatoolkit=11.8", "pytorch")).conda == ("cudatoolkit=11.8",)
    assert parsed(conda=("cudatoolkit",)).conda == ("cudatoolkit",)


@pytest.mark.parametrize(("own", "taken"), [("", "==2.15.1"), ("==2.14.1", "==2.14.1")])
def test_an_open_framework_takes_the_pin_of_its_cpu_build(own, taken):
    request = parsed(frameworks=(f"tensorflow{own}",), pip=("tensorflow-cpu==2.15.1",))
    assert (request.frameworks, request.pip) == ({"tensorflow": SpecifierSet(taken)}, ())


def test_a_cpu_build_beside_its_gpu_build_is_left_out():
    request = parsed(pip=("onnxruntime", "onnxruntime-gpu", "faiss-cpu"))
    assert request.names == ("faiss-cpu", "onnxruntime-gpu")


def test_torchs_cpu_build_is_refused_by_its_suffix():
    with pytest.raises(Error, match="is not a CUDA build") as caught:
        parsed(pip=("torch==2.6.0+cpu",))
    assert caught.value.hint == "drop its +cpu"


def test_alternatives_of_a_framework_are_refused_as_they_were_typed():
    with pytest.raises(Error, match=r"'pytorch=2.1\|2.2' offers alternatives"):
        parsed(conda=("pytorch=2.1|2.2",))
