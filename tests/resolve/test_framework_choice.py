"""Frameworks that other packages constrain, and their CPU builds."""

import pytest

from support.locking import LINUX, lock, versions

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("loopback_mirrors")]


def test_a_pin_moves_below_a_cap_that_the_framework_requires(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'frameworks = ["torch==2.0.1"]\npip = ["numpy==2.0.2"]'
    assert "gpuimage add numpy==1.26.4" in lock(gpuimage, recipe, status=1)
    assert "requires numpy<2" in lock(gpuimage, f"{recipe}\nloose_pins = true")
    assert versions(gpuimage)["numpy"] == "1.26.4"


def test_two_pins_of_a_framework_are_named(gpuimage):
    said = lock(gpuimage, 'frameworks = ["torch==2.6"]\npip = ["torch==2.4.1"]', 1)
    assert "torch is pinned more than once: ==2.4.1 and ==2.6.*" in said


def test_old_jax_locks_from_its_own_page(gpuimage, server):
    build = "0.4.13+cuda12.cudnn89"
    server.publish("jax", "0.4.13", requires=[f"jaxlib=={build}", "scipy"], at="/pypi")
    server.publish("jaxlib", "0.4.13", tag=LINUX, at="/pypi")
    server.publish("jaxlib", build, tag=LINUX, at="/page")
    for version in ("1.12.0", "1.13.0"):
        server.publish("scipy", version, at="/pypi")
    server.files["/jax_cuda_releases.html"] = server.files["/page/jaxlib/"]
    recipe = 'frameworks = ["jax==0.4.13"]'
    said = lock(gpuimage, recipe, status=1)
    assert "only on JAX's own index, jax_cuda_releases.html" in said and "find_links" in said
    lock(gpuimage, f'{recipe}\nfind_links = ["{server.url}/jax_cuda_releases.html"]')
    assert versions(gpuimage) == {"jax": "0.4.13", "jaxlib": build, "scipy": "1.12.0"}
    said = gpuimage("check", "gpuimage.toml", "--gpu", "rtx5090", status=1).stdout
    assert "compiles for sm_90a on Blackwell" in said


def test_a_pin_that_the_newest_jax_excludes_chooses_an_older_one(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'frameworks = ["jax"]\npip = ["numpy<2"]')
    said = gpuimage("lock", "--gpu", "a100", "--driver", "570").stderr
    assert "depends on numpy>=2" in said and "nothing newer" not in said
    assert versions(gpuimage)["numpy"].startswith("1.")
    assert "jax-cuda12-plugin" in versions(gpuimage)


def test_jax_0_4_35_gets_a_ptxas_wheel_that_it_can_import(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'frameworks = ["jax==0.4.35"]')
    assert versions(gpuimage)["nvidia-cuda-nvcc-cu12"].startswith("12.8.")


@pytest.mark.slow
def test_torch_and_tensorflow_lock_although_their_newest_releases_conflict(gpuimage):
    gpuimage.write("site.toml", '[mirrors]\npytorch = "http://127.0.0.1:1"')
    lock(gpuimage, 'frameworks = ["torch", "tensorflow"]')
    assert {"torch", "tensorflow", "nvidia-nccl-cu12"} <= versions(gpuimage).keys()
    said = lock(gpuimage, 'frameworks = ["torch==2.10", "tensorflow==2.22"]', status=1)
    assert "build one image for each" in said


def test_without_a_target_the_way_round_pytorchs_index_is_no_older_cuda(gpuimage):
    gpuimage.write("site.toml", '[mirrors]\npytorch = "http://127.0.0.1:1"')
    gpuimage.write("gpuimage.toml", 'frameworks = ["torch==1.11.0"]\ncuda = "11.3"')
    assert "--cuda 11." in gpuimage("lock", status=1).stderr.partition("Without that index")[2]


def test_tensorflow_2_12_does_without_the_jax_that_it_requires(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'frameworks = ["tensorflow==2.12"]')
    assert versions(gpuimage)["tensorflow"] == "2.12.1" and "jax" not in versions(gpuimage)


def test_a_cpu_only_framework_is_named_by_the_lock_and_the_verdict(gpuimage, server):
    server.publish("jax", "0.6.0", at="/pypi")
    server.publish("absl-py", "2.0", at="/pypi")
    assert "warning: jax is a CPU build" in lock(gpuimage, 'pip = ["jax"]\ncpu_only = ["jax"]')
    gpuimage("build")
    assert gpuimage("run", "--cpu", "printenv", "JAX_PLATFORMS").stdout == "cpu\n"
    name = gpuimage.directory.name
    assert "jax is a CPU-only build" in gpuimage("check", name, "--gpu", "a100", status=1).stdout


def test_cpu_only_tensorflow_is_not_installed_twice(gpuimage, server):
    server.publish("tensorflow", "2.16.1", at="/pypi")
    server.publish("tensorflow-cpu", "2.16.1", at="/pypi")
    server.publish("addon", "1", requires=["tensorflow"], at="/pypi")
    lock(gpuimage, 'pip = ["tensorflow==2.16.1"]\ncpu_only = ["tensorflow"]')
    assert versions(gpuimage) == {"tensorflow-cpu": "2.16.1"}
    recipe = 'pip = ["tensorflow", "addon"]\ncpu_only = ["tensorflow"]'
    lock(gpuimage, recipe)
    assert versions(gpuimage) == {"addon": "1", "tensorflow-cpu": "2.16.1"}
    server.publish("tensorflow", "2.17.0", at="/pypi")
    server.publish("other", "1", requires=["tensorflow>=2.17"], at="/pypi")
    said = lock(gpuimage, recipe.replace("addon", "other"), status=1)
    assert "another package requires tensorflow" in said


@pytest.mark.parametrize("wanted", ["~=2.0", "==2.*"])
def test_a_range_from_an_early_tensorflow_on_takes_the_cpu_package(gpuimage, server, wanted):
    server.publish("tensorflow", "2.16.1", at="/pypi")
    server.publish("tensorflow-cpu", "2.16.1", at="/pypi")
    lock(gpuimage, f'pip = ["tensorflow{wanted}"]\ncpu_only = ["tensorflow"]')
    assert versions(gpuimage) == {"tensorflow-cpu": "2.16.1"}


def test_an_early_tensorflow_is_its_own_cpu_build(gpuimage, server):
    server.publish("tensorflow", "2.0.0", at="/pypi")
    server.publish("addon", "1", requires=["tensorflow"], at="/pypi")
    said = lock(gpuimage, 'pip = ["tensorflow==2.0.0", "addon"]\ncpu_only = ["tensorflow"]')
    assert "tensorflow is a CPU build" in said and versions(gpuimage)["tensorflow"] == "2.0.0"


@pytest.mark.slow
def test_condas_torchvision_and_typing_extensions_yield_to_two_frameworks(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'frameworks = ["tensorflow==2.13.1", "torch==2.1.2"]\npip = ["torchvision==0.16.2"]'
    gpuimage.write("gpuimage.toml", f'{recipe}\ncuda = "11.8"\nloose_pins = true')
    assert "took torchvision==0.16.*" in gpuimage("lock").stderr
    found = versions(gpuimage, "conda")
    assert found["torchvision"].startswith("0.16.") and found["typing_extensions"] < "4.6"


def test_torchvision_follows_a_pinned_torch_and_leads_an_open_one(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'loose_pins = true\nframeworks = ["{}"]\npip = ["torchvision==0.15.2", {}]'
    assert "0.15.2 is for another torch" in lock(gpuimage, recipe.format("torch==2.6", ""))
    assert versions(gpuimage)["torchvision"] == "0.21.0"
    (gpuimage.directory / "gpuimage.lock").unlink()
    lock(gpuimage, recipe.format("torch", '"requests==2.31.0", "idna==2.0"'))
    assert (versions(gpuimage)["torch"], versions(gpuimage)["idna"]) == ("2.0.1", "2.5")


def test_packages_that_require_an_old_jax_name_its_index(gpuimage, server):
    for version in ("0.2.26", "0.6.2"):
        server.publish("jax", version, at="/pypi")
    server.publish("jaxlib", "0.6.2", tag=LINUX, at="/pypi")
    server.publish("addon", "1", requires=["jax<0.3"], at="/pypi")
    said = lock(gpuimage, 'frameworks = ["jax"]\npip = ["addon"]', status=1)
    assert "no later jax than 0.2.26" in said and "JAX's own index" in said


def test_an_open_torch_moves_on_to_a_cuda_with_an_nvcc(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'frameworks = ["torch"]\npip = ["torch-scatter"]\nas_of = ">=2021-06-01"'
    gpuimage.write("gpuimage.toml", recipe)
    assert (
        "no nvcc for CUDA 10.2" in gpuimage("lock", "--gpu=v100", "--driver=470", status=1).stderr
    )
    assert "torch-scatter needs an nvcc" in gpuimage("lock", "--gpu=v100", "--driver=535").stderr
    assert versions(gpuimage)["torch"] == "2.1.1"


@pytest.mark.slow
def test_xformers_follows_a_pinned_torch(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'frameworks = ["torch==1.13.1"]\npip = ["xformers==0.0.20"]\nloose_pins = true'
    gpuimage.write("gpuimage.toml", recipe)
    assert "0.0.20 is for another torch" in gpuimage("lock").stderr
    assert versions(gpuimage)["xformers"] == "0.0.16"
