"""`build --builder`: real Apptainer, Docker and Podman, on a base from a registry on loopback."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from gpuimage import files
from gpuimage.engines.client import PREFIXES
from gpuimage.image import sif
from support import engines
from support.cli import Cli
from support.driver import V100
from support.registry import private_ca

pytestmark = pytest.mark.real

PASSWORD = "mirror-s3cret"
GREETING = """a 'b' "c" \\ $HOME {{ d }} #e"""
RECIPE = f"""
name = "extended"
python = "3.11"
pip = ["six"]
apt = ["hello"]
steps = ['''
%post 2>/dev/null || true
cat > /opt/note <<END
# $GREETING
END
''']
env.GREETING = '''{GREETING}'''
"""
ENGINES = ["docker", pytest.param("podman", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def folder(shared):
    (shared / "engines").mkdir()
    yield shared / "engines"
    files.remove_tree(shared / "engines")


@pytest.fixture(scope="module")
def base(hub):
    """It has no micromamba and trusts no CA, so a build has to bring both."""
    return engines.serve_base(hub, "bare")


@pytest.fixture(scope="module")
def mirror(folder):
    """A site whose mirrors have a password and a private CA, the paths served, and its secrets."""
    ca = private_ca(folder)
    with engines.mirror(engines.upstreams(), ca, f"lab:{PASSWORD}") as (url, served):
        lines = [f'mirrors.{kind} = "{url}/{kind}"' for kind in ("conda", "pypi", "apt")]
        (folder / "site.toml").write_text("\n".join([f'ca = "{ca}"', *lines]))
        secrets = (PASSWORD, url.partition("@")[2], ca.read_text().splitlines()[5])
        yield folder / "site.toml", served, secrets


@pytest.fixture(scope="module")
def docker(folder):
    with engines.docker(folder / "docker") as engine:
        yield engine


@pytest.fixture(scope="module")
def podman(folder):
    with engines.podman(folder / "podman") as engine:
        yield engine


@pytest.fixture(scope="module")
def build_with(request, folder, cache, base, mirror, builder, tools):
    """Gives the user who has built RECIPE with this builder, through the mirror."""
    users = {}

    def build(name):
        if name not in users:
            cli = Cli.in_folder(folder / f"{name}-user", cache)
            cli.env["PATH"] = f"{tools}:{cli.env['PATH']}"
            cli.env |= request.getfixturevalue(name).env if name in PREFIXES else {}
            cli.write("gpuimage.toml", f'base = "{base}"{RECIPE}')
            cli.write("gpuimage.lock", (builder.folder / "small.lock").read_text())
            cli("lock")
            site, served, _ = mirror
            served.clear()
            assert PASSWORD not in cli("build", "--builder", name, "--site", site).stderr
            assert {path.split("/")[1] for path in served} >= {"conda", "pypi", "apt"}
            users[name] = cli
        return users[name]

    return build


def inventory(cli, image):
    run = cli("run", "--cpu", "--image", image, "python", "-c", engines.INVENTORY)
    return json.loads(run.stdout)


@pytest.mark.parametrize("name", [pytest.param("apptainer", marks=pytest.mark.slow), *ENGINES])
def test_every_builder_gives_the_same_packages_and_variables(build_with, small_image, name):
    cli = build_with(name)
    direct = inventory(cli, small_image)
    direct["env"]["GREETING"] = GREETING
    for image in ["extended"] + [f"{PREFIXES.get(name)}extended"] * (name in PREFIXES):
        assert inventory(cli, image) == direct
        run = cli("run", "--cpu", "--image", image, "sh", "-c", "hello; cat /opt/note")
        assert run.stdout == f"Hello, world!\n# {GREETING}\n"


@pytest.mark.parametrize("name", ["apptainer", *ENGINES])
def test_mirrors_and_the_ca_do_not_stay(request, build_with, mirror, tools, folder, name):
    cli, tree = build_with(name), folder / f"{name}-files"
    image = Path(cli.json("inspect", "extended")["path"])
    root = sif.root(image)
    unpack = [tools / "unsquashfs", "-quiet", "-offset", str(root.offset), "-dest", tree, image]
    subprocess.run(unpack, check=True, capture_output=True)
    (tree / "documents").write_bytes(image.read_bytes()[root.offset + root.size :])
    if name in PREFIXES:  # every layer, and the history
        request.getfixturevalue(name)("save", "--output", tree / "layers.tar", "extended")
    patterns = [f"--regexp={secret}" for secret in mirror[2]]
    found = subprocess.run(["grep", "-rlF", *patterns, tree], capture_output=True, text=True)
    files.remove_tree(tree)
    assert found.returncode == 1, found.stdout


@pytest.mark.parametrize("name", ENGINES)
def test_an_engines_image_is_pushed(build_with, hub, name):
    cli, image = build_with(name), f"{PREFIXES[name]}extended"
    cli("push", image, f"docker://{hub.host}/{name}:1")
    listing = ["skopeo", "inspect", "--tls-verify=false", f"docker://{hub.host}/{name}:1"]
    labels = json.loads(subprocess.run(listing, capture_output=True, check=True).stdout)["Labels"]
    assert labels["org.opencontainers.image.title"] == "extended"


@pytest.mark.slow
@pytest.mark.parametrize("name", PREFIXES)
def test_an_engines_image_is_stored_as_a_sif(build_with, name):
    cli, image = build_with(name), f"{PREFIXES[name]}extended"
    assert cli.json("pull", image, "--name", "converted")["python"] == "3.11"
    assert inventory(cli, "converted") == inventory(cli, "extended")


@pytest.mark.slow
def test_an_engines_image_is_pushed_as_a_sif(build_with, hub):
    cli = build_with("podman")
    cli("pull", cli("push", "podman:extended", f"oras://{hub.host}/as-sif:1").stdout.strip())
    assert inventory(cli, "as-sif") == inventory(cli, "extended")


@pytest.mark.parametrize("name", ENGINES)
def test_run_passes_words_variables_and_status_through_an_engine(build_with, name):
    cli = build_with(name)
    job = "import os, sys; print(input(), sys.argv[1], os.environ['WORDS']); sys.exit(7)"
    words = ("run", "--cpu", "--image", f"{PREFIXES[name]}extended", cli.write("a,b/job.py", job))
    run = cli(*words, "$a 'b'", stdin="in\n", env={"WORDS": "c,d\ne"}, status=7)
    assert run.stdout == "in $a 'b' c,d\ne\n"


@pytest.mark.parametrize("name", ENGINES)
def test_a_signal_reaches_the_program(build_with, name):
    job = "import time; print(flush=True); time.sleep(600)"
    words = ("run", "--cpu", "--image", f"{PREFIXES[name]}extended", "python", "-c", job)
    with build_with(name).start(*words, stdin=subprocess.DEVNULL) as run:
        run.stdout.readline()
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGTERM


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_podman_builds_tensorflow(equipped, podman, base, tf_image):
    """test_stock_tools.py does the same for Apptainer and Docker."""
    equipped.env |= podman.env
    with equipped.start("build", "tf-cuda10.1", "--builder", "podman", "--base", base) as build:
        log = build.communicate()[1]
    assert build.returncode == 0, log
    for look in (
        lambda image: inventory(equipped, image),
        lambda image: equipped.json("inspect", image)["code"],
        lambda image: equipped.json("selftest", "--cpu", "--image", image),
    ):
        assert look("tf-cuda10.1") == look(tf_image)


@pytest.mark.slow
def test_a_source_package_is_built(equipped, base):
    layers = ("--python", "3.11", "--pip", "termcolor==1.1.0")
    equipped("build", *layers, "--builder", "apptainer", "--base", base)
    equipped("run", "--cpu", "--image", "python", "python", "-c", "import termcolor")


def test_docker_runs_as_the_calling_user(build_with, docker):
    cli = build_with("docker")
    os.chown(docker.env["DOCKER_HOST"].removeprefix("unix://"), 0, 4242)
    cli.folder.chmod(0o777)
    member = ("setpriv", "--reuid", "65534", "--regid", "65534", "--groups", "4242")
    member += ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")  # root's Python
    words = ("run", "--cpu", "--image", "docker-daemon:extended", "touch", "mine")
    cli(*words, before=member, env={"GPUIMAGE_TMPDIR": str(cli.folder)})
    assert (cli.folder / "mine").stat().st_uid == 65534


def test_docker_is_asked_for_the_gpus(build_with, driver):
    """This daemon has none to give, and says so."""
    words = ("run", "--image", "docker-daemon:extended", "true")
    error = build_with("docker")(*words, env=driver(V100), status=125).stderr
    assert "could not select device driver" in error and "[[gpu]]" in error


def test_a_recipe_with_a_base_picks_an_engine_and_is_not_built_twice(build_with):
    log = build_with("docker")("build").stderr
    assert "so docker builds it" in log and "is up to date" in log


def test_a_failed_build_says_why_and_keeps_the_last_image(build_with, docker, base):
    cli = build_with("docker")
    before = cli.json("inspect", "extended")["sha256"], docker("images", "--quiet").stdout
    error = cli("build", "--builder", "docker", "--base", f"{base}-absent", status=1).stderr
    assert "check the base's name" in error
    assert before == (cli.json("inspect", "extended")["sha256"], docker("images", "--quiet").stdout)


def test_with_no_engine_it_says_what_is_missing(gpuimage):
    gpuimage.write("gpuimage.toml", 'apt = ["git"]')
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && PATH=/nowhere exec "$@"'
    wrapper = ("unshare", "--map-root-user", "sh", "-c", forbid, "sh")  # a limit of its own
    error = gpuimage("build", before=wrapper, status=1).stderr
    for lack in ("docker is not installed", "podman is not installed", "no user namespaces"):
        assert lack in error
    error = gpuimage("build", "--builder", "direct", status=1).stderr
    assert "`apt`, which the direct builder cannot do" in error
