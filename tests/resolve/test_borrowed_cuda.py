"""Wheels that load a CUDA which they do not require."""

import pytest

from gpuimage.spec import lock as locks

pytestmark = pytest.mark.real

ON_535 = ("--gpu", "a100", "--driver", "535.104")


def locked(gpuimage, recipe, *flags):
    gpuimage.write("gpuimage.toml", f'python = "3.12"\n{recipe}')
    done = gpuimage("lock", *flags)
    lock = locks.load(gpuimage.directory / "gpuimage.lock")
    return lock, {each.name: each.version for each in lock.pip}, done.stdout + done.stderr


def test_an_added_wheel_gets_the_release_for_the_locked_torchs_cuda(gpuimage):
    torch = 'frameworks = ["torch==2.10"]\n'
    locked(gpuimage, torch, *ON_535)
    _, versions, said = locked(gpuimage, torch + 'pip = ["onnxruntime-gpu"]', *ON_535)
    assert versions["onnxruntime-gpu"].startswith("1.26.") and "limit" not in said


def test_without_a_framework_volta_gets_its_last_cudnn(gpuimage):
    lock, versions, said = locked(gpuimage, 'pip = ["onnxruntime-gpu"]', "--gpu", "v100")
    assert (lock.stack.cudnn, versions["onnxruntime-gpu"][:5]) == ("9.10", "1.26.")
    assert "the newest cuDNN cannot run on V100" in said


@pytest.mark.parametrize("first", ["faster-whisper", "onnxruntime-gpu"])
def test_a_required_cpu_build_gives_way_to_the_gpu_build(gpuimage, first):
    second = {"faster-whisper", "onnxruntime-gpu"} - {first}
    locked(gpuimage, f"pip = {[first]}", *ON_535)
    versions = locked(gpuimage, f"pip = {[first, *second]}", *ON_535)[1]
    assert [name for name in versions if "onnxruntime" in name] == ["onnxruntime-gpu"]


def test_a_pin_holds_and_the_verdict_names_the_limit(gpuimage):
    recipe = 'frameworks = ["torch==2.10.0"]\npip = ["onnxruntime-gpu==1.27.0"]'
    assert "built for CUDA 13, not 12.8" in locked(gpuimage, recipe, *ON_535)[2]


def test_an_open_torch_takes_the_only_cuda_that_the_wheel_has(gpuimage):
    lock, _, _ = locked(gpuimage, 'frameworks = ["torch"]\npip = ["ctranslate2==4.9.5"]')
    assert lock.stack.cuda.startswith("12.")


def test_two_such_wheels_get_one_cuda(gpuimage):
    lock, versions, _ = locked(gpuimage, 'pip = ["ctranslate2", "onnxruntime-gpu"]', "--gpu", "l4")
    assert (lock.stack.cuda[:3], versions["onnxruntime-gpu"][:5]) == ("12.", "1.26.")


def test_without_a_framework_a_target_brings_cuda_and_cudnn(gpuimage):
    lock, _, said = locked(gpuimage, 'pip = ["ctranslate2==4.5.0"]')
    assert lock.stack.cuda is None and "ctranslate2 has no CUDA to load" in said
    (gpuimage.directory / "gpuimage.lock").unlink()
    lock, _, _ = locked(gpuimage, 'pip = ["ctranslate2==4.5.0"]', *ON_535)
    assert (lock.stack.cuda[:3], lock.stack.cudnn[:2]) == ("12.", "9.")
    again, _, _ = locked(gpuimage, 'pip = ["ctranslate2==4.5.0", "six"]')
    assert again.conda == lock.conda


@pytest.mark.parametrize(("name", "cuda"), [("mxnet-cu117", "11.8"), ("mxnet-cu110", "11.0")])
def test_mxnet_gets_what_it_links_and_a_numpy_that_it_imports_with(gpuimage, name, cuda):
    gpuimage.write("gpuimage.toml", f'pip = ["{name}"]')
    gpuimage("lock", *ON_535)
    lock = locks.load(gpuimage.directory / "gpuimage.lock")
    versions = {each.name: each.version for each in lock.pip + lock.conda}
    assert (versions[name], versions["numpy"], lock.stack.cuda) == ("1.9.1", "1.23.5", cuda)
    assert "nccl" in versions
