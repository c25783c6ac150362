"""Frameworks and plugins that have what they need installed, and still do not use the card."""

import pytest

from gpuimage.compat import linker_cache, models
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment, foreign, jax_ptxas, libdevice
from gpuimage.image import manifest
from support.binaries import Environment, fatbin, library, write

OPENED = ("cudart.so.12", "cublas.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12")
WHEELS = {f"nvidia/all/lib/lib{each}" for each in (*OPENED, "cudnn.so.8")}


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(linker_cache, "PATH", tmp_path / "none")
    monkeypatch.setattr(libdevice, "SYSTEM", tmp_path)
    return Environment(tmp_path / "image/env")


def verdict(env, card="a100", driver=None):
    stored = manifest.parse(environment.read(env.prefix).to_json(), "it")
    return judge(stored.needs, models.gpu(card, driver))


def built(targets, cuda, **options):
    return library(section=fatbin(targets, cuda=cuda), **options)


def tensorflow(env, version="2.16.1"):
    core = built("sm80", 123, run_path="$ORIGIN/../nvidia/all/lib")
    env.pip("tensorflow", version, {"tensorflow/libtensorflow_framework.so.2": core})
    env.pip("nvidia-cuda-runtime-cu12", "12.3.101", dict.fromkeys(WHEELS, library()))
    write(env.site, {"nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": "BC"})


def test_a_tensorflow_that_overlooks_the_wheels_fails(env, capsys):
    """tensorflow/tensorflow#63362."""
    tensorflow(env)
    found = verdict(env)
    assert found.fails and "on LD_LIBRARY_PATH: 2.16.1 does not find" in found.reasons[-1]
    assert not capsys.readouterr().err
    assert not foreign.of_tree(env.prefix.parent, "image").missing


@pytest.mark.parametrize("way", ["release", "variable", "links", "activation"])
def test_each_way_to_the_wheels_is_accepted(env, monkeypatch, way):
    tensorflow(env, "2.16.2" if way == "release" else "2.16.1")
    if way == "variable":
        monkeypatch.setenv("LD_LIBRARY_PATH", str(env.site / "nvidia/all/lib"))
    if way == "activation":
        write(env.prefix, {"bin/activate": "export LD_LIBRARY_PATH=$NVIDIA_DIR/all/lib"})
    for each in WHEELS if way == "links" else ():
        (env.site / "tensorflow" / each.rpartition("/")[2]).symlink_to(env.site / each)
    found = verdict(env)
    assert (found.outcome, found.limits) == ("runs", ())


def test_beside_another_framework_the_overlooked_wheels_are_a_limit(env):
    tensorflow(env)
    env.torch()
    found = verdict(env)
    assert found.outcome == "runs"
    assert [each.feature for each in found.limits] == ["tensorflow (LD_LIBRARY_PATH)"]


def test_a_bundled_cudnn_stub_overlooks_the_wheels(env, monkeypatch):
    """OpenNMT/CTranslate2#1826."""
    stub = "libcudnn-74a4c495.so.9.1.0"
    files = {"speech.libs/libspeech.so": built("sm80", 122, needs=(stub,))}
    env.pip("speech", "4.5.0", files | {f"speech.libs/{stub}": library()})
    part = {"nvidia/cudnn/lib/libcudnn_ops.so.9": built("sm80", 122)}
    env.pip("nvidia-cudnn-cu12", "9.1.0.70", part)
    alone = verdict(env)
    assert alone.outcome == "unknown" and "does not find libcudnn_ops.so.9" in alone.reasons[0]
    env.torch()
    assert [each.feature for each in verdict(env).limits] == ["speech (LD_LIBRARY_PATH)"]
    assert not judge(foreign.of_tree(env.prefix.parent, "image").needs, alone.gpu).limits
    monkeypatch.setenv("LD_LIBRARY_PATH", str(env.site / "nvidia/cudnn/lib"))
    assert (verdict(env).outcome, verdict(env).limits) == ("runs", ())


def jax(env, version, jaxlib, rules):
    files = {"jax/version.py": f'__version__ = "{version}"\n'}
    for name, text in rules.items():
        files[f"jax/{name}"] = files.get(f"jax/{name}", "") + text
    write(env.site, files | {f"jax-{version}-py3.11.egg-info/PKG-INFO": ""})
    own = {"jaxlib/version.py": f'_version = "{jaxlib}"', "jaxlib/xla.so": built("sm80", 123)}
    env.pip("jaxlib", jaxlib, own | dict.fromkeys(WHEELS, library()))


AS_TUPLE = "_minimum_jaxlib_version = (0, 1, 26)"
ONE_BOUND = {"version.py": '_minimum_jaxlib_version = "0.1.74"'}
TWO_BOUNDS = {
    "version.py": "_minimum_jaxlib_version = '0.4.11'",
    "_src/lib/__init__.py": "  if _jaxlib_version > _jax_version:",
}


@pytest.mark.parametrize(
    ("version", "jaxlib", "rules", "wanted"),
    [
        ("0.1.44", "0.1.23", {"lib/__init__.py": AS_TUPLE}, "0.1.26 or newer"),  # jax#1297
        ("0.1.44", "0.1.23", {"lib/xla_bridge.py": AS_TUPLE}, "0.1.26 or newer"),
        ("0.1.44", "0.1.26", {"lib/__init__.py": AS_TUPLE}, None),
        ("0.2.28", "0.1.73", ONE_BOUND, "0.1.74 or newer"),
        ("0.2.28", "0.3.0", ONE_BOUND, None),
        ("0.4.13", "0.4.9", TWO_BOUNDS, "0.4.11 or newer"),
        ("0.4.13", "0.4.14", TWO_BOUNDS, "0.4.13 or older"),
        ("0.4.13", "0.4.13", TWO_BOUNDS, None),
        ("0.4.13", "0.4.9", {}, None),
    ],
)
def test_jax_refuses_a_jaxlib_outside_its_own_bounds(env, version, jaxlib, rules, wanted):
    jax(env, version, jaxlib, rules)
    found = verdict(env)
    assert found.fails == bool(wanted), found.reasons
    assert not wanted or f"jaxlib {wanted}" in found.reasons[-1]
    assert judge(foreign.of_tree(env.prefix.parent, "image").needs, found.gpu).fails == found.fails


@pytest.mark.parametrize(("build", "fails"), [("200", True), ("201", False)])
def test_one_of_condas_builds_of_jaxlib_crashes(env, build, fails):
    jax(env, "0.4.13", "0.4.13", TWO_BOUNDS)
    write(env.prefix, {f"conda-meta/jaxlib-0.9.0-cuda129_py312hf4a62f4_{build}.json": "{}"})
    assert ("crashes as it loads" in " ".join(verdict(env).reasons)) == fails


def ptxas(release):
    return library(data=f"Cuda compilation tools, release {release}, V".encode(), program=True)


@pytest.mark.parametrize(
    ("version", "place", "release", "card", "driver", "why"),
    [
        ("0.4.38", "PATH", "12.1", "a100", "550", "refuses its PTX: put nvidia/cuda_nvcc/bin"),
        ("0.4.38", "PATH", "12.4", "a100", "550", None),
        ("0.4.38", "PATH", "11.7", "a100", "550", None),
        ("0.4.38", "toolkit", "13.0", "v100", "580", "does not know 7.0"),
        ("0.4.38", "CUDA_ROOT", "12.1", "a100", "550", None),
        ("0.5.0", "PATH", "13.0", "v100", "580", None),
        ("0.5.3", "CUDA_ROOT", "12.1", "a100", "550", None),
        ("0.5.3", "CUDA_ROOT", "12.4", "rtx5090", "580", "does not know 12.0: unset CUDA_ROOT"),
        ("0.5.3", "CUDA_ROOT", "13.0", "a100", "550", "writes code for driver 580"),
        ("0.12.2", "CUDA_ROOT", "12.4", "rtx5090", "580", None),
    ],
)
def test_jax_may_prefer_a_modules_ptxas_to_its_own(
    env, tmp_path, monkeypatch, version, place, release, card, driver, why
):
    jax(env, version, version, {})
    env.pip("jaxlib", version, {"jaxlib/xla.so": built("sm70 sm80 sm120", 128)})
    env.pip("nvidia-cuda-nvcc-cu12", "12.9.86", {"nvidia/cuda_nvcc/bin/ptxas": ptxas("12.9")})
    write(env.site, {"nvidia/all/lib/libcudnn.so.9": library()})
    module = write(tmp_path / "module", {"bin/ptxas": ptxas(release)})
    monkeypatch.setattr(jax_ptxas, "TOOLKIT", module if place == "toolkit" else tmp_path)
    monkeypatch.setenv("CUDA_ROOT", str(module) if place == "CUDA_ROOT" else "")
    monkeypatch.setenv("PATH", str(module / "bin") if place == "PATH" else "")
    found = verdict(env, card, driver)
    assert found.outcome == ("unknown" if why else "runs"), found.reasons
    assert not why or why in found.reasons[0]


def test_beside_torch_a_refused_jaxlib_is_a_limit(env):
    jax(env, "0.4.13", "0.4.14", TWO_BOUNDS)
    env.torch()
    found = verdict(env)
    assert not found.fails and [each.feature for each in found.limits] == ["jax (jaxlib)"]


@pytest.mark.parametrize(
    ("package", "version", "cuda", "card", "driver", "outcome"),
    [
        ("openmm", "7.0.1", "7.5", "gtx1080", "367.44", "unknown"),  # openmm/openmm#1653
        ("openmm", "7.0.1", "7.5", "m60", "367.44", "runs"),
        ("openmm", "7.1.1", "8.0", "gtx1080", "375.26", "runs"),
        ("openmm", "7.5.0", "11.0", "a40", "470", "fails"),
        ("openmm", "7.7.0", "11.0", "a40", "470", "runs"),
        ("solver", "1", "11.0", "a40", "470", "unknown"),
        ("solver", "1", "11.0", "a100", "470", "runs"),
    ],
)
def test_a_plugins_nvrtc_must_know_the_card(
    env, tmp_path, monkeypatch, package, version, cuda, card, driver, outcome
):
    names = ("libcufft.so.10", f"libnvrtc.so.{cuda}")
    plugins = {f"lib/plugins/lib{n}.so": library(needs=(each,)) for n, each in enumerate(names)}
    env.conda(package, version, plugins)
    module = write(tmp_path / "module", dict.fromkeys(names, library()))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(module))
    found = verdict(env, card, driver)
    assert (found.outcome, found.limits) == (outcome, ()), found.reasons
    assert (f"NVRTC {cuda}, which does not know" in found.reasons[0]) == (outcome != "runs")


@pytest.mark.parametrize(("card", "limits"), [("v100", 0), ("a100", 0), ("h100", 1)])
def test_bitsandbytes_is_judged_by_the_library_that_the_card_gets(env, card, limits):
    """bitsandbytes-foundation/bitsandbytes#1518."""
    env.torch()
    stem = "bitsandbytes/libbitsandbytes_cuda121"
    files = {
        f"{stem}.so": built("sm75 sm80", 121),
        f"{stem}_nocublaslt.so": built("sm60 sm70 sm75 sm80 sm90", 121),
    }
    env.pip("bitsandbytes", "0.45.0", files)
    assert [each.feature for each in verdict(env, card).limits] == ["bitsandbytes"] * limits


@pytest.mark.parametrize("way", ["none", "variable", "activation", "run path", "no RUNPATH"])
def test_tensorflows_wheel_overlooks_condas_libraries(env, monkeypatch, way):
    """talmolab/sleap#1476."""
    run_path = {"run path": "$ORIGIN/../../..", "no RUNPATH": None}.get(way, "$ORIGIN")
    core = built("sm80", 123, run_path=run_path)
    env.pip("tensorflow", "2.15.0", {"tensorflow/libtensorflow_framework.so.2": core})
    env.conda("cuda", "12.3", {f"lib/lib{each}": library() for each in (*OPENED, "cudnn.so.8")})
    if way == "variable":
        monkeypatch.setenv("LD_LIBRARY_PATH", str(env.prefix / "lib"))
    if way == "activation":
        script = "export LD_LIBRARY_PATH=$CONDA_PREFIX/lib"
        write(env.prefix, {"etc/conda/activate.d/libraries.sh": script})
    found = verdict(env)
    assert found.fails == ("$CONDA_PREFIX/lib" in found.reasons[-1]) == (way == "none")


@pytest.mark.parametrize(("built_for", "refuses"), [("2.0.1+cu117", True), ("2.4.0", False)])
def test_open3d_ml_takes_one_series_of_torch(env, built_for, refuses):
    env.torch()
    env.pip("open3d", "0.18.0", {"open3d/_build_config.py": f'"Pytorch_VERSION" : "{built_for}",'})
    assert [each.feature for each in verdict(env).limits] == ["open3d (ml.torch)"] * refuses
