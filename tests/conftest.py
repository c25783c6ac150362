import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gpuimage import files
from gpuimage.runtime import fetch
from gpuimage.sources import Sources
from gpuimage.spec.site import Site
from support.cli import Cli, need
from support.driver import PretendDriver
from support.images import adopt
from support.server import Server

pytest_plugins = ["support.importing", "support.shipping", "support.slurm", "support.condor"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SMALL = 'name = "small"\npython = "3.11"\npip = ["six"]\n'


def pytest_configure(config):
    """Workers share one build cache. GPUIMAGE_TEST_CACHE names one that outlasts the tests."""
    if not os.environ.get("GPUIMAGE_TEST_CACHE"):
        folder = os.environ["GPUIMAGE_TEST_CACHE"] = tempfile.mkdtemp(prefix="gpuimage-cache-")
        os.chmod(folder, 0o755)
        config.add_cleanup(lambda: files.remove_tree(Path(folder)))


@pytest.fixture(scope="session")
def shared():
    """A folder that other users can enter. It is deleted, since images are large."""
    folder = Path(tempfile.mkdtemp(prefix="gpuimage-tests-"))
    folder.chmod(0o755)
    yield folder
    files.remove_tree(folder)


@pytest.fixture(scope="session")
def cache():
    return Path(os.environ["GPUIMAGE_TEST_CACHE"])


@pytest.fixture
def gpuimage(shared, cache):
    """A new user: an empty store and project folder. The cache is shared, to save time."""
    base = Path(tempfile.mkdtemp(dir=shared))
    base.chmod(0o755)
    yield Cli.in_folder(base, cache)
    files.remove_tree(base)


@pytest.fixture(scope="session")
def builder(shared, cache):
    """The user who builds the images that many tests run."""
    return Cli.in_folder(shared / "builder", cache)


@pytest.fixture(scope="session")
def small_image(builder):
    """A real image of Python 3.11 and six, with no CUDA. Its recipe and lock lie beside it."""
    return Path(builder("build", builder.write("small.toml", SMALL)).stdout.strip())


@pytest.fixture(scope="session")
def tf_image(builder):
    return Path(builder("build", "tf-cuda10.1").stdout.strip())


@pytest.fixture(scope="session")
def torch_image(builder):
    return Path(builder("build", "torch-cuda10.2").stdout.strip())


@pytest.fixture(scope="session")
def tools(builder, small_image):
    """The folder with stock `apptainer` and `unsquashfs`."""
    fetched = builder.home / "tools" / "bin"
    return fetched if fetched.exists() else Path(shutil.which("apptainer")).parent


@pytest.fixture
def equipped(gpuimage, builder, small_image):
    """A user who has the runtime, and `small` as the only image."""
    if (builder.home / "tools").exists():
        (gpuimage.home / "tools").symlink_to(builder.home / "tools")
    adopt(gpuimage, small_image, "small")
    return gpuimage


@pytest.fixture(scope="session")
def driver(shared):
    need(shutil.which("gcc"), "the stand-in driver needs gcc")
    (shared / "driver").mkdir()
    return PretendDriver(shared / "driver")


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def project(equipped, builder):
    """Writes the user's recipe. It starts from `small`'s lock, so conda's part stands."""
    shutil.copy(builder.folder / "small.lock", equipped.folder / "gpuimage.lock")
    return lambda text="": equipped.write("gpuimage.toml", f'python = "3.11"\n{text}\n')


@pytest.fixture
def elsewhere():
    """A folder outside /tmp, which the runtime would bind by itself."""
    with tempfile.TemporaryDirectory(dir="/srv" if os.getuid() == 0 else Path.home()) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def conda_programs(shared, cache):
    """Installs packages from conda-forge, and returns the folder of their programs."""

    def install(*specs):
        folder = shared / f"conda-{files.unique_name()}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPUIMAGE_CACHE", str(cache))
            fetch.install(specs, folder, Sources.of(Site()), glibc="2.17")
        return folder / "bin"

    return install
