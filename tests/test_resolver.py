"""Choosing layers for a target: on the real indexes, and on one on loopback."""

import pytest

from gpuimage.compat import models, versions
from gpuimage.compat.verdict import judge
from gpuimage.spec import lock as locks

pytestmark = pytest.mark.real
LINUX = "cp311-cp311-manylinux_2_28_x86_64"


def locked(gpuimage, recipe, *flags, **options):
    gpuimage.write("gpuimage.toml", recipe)
    said = gpuimage("lock", *flags, **options).stderr
    return locks.load(gpuimage.folder / "gpuimage.lock"), said


def test_the_newest_torch_for_old_and_new_cards_and_why_no_newer(gpuimage):
    target = ("--gpu", "v100", "--gpu", "a40", "--driver", "535.104")
    lock, said = locked(gpuimage, 'frameworks = ["torch"]', *target)
    assert (versions.major(lock.stack.cuda), lock.stack.index) == (12, None)
    assert versions.at_least(lock.stack.frameworks["torch"], "2.10")
    for card in ("v100", "a40"):
        assert judge(lock.stack.needs, models.gpu(card, "535.104")).outcome == "runs"
    assert "nothing newer, because" in said
    assert "cannot run on V100" in said
    names = [package.name for package in lock.conda + lock.pip]
    assert sum(name.startswith(("nvidia-cuda-runtime", "cuda-cudart_")) for name in names) == 1


def test_pypis_torch_2_14_fails_on_a_v100_and_on_driver_570(gpuimage):
    locked(gpuimage, 'frameworks = ["torch==2.14.1"]\npython = "3.12"')
    assert "no code for 7.0" in str(gpuimage.json("check", "--gpu", "v100", status=1))
    old = gpuimage("check", "--gpu", "h100", "--driver", "570", status=1)
    assert "needs driver 580" in old.stdout
    gpuimage("check", "--gpu", "h100", "--driver", "580.65")


def test_a_pinned_layer_leads_the_rest(gpuimage):
    lock, _ = locked(gpuimage, 'pip = ["tensorflow"]\ncuda = "10.1"')
    assert lock.stack.describe() == "tensorflow 2.3.4 with CUDA 10.1, cuDNN 7.6 and Python 3.8"
    assert next(p.version for p in lock.pip if p.name == "protobuf").startswith("3.")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (
            "tf-cuda10.1 --cuda 12.1",
            "CUDA 12.1 cannot go with tensorflow==2.3\nhint: valid CUDA: 10.1",
        ),
        ("tf-cuda10.1 --python 3.11", "hint: valid Python: 3.6, 3.7, 3.8"),
        ("--framework tensorflow==2.3 --gpu a40", "gpuimage build --framework tensorflow==2.4"),
        ("--framework jax --gpu k80 --gpu h100", "build one image per GPU type"),
        ("--framework jax --gpu a40 --driver 470", "ask the admin for a newer driver"),
    ],
)
def test_a_conflict_is_named_with_the_nearest_thing_that_works(gpuimage, flags, said):
    assert said in gpuimage("lock", *flags.split(), status=1).stderr


class TestOnLoopback:
    @pytest.fixture(autouse=True)
    def mirrors(self, gpuimage, server):
        site = f'[mirrors]\npypi = "{server.url}/pypi"\npytorch = "{server.url}/own"'
        gpuimage.env["GPUIMAGE_SITE"] = str(gpuimage.write("site.toml", site))
        server.publish("numpy", "1.26", at="/pypi")
        server.publish("torch", "2.14.1", tag=LINUX, at="/pypi")
        server.publish("torch", "2.14.1+cu126", tag=LINUX, at="/own/cu126")

    def source_of_torch(self, gpuimage, recipe, *target):
        lock, _ = locked(gpuimage, recipe, *target)
        return next((p.version, p.source) for p in lock.pip if p.name == "torch")

    def test_pytorchs_own_index_is_left_alone_while_pypi_fits(self, gpuimage, server):
        found = self.source_of_torch(gpuimage, 'frameworks = ["torch==2.14.1"]', "--gpu", "h100")
        assert found == ("2.14.1", "pypi")
        assert not any(path.startswith("/own") for path, _ in server.asked)

    def test_it_is_used_when_nothing_else_fits_the_pins(self, gpuimage):
        found = self.source_of_torch(gpuimage, 'frameworks = ["torch==2.14.1"]', "--gpu", "v100")
        assert found == ("2.14.1+cu126", "pytorch/cu126")

    def test_if_it_is_down_the_user_hears_why_it_was_needed(self, gpuimage, server):
        server.files["/own/cu126/torch/"] = 400
        flags = ("--framework", "torch==2.14.1", "--gpu", "v100")
        said = gpuimage("lock", *flags, status=1).stderr
        assert "cannot run on V100" in said
        assert "only on PyTorch's own index" in said

    def test_a_release_newer_than_the_tables_is_judged_by_its_metadata(self, gpuimage, server):
        server.publish("nvidia-cuda-runtime", "13.9.0", at="/pypi")
        server.publish("torch", "9.0.0", requires=["nvidia-cuda-runtime"], tag=LINUX, at="/pypi")
        server.publish("torch", "9.1.0", tag=LINUX, at="/pypi")  # a CPU build
        lock, said = locked(gpuimage, 'frameworks = ["torch"]', "--gpu", "h100")
        assert (lock.stack.frameworks, lock.stack.cuda) == ({"torch": "9.0.0"}, "13.9")
        assert "warning: torch 9.0.0 is newer than gpuimage's tables" in said

    def test_a_second_cuda_is_refused(self, gpuimage, server):
        server.publish("nvidia-cublas-cu11", "11.0", at="/pypi")
        gpuimage.write(
            "gpuimage.toml", 'frameworks = ["torch==2.14.1"]\npip = ["nvidia-cublas-cu11"]'
        )
        assert "would be a second CUDA" in gpuimage("lock", status=1).stderr
