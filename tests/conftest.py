import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gpuimage.fetch.sources import Sources
from gpuimage.host import files
from gpuimage.runtime import provision
from gpuimage.spec.site import Site
from support.cli import Cli
from support.driver import PretendDriver
from support.images import adopt, build_once
from support.server import Server

pytest_plugins = [
    *("support.isolation", "support.leftovers", "support.progress"),
    *("support.importing", "support.locking", "support.shipping"),
    *("support.slurm", "support.condor"),
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def run_directory():
    """The directory that the workers have in common. It is deleted, since images are large."""
    return Path(os.environ["GPUIMAGE_TEST_DIRECTORY"])


@pytest.fixture(scope="session")
def shared(run_directory, worker_id):
    """This worker's directory, which other users can enter."""
    (run_directory / worker_id).mkdir()
    return run_directory / worker_id


@pytest.fixture(scope="session")
def cache(run_directory):
    """The workers' build cache. GPUIMAGE_TEST_CACHE names one that outlasts the run."""
    directory = Path(os.environ.get("GPUIMAGE_TEST_CACHE") or run_directory / "cache")
    directory.mkdir(exist_ok=True)
    return directory


@pytest.fixture
def gpuimage(shared, cache):
    """A new user: an empty store and project directory. The cache is shared, to save time."""
    base = Path(tempfile.mkdtemp(dir=shared))
    base.chmod(0o755)
    yield (user := Cli.in_directory(base, cache))
    for process in user.started:
        process.stop()
    files.remove_tree(base)


@pytest.fixture(scope="session")
def builder(run_directory, cache):
    """The user who builds the images that many tests run, once for all workers."""
    return Cli.in_directory(run_directory / "builder", cache)


@pytest.fixture(scope="session")
def small_image(builder):
    """A real image of Python 3.11 and six, with no CUDA. Its recipe and lock lie beside it."""
    return build_once(builder, "small.toml")


@pytest.fixture(scope="session")
def tf_image(builder):
    return build_once(builder, "tf-cuda10.1")


@pytest.fixture(scope="session")
def torch_image(builder):
    return build_once(builder, "torch-cuda10.2")


@pytest.fixture(scope="session")
def tools(builder, small_image):
    """The directory with stock `apptainer` and `unsquashfs`."""
    fetched = builder.home / "tools" / "bin"
    return fetched if fetched.exists() else Path(shutil.which("apptainer")).parent


@pytest.fixture(scope="session")
def small_copy(shared, small_image):
    """This worker's copy, which `rm` and `prune` never find open in another worker's job."""
    return Path(shutil.copy(small_image, shared))


@pytest.fixture
def equipped(gpuimage, builder, small_copy):
    """A user who has the runtime, and `small` as the only image."""
    if (builder.home / "tools").exists():
        (gpuimage.home / "tools").symlink_to(builder.home / "tools")
    adopt(gpuimage, small_copy, "small")
    return gpuimage


@pytest.fixture(scope="session")
def driver(shared):
    return PretendDriver(shared / "driver")


@pytest.fixture(scope="session")
def kernel_driver(shared):
    """A stand-in driver that also makes contexts, and loads or refuses code."""
    return PretendDriver(shared / "kernel-driver", "driver_kernels.c")


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def project(equipped, builder):
    """Write the user's recipe. It starts from `small`'s lock, so conda's part stands."""
    shutil.copy(builder.directory / "small.lock", equipped.directory / "gpuimage.lock")
    return lambda text="": equipped.write("gpuimage.toml", f'python = "3.11"\n{text}\n')


@pytest.fixture
def elsewhere():
    """A directory outside /tmp, which the runtime would bind by itself."""
    with tempfile.TemporaryDirectory(dir="/srv" if os.getuid() == 0 else Path.home()) as directory:
        yield Path(directory)


@pytest.fixture(scope="session")
def conda_programs(shared, cache):
    """Install packages from conda-forge, and return the directory of their programs."""

    def install(*specs):
        directory = shared / f"conda-{files.unique_name()}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPUIMAGE_CACHE", str(cache))
            provision.install(specs, directory, Sources.of(Site()), glibc="2.17")
        return directory / "bin"

    return install
