"""Whether a binary would load: its symbols, the libraries that it opens, and the driver."""

import json
import shutil
import struct
import subprocess

import pytest

from gpuimage.compat import binaries, models, runtimes, survey
from gpuimage.compat.binaries import Scan
from gpuimage.compat.verdict import judge
from gpuimage.convert import environment
from gpuimage.image import manifest, parts
from support.binaries import Environment, fatbin, library, write
from support.cli import need

OLD, NEW = "_ZN3c104cuda9SetDeviceEa", "_ZN3c104cuda9SetDeviceEab"
WHEEL_RUNPATH = ("-Wl,--enable-new-dtags,-rpath,$ORIGIN",)


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Environment(tmp_path / "image/opt/env")


@pytest.fixture
def linked(tmp_path):
    """Return a function that builds a library with these imports and exports."""
    need(shutil.which("gcc"), "building ELF files needs gcc")

    def build(*, has=(), uses=(), weak=(), needs=(), cuda=None, flags=()):
        source = [f"void {name}(void) {{}}" for name in has]
        source += [f"void {name}(void);" for name in uses]
        source += [f"__attribute__((weak)) void {name}(void);" for name in weak]
        source += [f"void run(void) {{ {''.join(f'{name}();' for name in (*uses, *weak))} }}"]
        if cuda:
            code = ",".join(map(str, fatbin("sm80", cuda=cuda)))
            source += [f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{code}}};']
        stubs = write(tmp_path / "stubs", dict.fromkeys(("unused.so", *needs), library()))
        command = ["gcc", "-w", "-shared", "-fPIC", "-o", stubs / "out", "-x", "c", "-", *flags]
        command += ["-Wl,--no-as-needed", f"-L{stubs}", *(f"-l:{name}" for name in needs)]
        subprocess.run(command, input="\n".join(source), text=True, check=True)
        return (stubs / "out").read_bytes()

    return build


@pytest.fixture
def torch(env, linked):
    def install(cuda=124, needs=()):
        files = {"torch/lib/libtorch_cuda.so": linked(cuda=cuda, needs=needs)}
        files["torch/lib/libc10_cuda.so"] = linked(has=[OLD])
        env.pip("torch", "2.5.1", files | {"torch/lib/libtorch.so": linked()})

    return install


def verdict(env, driver=None, card="a100"):
    """Judge the manifest as a stored image would give it back."""
    stored = manifest.parse(environment.read(env.prefix).to_json(), "it")
    return judge(stored.needs, models.gpu(card, driver))


def limits(env, driver=None):
    found = verdict(env, driver)
    assert found.outcome == "runs", found.reasons
    return {each.feature: each.reason for each in found.limits}


def test_an_extension_for_another_torch_fails(env, linked, torch):
    torch()
    env.pip("ops", "1", {"ops/_C.so": linked(uses=[OLD], needs=["libtorch.so"], cuda=124)})
    assert limits(env) == {}
    env.pip("ops", "1", {"ops/_C.so": linked(uses=[NEW], needs=["libtorch.so"], cuda=124)})
    wanted = f"the release of torch that it was built for (this one lacks {NEW})"
    assert verdict(env).reasons == (f"ops cannot use a GPU without {wanted}",)
    assert verdict(env).fails


def test_a_symbol_that_is_weak_or_in_the_packages_own_library_is_no_gap(env, linked, torch):
    torch()
    own = "_ZN2at3own3addEv"
    extension = linked(uses=[own], weak=[NEW], needs=["libtorch.so", "libown.so.1"], cuda=124)
    env.pip("ops", "1", {"ops/_C.so": extension, "ops/libown.so.1.2": linked(has=[own])})
    assert limits(env) == {}


def test_one_build_that_loads_is_enough(env, linked, torch):
    torch()
    builds = {f"ops/{name}/_C.so": [symbol] for name, symbol in (("a", NEW), ("b", OLD))}
    files = {n: linked(uses=uses, needs=["libtorch.so"], cuda=124) for n, uses in builds.items()}
    env.pip("ops", "1", files)
    assert limits(env) == {}


@pytest.mark.parametrize(("uses", "fails"), [([OLD], False), ([], True)])
def test_what_torch_bundles_serves_its_extensions_under_its_soname(env, linked, torch, uses, fails):
    torch()
    runtime = linked(flags=["-Wl,-soname,libcudart.so.12"])
    env.pip("bundled", "1", {"torch/lib/libcudart-1b201d85.so.12": runtime})
    env.pip("ops", "1", {"ops/_C.so": linked(uses=uses, needs=["libcudart.so.12"], cuda=124)})
    assert ("libcudart.so.12" in str(verdict(env))) == fails


def test_a_missing_library_hides_no_other_cause(env, linked, torch):
    torch()
    needs = ["libtorch.so", "libcudart.so.11.0"]
    env.pip("ops", "1", {"ops/_C.so": linked(uses=[NEW], needs=needs, cuda=124)})
    (reason,) = (each for each in verdict(env, card="t4").reasons if each.startswith("ops"))
    assert reason.startswith("ops cannot use a GPU without libcudart.so.11.0, the release of torch")
    assert reason.endswith("; and ops has no code for 7.5 (only 8.0)")
    assert "no code" not in str(verdict(env).reasons)


class TestOperatorsOfTensorFlow:
    HAS, LACKS = "_ZN10tensorflow8OpKernelD2Ev", "_ZN3tsl6StatusD1Ev"
    CORE = "libtensorflow_framework.so.2"

    @pytest.fixture(autouse=True)
    def tensorflow(self, env, linked):
        cuda = ("cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cudnn.so.9")
        cuda += ("cusolver.so.11", "cusparse.so.12")
        env.pip("nvidia-libraries", "1", {f"nvidia/lib/lib{name}": linked() for name in cuda})
        files = {f"tensorflow/{self.CORE}": linked(has=[self.HAS])}
        files["tensorflow/libtensorflow_cc.so.2"] = linked(cuda=124, needs=[self.CORE])
        files["tensorflow/python/_own.so"] = linked(uses=[self.LACKS], needs=[self.CORE])
        env.pip("tensorflow", "2.22.0", files)

    def install(self, env, linked, name, symbol, core=CORE, cuda=124):
        env.pip(name, "1", {"ops/ops.so": linked(uses=[symbol], needs=[core], cuda=cuda)})

    def test_those_for_another_release_fail(self, env, linked):
        self.install(env, linked, "ops", self.HAS)
        assert "ops" not in str(limits(env))
        self.install(env, linked, "ops", self.LACKS)
        wanted = f"the release of tensorflow that it was built for (this one lacks {self.LACKS})"
        assert verdict(env).reasons == (f"ops cannot use a GPU without {wanted}",)

    def test_those_for_tensorflow_1_fail(self, env, linked):
        self.install(env, linked, "ops", self.HAS, core="libtensorflow_framework.so.1")
        assert "a tensorflow that has libtensorflow_framework.so.1" in verdict(env).reasons[0]

    @pytest.mark.parametrize(
        ("name", "cuda", "feature"),
        [("tensorflow_addons", 124, "tensorflow-addons"), ("text", None, "text (tensorflow)")],
    )
    def test_those_that_a_job_may_not_use_are_a_limit(self, env, linked, name, cuda, feature):
        self.install(env, linked, name, self.LACKS, cuda=cuda)
        assert self.LACKS in limits(env)[feature]


def test_a_symbol_may_come_from_a_library_outside_the_environment(env, linked):
    env.pip("runtime", "1", {"nvidia/libcudart.so.12": linked()})
    for needs, fails in ((["libcudart.so.12"], True), (["libcudart.so.12", "libsite.so"], False)):
        env.pip("ops", "1", {"ops/_C.so": linked(uses=["cudaHelper"], needs=needs, cuda=124)})
        assert verdict(env).fails == fails
    flags = ["-Wl,-rpath,/site/cuda/lib"]
    content = linked(uses=["cudaHelper"], needs=["libcudart.so.12"], cuda=124, flags=flags)
    env.pip("ops", "1", {"ops/_C.so": content})
    assert not verdict(env).fails


def test_nothing_is_claimed_of_a_library_whose_symbols_cannot_be_read(env, linked):
    stripped = bytearray(linked())
    struct.pack_into("<H", stripped, 60, 0)  # the number of sections
    env.pip("runtime", "1", {"nvidia/libcudart.so.12": bytes(stripped)})
    content = linked(uses=["cudaMalloc"], needs=["libcudart.so.12"], cuda=124)
    env.pip("ops", "1", {"ops/_C.so": content})
    assert not verdict(env).fails


def cusparse(env, linked, supplied, flags=WHEEL_RUNPATH):
    needs = ["libnvJitLink.so.12"]
    files = {
        "nvidia/libcusparse.so.12": linked(
            uses=["__nvJitLinkCreate_12_4"], needs=needs, cuda=124, flags=flags
        ),
        "nvidia/libnvJitLink.so.12": linked(has=[f"__nvJitLinkCreate_{supplied}"]),
    }
    env.pip("nvidia-libraries", "1", files)


def test_a_framework_fails_with_a_library_that_it_must_load(env, linked, torch):
    torch(needs=["libcusparse.so.12"])
    cusparse(env, linked, "12_1")
    assert "torch cannot use a GPU without a libnvJitLink that" in verdict(env).reasons[0]


def test_a_module_that_hides_a_wheels_library_is_a_limit(env, linked, torch, tmp_path, monkeypatch):
    torch(needs=["libcusparse.so.12"])
    cusparse(env, linked, "12_4")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "module"))
    write(tmp_path, {"module/libnvJitLink.so.12": linked(has=["__nvJitLinkCreate_12_4"])})
    assert limits(env) == {}
    write(tmp_path, {"module/libnvJitLink.so.12": linked(has=["__nvJitLinkCreate_12_1"])})
    assert "libnvJitLink.so.12" in limits(env)["LD_LIBRARY_PATH"]

    root = env.prefix.parents[1]  # an image does not get this shell's variable
    in_image = survey.summarise(binaries.scan(root, list(parts.walk(root)))).code
    assert in_image and not any(code.hidden for code in in_image)
    cusparse(env, linked, "12_4", flags=["-Wl,--disable-new-dtags,-rpath,$ORIGIN"])
    assert limits(env) == {}


def test_cublas_fits_only_its_own_companion(env, linked, torch, tmp_path, monkeypatch):
    torch()
    cublas = linked(needs=["libcublasLt.so.12"], cuda=124, flags=WHEEL_RUNPATH)
    write(env.site, {"nvidia/libcublas.so.12": cublas, "nvidia/libcublasLt.so.12": library()})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    write(tmp_path, {"libcublasLt.so.12": library()})
    assert limits(env) == {}
    write(tmp_path, {"libcublasLt.so.12": library() + b"another run path"})
    assert limits(env) == {}
    write(tmp_path, {"libcublasLt.so.12": library(data=b"another release")})
    assert "libcublasLt.so.12" in limits(env)["LD_LIBRARY_PATH"]


def test_the_parts_of_cudnn_fit_only_each_other(env, linked, torch, tmp_path, monkeypatch):
    """pytorch/pytorch#119989."""
    torch()
    ops = "libcudnn_ops_infer.so.8"
    train = linked(needs=[ops], cuda=124, flags=WHEEL_RUNPATH)
    write(env.site, {"nvidia/libcudnn_cnn_train.so.8": train, f"nvidia/{ops}": library("sm80")})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(env.site / "nvidia"))
    assert limits(env) == {}
    monkeypatch.setenv("LD_LIBRARY_PATH", str(write(tmp_path / "module", {ops: b"another"})))
    assert ops in limits(env)["LD_LIBRARY_PATH"]


def test_an_extension_needs_the_half_of_torch_that_it_links(env, linked, torch):
    torch()
    write(env.site, {"torch/lib/libtorch_cpu.so": linked()})
    extension = linked(needs=["libtorch_cuda_cu.so"], cuda=124)
    env.pip("torchvision", "0.14", {"torchvision/_C.so": extension})
    assert "libtorch_cuda_cu.so" in limits(env)["torchvision"]
    write(env.site, {"torch/lib/libtorch_cuda_cu.so": linked()})
    assert limits(env) == {}


def test_a_package_with_no_kernels_must_fit_torch_too(env, linked, torch):
    """pytorch/audio#3335."""
    torch()
    env.pip("audio", "1", {"audio/a.so": linked(uses=[NEW], needs=["libtorch.so"])})
    assert NEW in limits(env)["audio (torch)"]
    files = {f"audio/{s}.so": linked(uses=[s], needs=["libtorch.so"]) for s in (OLD, NEW)}
    env.pip("audio", "1", files)
    assert limits(env) == {}


def test_a_wheel_from_a_release_page_needs_its_glibc(env, linked, torch, monkeypatch):
    """Dao-AILab/flash-attention#1762."""
    torch()
    files = {"flash_attn_2_cuda.so": linked(uses=["getrandom"], cuda=124)}
    env.pip("flash-attn", "2.8.2", files, tag="linux_x86_64")
    assert limits(env) == {}
    monkeypatch.setattr(runtimes, "glibc", lambda: "2.17")
    assert "glibc 2.25 (this machine has 2.17)" in limits(env)["flash-attn (glibc)"]
    root = env.prefix.parents[1]  # an image has a glibc of its own
    assert not binaries.scan(root, list(parts.walk(root))).conflicts


def test_a_linked_driver_function_needs_the_driver_that_has_it(env, linked):
    uses = ["cuInit", "cuMulticastCreate", "cuGreenCtxDestroy"]
    env.pip("ops", "1", {"ops/_C.so": linked(uses=uses, needs=["libcuda.so.1"], cuda=128)})
    assert "550.54.14 or newer for its call of cuGreenCtxDestroy" in verdict(env, "535").reasons[0]
    assert (verdict(env, "12.2").outcome, verdict(env, "12.4").outcome) == ("fails", "runs")
    assert limits(env) == {}


def compressed(unit, cuda):
    section = bytearray(fatbin(unit, cuda=cuda))
    struct.pack_into("<Q", section, 16 + 40, 0x8011)
    return bytes(section)


@pytest.mark.parametrize(
    ("name", "plain", "driver", "outcome"),
    [
        ("llama/libggml-cuda.so", 0, "535.288.01", "fails"),
        ("llama/libggml-cuda.so", 0, "550.54.15", "runs"),
        ("llama/libggml-cuda.so", 1, "535.288.01", "runs"),
        ("nvidia/libcublas.so.12", 0, "535.288.01", "runs"),
    ],
)
def test_zstandard_needs_the_driver_of_cuda_12_4(env, name, plain, driver, outcome):
    section = compressed("sm80", 128) + fatbin(*["sm80"] * plain, cuda=128)
    write(env.site, {name: library(section=section)})
    assert verdict(env, driver).outcome == outcome


def test_an_optional_part_of_a_later_cuda_needs_that_ones_driver(env, linked, torch):
    torch(cuda=118)
    env.pip("nvidia-nccl-cu12", "2.21.5", {"nvidia/nccl/libnccl.so.2": linked(cuda=124)})
    assert "525.60.13 or newer for its code of CUDA 12" in limits(env, "470.57")["NCCL"]
    assert limits(env, "535.104") == {}


def test_before_cuda_11_an_extension_needs_the_driver_of_its_minor_version(env, linked, torch):
    torch(cuda=90)
    env.pip("ops", "1", {"ops/_C.so": linked(cuda=92)}, tag="linux_x86_64")
    assert "396.26 or newer for its code of CUDA 9.2" in verdict(env, "390.87", "v100").reasons[-1]
    assert "396.26" not in "".join(verdict(env, "410.48", "v100").reasons)


def test_a_library_that_a_wheel_opens_must_be_there(env):
    stub = "libcudnn-463fd6d5.so.8.9.7"
    content = library("sm80", needs=(stub,), data=b"libcublas.so.11\0libcublas.so.12")
    env.pip("speech", "1", {"speech.libs/libspeech.so": content, f"speech.libs/{stub}": library()})
    write(env.site, {"nvidia/libcudnn_ops.so.9": library("sm80")})
    assert {feature: reason.split()[-1] for feature, reason in verdict(env, None).limits} == {
        "speech (cuBLAS)": "libcublas.so.12",
        "speech (cuDNN)": "libcudnn_ops_infer.so.8",
    }
    supplied = ("nvidia/libcublas.so.11", "nvidia/libcudnn_ops_infer.so.8.9.7")
    write(env.site, dict.fromkeys(supplied, library("sm80")))
    assert limits(env) == {}


def test_paddle_opens_libraries_that_it_does_not_name(env, torch):
    env.pip("paddlepaddle-gpu", "2.6.2", {"paddle/libs/libphi.so": library("sm80")})
    write(env.site, {"nvidia/libcublas.so.11": library("sm80")})
    assert verdict(env, None)[1:3] == ("unknown", ("paddlepaddle-gpu lacks libcudnn.so",))
    torch()  # the job may now use this alone
    assert list(limits(env)) == ["paddlepaddle-gpu (cuDNN)"]


def test_a_cpu_build_of_an_extension_is_a_limit_beside_a_gpu_torch(env, linked, torch):
    env.pip("torch-scatter", "2.1", {"torch_scatter/_scatter_cpu.so": linked()})
    assert not environment.read(env.prefix).code
    torch()
    assert "CPU-only build" in limits(env)["torch-scatter"]
    files = {"_scatter_cpu.so": linked(), "_scatter_cuda.so": linked(cuda=121)}
    env.pip("torch-scatter", "2.1", {f"torch_scatter/{n}": each for n, each in files.items()})
    assert limits(env) == {}


@pytest.mark.parametrize(
    ("package", "cuda", "refuses"),
    [
        ("torchvision", 118, True),
        ("torchvision", 121, False),
        ("torchaudio", 118, True),
        ("xformers", 118, False),
    ],
)
def test_some_extensions_refuse_a_torch_of_another_cuda(env, linked, torch, package, cuda, refuses):
    torch()
    env.pip(package, "3", {f"{package}/_C.so": linked(cuda=cuda)})
    assert ("a torch for its own CUDA" in limits(env).get(package, "")) == refuses


@pytest.mark.parametrize(
    ("version", "builds", "has_limit"),
    [("0.49.2", (121, 125), True), ("0.49.2", (124, 125), False), ("0.50.0", (121, 125), False)],
)
def test_bitsandbytes_needs_torchs_very_cuda(env, linked, torch, version, builds, has_limit):
    torch()
    write(env.site, {"cupy/_core.so": linked(cuda=129), "nvidia/libnvrtc.so.12": linked()})
    write(env.site, {"torch/version.py": "cuda = '12.4'"})
    files = {f"bitsandbytes/libbitsandbytes_cuda{n}.so": linked(cuda=n) for n in builds}
    env.pip("bitsandbytes", version, files)
    assert ("bitsandbytes" in limits(env)) == has_limit


@pytest.mark.parametrize(("version", "has_limit"), [("2.5.1", True), ("2.11.1", False)])
def test_torchaudio_needed_torchs_very_cuda(env, linked, torch, version, has_limit):
    torch()
    env.pip("torchaudio", version, {"torchaudio/lib/libtorchaudio.so": linked(cuda=121)})
    assert ("torchaudio" in limits(env)) == has_limit


def test_a_driver_floor_survives_a_parts_notes_and_the_manifest(env, linked):
    env.pip(
        "ops",
        "1",
        {"ops/_C.so": linked(uses=["cuGreenCtxCreate"], needs=["libcuda.so.1"], cuda=124)},
    )
    root = env.prefix.parents[1]
    scan = binaries.scan(root, list(parts.walk(root)))
    notes = json.loads(json.dumps(scan.to_notes()))
    assert Scan.from_notes([notes]) == scan
    built = manifest.Manifest("ops", code=survey.summarise(scan).code)
    assert built.code[0].floors == (("call of cuGreenCtxCreate", "12.4"),)
    assert manifest.parse(built.to_json(), "it") == built


def test_torchao_for_another_torch_loses_only_its_own_kernels(env, linked, torch):
    torch()
    extension = linked(uses=[NEW], needs=["libtorch.so"], cuda=124)
    env.pip("torchao", "0.9.0", {"torchao/_C.so": extension})
    assert limits(env)["torchao"].startswith("torchao skips its own kernels without the release")


def test_torchao_for_a_later_cuda_does_not_stop_torch(env, linked, torch):
    """Its __init__.py, in 0.18, passes over the libraries that do not load."""
    torch(cuda=118)
    env.pip("torchao", "0.18", {"torchao/_C.so": linked(cuda=128, needs=["libtorch.so"])})
    found = verdict(env, "470")
    assert (found.outcome, [each.feature for each in found.limits]) == ("runs", ["torchao"])
