"""Lock recipes against an index on loopback."""

import pytest

from gpuimage.spec import lock as locks
from support.sdists import sdist

LINUX = "cp311-cp311-manylinux_2_28_x86_64"


@pytest.fixture
def loopback_mirrors(gpuimage, server):
    site = f'[mirrors]\npypi = "{server.url}/pypi"\npytorch = "{server.url}/own"'
    gpuimage.env["GPUIMAGE_SITE"] = str(gpuimage.write("site.toml", site))


def lock(gpuimage, recipe, status=0):
    gpuimage.write("gpuimage.toml", f'python = "3.11"\n{recipe}')
    return gpuimage("lock", status=status).stderr


def linked(server, folder, script):
    """Serve a source package with this setup.py, and return its requirement."""
    server.files[f"/{folder}/ext-1.0.tar.gz"] = sdist({"setup.py": script})
    return f"ext @ {server.url}/{folder}/ext-1.0.tar.gz"


def printed_once_built(gpuimage, server, folder, script):
    """Build a source package with this setup.py, and return what its module's N prints."""
    server.files[f"/{folder}/ext-1.tar.gz"] = sdist({"setup.py": script, "ext.py": "N = 7"})
    lock(gpuimage, f'pip = ["ext @ {server.url}/{folder}/ext-1.tar.gz"]')
    gpuimage("build")
    return gpuimage("run", "--cpu", "python", "-c", "import ext; print(ext.N)").stdout


def versions(gpuimage, source="pip"):
    found = getattr(locks.load(gpuimage.directory / "gpuimage.lock"), source)
    return {package.name: package.version for package in found}
