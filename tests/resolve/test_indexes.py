"""Other indexes than PyPI, on loopback: the recipe's, private ones and PyTorch's own."""

import re

import pytest

from gpuimage.spec import lock as locks

pytestmark = pytest.mark.real
LINUX = "cp311-cp311-manylinux_2_28_x86_64"
SECRET = "s3cret/word"
# As much of torch as a build's verification uses.
TORCH = """
from types import SimpleNamespace as Namespace

__version__ = "1.12.1+cu116"
version = Namespace(cuda="11.6")
backends = Namespace(cudnn=Namespace(is_available=lambda: True))
_C = Namespace(_cudnn=Namespace(getVersionInt=lambda: 8302))

class Tensor(list):
    is_cuda, device = False, Namespace(index=None)
    detach = cpu = lambda self: self
    numpy = lambda self: self[0][0]

    def __matmul__(self, other):
        return Tensor([[sum(a * b[0] for a, b in zip(self[0], other))]])

def tensor(rows, device):
    return Tensor(rows)
"""


@pytest.fixture(autouse=True)
def mirrors(gpuimage, server):
    site = f'[mirrors]\npypi = "{server.url}/pypi"\npytorch = "{server.url}/own"'
    gpuimage.env["GPUIMAGE_SITE"] = str(gpuimage.write("site.toml", site))


def pip_packages(gpuimage):
    return {p.name: p for p in locks.load(gpuimage.directory / "gpuimage.lock").pip}


def test_files_of_indexes_and_link_pages_are_locked_by_url_and_hash(gpuimage, server, project):
    server.publish("public", "1", at="/pypi")
    server.publish("inhouse", "9", at="/pypi")  # a stranger's namesake
    server.publish("inhouse", "1", requires=["public"], at="/extra")
    server.publish("prebuilt", "2", at="/pypi")
    server.publish("prebuilt", "2+pt25cu124", at="/page")
    server.files["/links.html"] = re.sub(rb"#sha256=\w+", b"", server.files["/page/prebuilt/"])
    project(
        f'pip = ["inhouse", "prebuilt"]\nindexes = ["{server.url}/extra"]\n'
        f'find_links = ["{server.url}/links.html"]'
    )
    gpuimage("lock")
    found = pip_packages(gpuimage)
    assert {name: (p.version, p.source) for name, p in found.items()} == {
        "public": ("1", "pypi"),
        "inhouse": ("1", "url"),
        "prebuilt": ("2+pt25cu124", "url"),
    }
    assert found["prebuilt"].sha256.encode() in server.files["/page/prebuilt/"]
    assert found["inhouse"].url == f"{server.url}/files/inhouse-1-py3-none-any.whl"


@pytest.mark.parametrize("route", ["netrc", "environment"])
def test_a_private_index_locks_and_builds_and_its_login_stays_out(gpuimage, server, project, route):
    name = f"private_{server.server_port}"
    server.publish(name.replace("_", "-"), "1", at="/extra")
    server.logins = dict.fromkeys(("/extra", "/files"), f"me:{SECRET}")
    project(f'pip = ["{name}"]\nindexes = ["{server.url}/extra"]')
    refused = gpuimage("lock", status=1).stderr
    assert "401" in refused and "netrc" in refused and "spelling" not in refused
    if route == "netrc":
        netrc = gpuimage.write("logins", f"machine 127.0.0.1 login me password {SECRET}\n")
        gpuimage.env["NETRC"] = str(netrc)
    else:
        login = f"//me:{SECRET.replace('/', '%2F')}@"
        gpuimage.env["PIP_EXTRA_INDEX_URL"] = f"{server.url}/extra".replace("//", login)
    said = gpuimage("build").stderr
    assert (
        gpuimage("run", "--cpu", "python", "-c", f"import {name}; print({name}.VERSION)").stdout
        == "1\n"
    )
    assert "s3cret" not in said + (gpuimage.directory / "gpuimage.lock").read_text()


@pytest.mark.parametrize("status", [401, 403])
def test_an_index_that_refuses_access_is_not_blamed_on_spelling(gpuimage, server, project, status):
    server.files["/pypi/inhouse/"] = status
    project('pip = ["inhouse"]')
    said = gpuimage("lock", status=1).stderr
    assert f"{server.url}/pypi refuses access ({status}" in said and "spelling" not in said


def test_a_url_with_a_password_is_refused_without_repeating_it(gpuimage, server, project):
    url = server.url.replace("//", f"//me:{SECRET}@")
    project(f'pip = ["x @ {url}/x-1-py3-none-any.whl"]')
    said = gpuimage("lock", status=1).stderr
    assert "netrc" in said and "s3cret" not in said and "word@" not in said


def test_a_mirror_that_lacks_pytorchs_build_is_named(gpuimage, server):
    server.publish("numpy", "1.26", at="/pypi")
    server.publish("torch", "1.12.1", tag=LINUX.replace("311", "310"), at="/pypi")
    said = gpuimage("lock", "--pip", "torch==1.12.1+cu116", status=1).stderr
    assert f"PyTorch's own index, and its mirror {server.url}/own lacks torch==1.12.1+cu116" in said


@pytest.mark.parametrize("link", ["{}/gone-1.tar.gz", "git+{}/gone.git"])
def test_a_link_that_cannot_be_fetched_is_not_blamed_on_an_index(gpuimage, server, link):
    server.publish("numpy", "1.26", at="/pypi")
    for version, index in (("1.12.1", "/pypi"), ("1.12.1+cu116", "/own/cu116")):
        server.publish("torch", version, tag=LINUX.replace("311", "310"), at=index)
    flags = ("--pip", "torch==1.12.1+cu116", "--pip", f"gone @ {link.format(server.url)}")
    said = gpuimage("lock", *flags, status=1).stderr
    assert f"cannot fetch gone from {link.format(server.url)}" in said and "PyTorch" not in said


def test_a_page_of_links_that_fails_is_not_blamed_on_pytorchs_index(gpuimage, server):
    server.publish("numpy", "1.26", at="/pypi")
    server.publish("torch", "1.12.1", tag=LINUX.replace("311", "310"), at="/pypi")
    recipe = f'pip = ["torch==1.12.1+cu116"]\nfind_links = ["{server.url}/gone.html"]'
    gpuimage.write("gpuimage.toml", recipe)
    said = gpuimage("lock", status=1).stderr
    assert f"cannot reach {server.url}/gone.html" in said and "PyTorch" not in said


def test_a_link_to_another_package_is_not_blamed_on_the_network(gpuimage, server):
    server.publish("other", "1", at="/pypi")
    link = f"wanted @ {server.url}/files/other-1-py3-none-any.whl"
    said = gpuimage("lock", "--pip", link, status=1).stderr
    assert "the link of wanted leads to another package, other" in said and "internet" not in said


@pytest.mark.slow
def test_pytorchs_index_from_lock_to_import(gpuimage, server):
    tag = "cp310-cp310-linux_x86_64"  # as on that index
    server.publish("numpy", "1.26", at="/pypi")
    server.publish("numpy", "1.24", at="/own/cu116")  # it has stale copies of PyPI
    server.publish("kernels", "1", at="/own/cu116")  # and packages of its own with plain versions
    for at, local in (("/pypi", ""), ("/own/cu116", "+cu116")):
        version = f"1.12.1{local}"
        server.publish("torch", version, {"torch.py": TORCH}, requires=["kernels"], tag=tag, at=at)
        server.publish("torchvision", f"0.13.1{local}", requires=["torch==1.12.1"], tag=tag, at=at)
    gpuimage.write("gpuimage.toml", 'pip = ["torch==1.12.1+cu116", "torchvision==0.13.1"]')
    gpuimage("build")
    assert {name: (p.version, p.source) for name, p in pip_packages(gpuimage).items()} == {
        "numpy": ("1.26", "pypi"),
        "kernels": ("1", "pytorch/cu116"),
        "torch": ("1.12.1+cu116", "pytorch/cu116"),
        "torchvision": ("0.13.1+cu116", "pytorch/cu116"),
    }
    code = "import torch, torchvision; print(torch.version.cuda, torchvision.VERSION)"
    assert gpuimage("run", "--cpu", "python", "-c", code).stdout == "11.6 0.13.1+cu116\n"


def test_an_added_package_is_resolved_alone_unless_a_pin_has_to_move(gpuimage, server, project):
    def add(name):
        server.asked.clear()
        gpuimage("add", name)
        gpuimage("lock")
        return {name: package.version for name, package in pip_packages(gpuimage).items()}

    server.publish("shared", "1", at="/pypi")
    server.publish("first", "1", requires=["shared<3"], at="/pypi")
    project('pip = ["first"]')
    gpuimage("lock")
    for version in "23":
        server.publish("shared", version, at="/pypi")
    server.publish("easy", "1", requires=["shared"], at="/pypi")
    server.publish("picky", "1", requires=["shared>=2"], at="/pypi")
    assert add("easy") == {"easy": "1", "first": "1", "shared": "1"}
    assert not any("first" in path for path, _ in server.asked)
    assert add("picky") == {"easy": "1", "first": "1", "picky": "1", "shared": "2"}
