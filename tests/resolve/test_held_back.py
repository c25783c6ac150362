"""Releases that a lock avoids, although their metadata allows them."""

import pytest

from support.locking import lock, versions

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("loopback_mirrors")]


@pytest.mark.parametrize(("wanted", "headless"), [("", "4.5"), (">=4.6", "4.6")])
def test_the_wheels_of_opencv_take_one_version_if_they_can(gpuimage, server, wanted, headless):
    for version in ("4.5", "4.6"):
        server.publish("opencv-python", version, at="/pypi")
        server.publish("opencv-python-headless", version, at="/pypi")
    server.publish("top", "1", requires=[f"opencv-python-headless{wanted}"], at="/pypi")
    lock(gpuimage, 'pip = ["top", "opencv-python==4.5"]')
    assert versions(gpuimage)["opencv-python-headless"] == headless


def test_a_requirement_that_metadata_leaves_out_is_kept(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'pip = ["pyarrow", "numpy<2"]')
    assert versions(gpuimage)["pyarrow"].startswith("25.")


def test_a_requirement_that_a_package_forgot_is_locked(gpuimage, server):
    server.publish("kaggle", "2.2.5", at="/pypi")
    server.publish("six", "1.17.0", at="/pypi")
    lock(gpuimage, 'pip = ["kaggle"]')
    assert versions(gpuimage) == {"kaggle": "2.2.5", "six": "1.17.0"}


def test_pyrenders_pin_does_not_hold_pyopengl_back(gpuimage, server):
    server.publish("pyrender", "0.1.45", requires=["pyopengl==3.1.0"], at="/pypi")
    for version in ("3.1.0", "3.1.10"):
        server.publish("pyopengl", version, at="/pypi")
    lock(gpuimage, 'pip = ["pyrender"]')
    assert versions(gpuimage) == {"pyrender": "0.1.45", "pyopengl": "3.1.10"}


def test_tensorflow_addons_is_held_to_a_release_for_that_tensorflow(gpuimage):
    del gpuimage.env["GPUIMAGE_SITE"]
    gpuimage.write("gpuimage.toml", 'frameworks = ["tensorflow==2.1"]\npip = ["tensorflow-addons"]')
    gpuimage("lock")
    assert versions(gpuimage)["tensorflow-addons"] == "0.9.1"


@pytest.mark.parametrize(("pin", "numpy"), [("", "2.4.0"), (', "numpy==2.5.2"', "2.5.2")])
def test_numpy_stays_below_a_release_that_breaks_numba_cuda(gpuimage, server, pin, numpy):
    for version in ("2.4.0", "2.5.2"):
        server.publish("numpy", version, at="/pypi")
    server.publish("numba-cuda", "0.30.4", requires=["numpy"], at="/pypi")
    lock(gpuimage, f'pip = ["numba-cuda"{pin}]')
    assert versions(gpuimage)["numpy"] == numpy


@pytest.mark.parametrize(
    ("requires", "locked"), [("compiler", ("2.0", "1.0")), ("compiler==2.0b1", ("2.0b1", "2.0"))]
)
def test_a_beta_that_lacks_its_releases_cap_is_passed_over(gpuimage, server, requires, locked):
    for version in ("1.0", "2.0"):
        server.publish("arrays", version, at="/pypi")
    server.publish("compiler", "2.0b1", requires=["arrays"], at="/pypi")
    server.publish("compiler", "2.0", requires=["arrays<2"], at="/pypi")
    server.publish("audio", "1.0", requires=[requires], at="/pypi")
    lock(gpuimage, 'pip = ["arrays", "audio"]')
    assert (versions(gpuimage)["compiler"], versions(gpuimage)["arrays"]) == locked


@pytest.mark.parametrize(("more", "locked"), [("av", "18.1.1"), ("av>=19", "19.0.0")])
def test_a_package_is_held_back_from_a_known_fault_if_it_can_be(gpuimage, server, more, locked):
    server.publish("faster-whisper", "1.2.1", requires=["av"], at="/pypi")
    for version in ("18.1.1", "19.0.0"):
        server.publish("av", version, at="/pypi")
    lock(gpuimage, f'pip = ["faster-whisper", "{more}"]')
    assert versions(gpuimage)["av"] == locked


def test_a_release_that_rests_on_a_placeholder_is_passed_over(gpuimage, server):
    server.publish("xformers", "0.0.35", at="/pypi")
    server.publish("xformers", "0.0.36", requires=["mslk"], at="/pypi")
    server.publish("mslk", "0.0.0", at="/pypi")
    server.publish("tuner", "1.0", requires=["xformers"], at="/pypi")
    lock(gpuimage, 'pip = ["tuner"]')
    assert versions(gpuimage) == {"tuner": "1.0", "xformers": "0.0.35"}


def test_jax_is_held_back_for_flax(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'frameworks = ["jax<0.12.3"]\npip = ["flax==0.12.12"]')
    assert "jax<0.12.2, since flax 0.12.12" in gpuimage("lock").stderr
    assert versions(gpuimage)["jax"] == "0.12.1"


def test_jax_is_held_back_for_the_projects_pallas_kernels(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'frameworks = ["jax<0.12.3"]')
    gpuimage("lock")
    assert versions(gpuimage)["jax"] == "0.12.2" and "scipy" in versions(gpuimage)
    gpuimage.write("kernel.py", "from jax.experimental import pallas as pl\npl.pallas_call(f)")
    assert "jax<0.12.2, since your code uses Pallas" in gpuimage("lock", "--update").stderr
    assert versions(gpuimage)["jax"] == "0.12.1"
    gpuimage.write("gpuimage.toml", 'frameworks = ["jax==0.12.2"]')
    assert "warning: jax 0.12.2 has dropped Pallas" in gpuimage("lock").stderr


def test_jax_gets_the_absl_that_its_pallas_imports(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'frameworks = ["jax==0.10.2"]')
    gpuimage("lock")
    assert "absl-py" in versions(gpuimage)


def test_one_fault_that_must_stay_does_not_keep_another(gpuimage, server):
    server.publish("faster-whisper", "1.2.1", requires=["av"], at="/pypi")
    server.publish("numba-cuda", "0.30.4", requires=["numpy"], at="/pypi")
    for name, version in (("av", "19.0.0"), ("numpy", "2.4.0"), ("numpy", "2.5.0")):
        server.publish(name, version, at="/pypi")
    lock(gpuimage, 'pip = ["faster-whisper", "numba-cuda"]')
    assert (versions(gpuimage)["av"], versions(gpuimage)["numpy"]) == ("19.0.0", "2.4.0")


@pytest.mark.parametrize(
    ("arrays", "locked"), [("arrays", ("3.0", "1.0")), ("arrays>=2", ("0.1", "2.0"))]
)
def test_a_long_outdated_release_is_no_way_out_of_a_conflict(gpuimage, server, arrays, locked):
    for version in ("1.0", "2.0"):
        server.publish("arrays", version, at="/pypi")
    server.publish("kernels", "0.1", at="/pypi")
    server.publish("kernels", "3.0", requires=["arrays<2"], at="/pypi")
    server.date("kernels", "2020-01-01", "2024-01-01", at="/pypi")
    lock(gpuimage, f'pip = ["{arrays}", "kernels"]')
    assert (versions(gpuimage)["kernels"], versions(gpuimage)["arrays"]) == locked


def test_numpy_gives_way_wherever_it_is_listed(gpuimage, server):
    for version in ("1.0", "2.0"):
        server.publish("numpy", version, at="/pypi")
    server.publish("audio", "0.1", at="/pypi")
    server.publish("audio", "1.0", requires=["numpy<2"], at="/pypi")
    lock(gpuimage, 'pip = ["numpy", "audio"]')
    assert versions(gpuimage) == {"audio": "1.0", "numpy": "1.0"}


def test_a_locked_release_stays_however_outdated(gpuimage, server):
    server.publish("kernels", "0.1", at="/pypi")
    lock(gpuimage, 'pip = ["kernels"]')
    server.publish("kernels", "3.0", at="/pypi")
    server.date("kernels", "2020-01-01", "2024-01-01", at="/pypi")
    server.publish("plots", "1.0", at="/pypi")
    lock(gpuimage, 'pip = ["plots", "kernels"]')
    assert versions(gpuimage) == {"kernels": "0.1", "plots": "1.0"}


def test_torch_is_held_back_for_a_package_that_needs_torchscript_unless_it_is_pinned(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'python = "3.12"\nframeworks = ["torch{}"]\npip = ["torch-geometric==2.8.1"]'
    gpuimage.write("gpuimage.toml", recipe.format(""))
    assert "torch<2.16, since torch-geometric 2.8.1" in gpuimage("lock").stderr
    assert versions(gpuimage)["torch"].startswith("2.15.")
    gpuimage.write("gpuimage.toml", recipe.format("==2.16.0"))
    result = gpuimage("lock", "--gpu", "a100")
    assert "needs TorchScript" in result.stdout + result.stderr
    assert versions(gpuimage)["torch"] == "2.16.0"


@pytest.mark.parametrize(
    ("target", "release"), [("v100", "3.2"), ("a100 --driver 535", "3.3"), ("a100", "3.4")]
)
def test_xgboost_is_a_release_that_the_target_runs(gpuimage, server, target, release):
    for version in ("3.2", "3.3", "3.4"):
        server.publish("xgboost", version, at="/pypi")
    gpuimage.write("gpuimage.toml", 'pip = ["xgboost"]')
    gpuimage("lock", "--gpu", *target.split())
    assert versions(gpuimage)["xgboost"] == release


def test_a_pinned_xgboost_that_has_dropped_the_card_is_a_limit(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'frameworks = ["cupy"]\npip = ["xgboost==3.3.0"]')
    (gpu,) = gpuimage.json("lock", "--gpu", "v100")["gpus"]
    assert "XGBoost on the GPU" in [limit["feature"] for limit in gpu["limits"]]


def test_condas_torchaudio_is_named_as_the_cause_of_an_old_torch(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'conda = ["pytorch", "torchvision", "torchaudio"]')
    said = gpuimage("lock").stderr
    assert "move it from `conda` to `pip`" in said
    assert "warning: torchaudio is conda-forge's CPU build" in said
