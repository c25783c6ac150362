"""A web server on loopback that can misbehave, and a package index of tiny wheels on top of it."""

import base64
import hashlib
import io
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_JSON = "application/vnd.pypi.simple.v1+json; charset=utf-8"


class Server(ThreadingHTTPServer):
    """Serves `files`, or a status. Each of `faults` spoils an answer: cut, stall, whole or 503."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.asked = {}, [], []
        self.headers = {}
        self.logins = {}
        """The `USER:PASSWORD` that paths require, by the start of the path."""
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def publish(self, name, version, sources=None, *, requires=(), tag="py3-none-any", at=""):
        """Add a wheel to the index at `at`."""
        stem = f"{name.replace('-', '_')}-{version}"
        file, content = f"{stem}-{tag}.whl", _wheel(name, version, stem, sources, requires, tag)
        self.files[f"/files/{file}"] = content
        link = f'<a href="/files/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>\n'
        self.files[f"{at}/{name}/"] = self.files.get(f"{at}/{name}/", b"") + link.encode()

    def date(self, name, *days, at=""):
        """Turn a project's page into JSON, in which its files were uploaded on these days."""
        links = re.findall(
            r'href="(/files/(.*?))#sha256=(\w+)', self.files[f"{at}/{name}/"].decode()
        )
        files = [
            {
                "filename": file,
                "url": url,
                "hashes": {"sha256": sha},
                "upload-time": f"{day}T12:00:00Z",
            }
            for (url, file, sha), day in zip(links, days, strict=True)
        ]
        page = {"meta": {"api-version": "1.0"}, "name": name, "files": files}
        self.files[f"{at}/{name}/"] = json.dumps(page).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append((self.path, self.headers["Range"]))
        fault = server.faults.pop(0) if server.faults else None
        body = fault if fault == 503 else server.files.get(self.path.replace("%2B", "+"), 404)
        given = base64.b64decode((self.headers["Authorization"] or "").removeprefix("Basic "))
        for start, login in server.logins.items():
            body = 401 if self.path.startswith(start) and given != login.encode() else body
        if isinstance(body, int):
            self.send_error(body)
            return
        start = fault != "whole" and re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        body = body[int(start[1]) :] if start else body
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", _JSON if body.startswith(b"{") else "text/html")
        self.send_header("Content-Length", str(len(body)))
        for name, value in server.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "stall":
            server.closing.wait(60)
        elif self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def send_response(self, code, message=None):
        super().send_response(code, message)
        if code == 401:  # git sends a login only when it is challenged
            self.send_header("WWW-Authenticate", 'Basic realm="test"')

    def log_message(self, *_):
        pass


def _wheel(name, version, stem, sources, requires, tag):
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    texts = dict(sources or {f"{name.replace('-', '_')}.py": f"VERSION = {version!r}\n"}) | {
        f"{stem}.dist-info/METADATA": "".join(
            metadata + [f"Requires-Dist: {r}\n" for r in requires]
        ),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    texts[record] = "".join(f"{path},,\n" for path in [*texts, record])
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, text in texts.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return content.getvalue()
