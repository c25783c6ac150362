import json
import socket
from contextlib import closing

import pytest

from gpuimage.fetch.index import Index, Unreachable, default_url
from gpuimage.fetch.sources import Sources

HTML = """<meta name="pypi:repository-version" content="1.4">
<a href="../f/a_b-1.0%2Bcu118-1-py3-none-any.whl#sha256=aa" data-requires-python="&gt;=3.9">x</a>
<a href="../f/a-b-2.0.tar.gz">x</a> <a href="../f/a-b-3.zip" data-yanked>x</a>"""
WHEEL = "a_b-1.0+cu118-1-py3-none-any.whl"
FILES = [
    {"filename": WHEEL, "url": WHEEL, "hashes": {"sha256": "aa"}, "requires-python": ">=3.9"},
    {"filename": "a-b-2.0.tar.gz", "url": "../f/a-b-2.0.tar.gz", "hashes": {}},
    {"filename": "a-b-3.zip", "url": "../f/a-b-3.zip", "hashes": {}, "yanked": "broken"},
]


def listed(server, page, **options):
    server.files["/a-b/"] = page.encode()
    with closing(Index(Sources(), server.url)) as index:
        return index.files("a-b", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [HTML, json.dumps({"files": FILES})], ids=["html", "json"])
def test_both_forms_of_a_page_give_the_same_files(server, page):
    wheel, source = listed(server, page)
    assert (wheel.filename, wheel.version) == (WHEEL, "1.0+cu118")
    assert (wheel.sha256, wheel.requires_python) == ("aa", ">=3.9")
    assert (source.version, source.url) == ("2.0", f"{server.url}/f/a-b-2.0.tar.gz")
    assert listed(server, page, yanked=True)[-1].version == "3"


def test_the_time_of_an_upload_is_read(server):
    page = {"files": [FILES[0] | {"upload-time": "2021-03-04T05:06:07.123456Z"}]}
    assert listed(server, json.dumps(page))[0].upload_time.year == 2021


@pytest.mark.parametrize("page", ["{", "{}", '{"files": [1]}', HTML.replace("1.4", "2.0")])
def test_a_page_of_another_kind_is_named(server, page):
    with pytest.raises(Unreachable, match="is not a package index"):
        listed(server, page)


def test_the_default_index_is_not_one_that_the_environment_names(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://example.org/other")
    found = default_url.__wrapped__()
    assert found.startswith("https://") and found.endswith("/simple")


def test_a_page_is_asked_for_again_if_the_name_server_drops_a_question(server, monkeypatch):
    server.publish("base", "1.0")
    real, failures = socket.getaddrinfo, [socket.gaierror(socket.EAI_AGAIN, "Temporary failure")]

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", flaky)
    with closing(Index(Sources(), server.url)) as index:
        assert [file.version for file in index.files("base")] == ["1.0"] and not failures
