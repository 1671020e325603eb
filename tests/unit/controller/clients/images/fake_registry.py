"""A registry on loopback, with as much of the API as the builder uses."""

import base64
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from gpuwright.controller.formats.oci.model import DOCKER_INDEX, DOCKER_MANIFEST, LAYER, digest_of

AUTH = base64.b64encode(b"ada:hunter2").decode()
# An empty tar archive.
BASE_LAYER = bytes(1024)


class FakeRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.content = {}
        # Method, path and Authorization header of each request.
        self.requests = []
        self.auth = None
        self.redirect_blobs_to = None
        # A status and a body with which to answer every request.
        self.failure = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, kind, media_type, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.content[f"/v2/python/{kind}/{digest_of(content)}"] = content
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def add_base(self, architectures=("amd64", "arm64"), python="3.12.4", index=True):
        """Two layers, one compressed and one not."""
        layers = [
            self.add(
                "blobs",
                "application/vnd.docker.image.rootfs.diff.tar.gzip",
                gzip.compress(BASE_LAYER, mtime=0),
            ),
            self.add("blobs", LAYER, BASE_LAYER),
        ]
        entries = []
        for architecture in architectures:
            platform = {"os": "linux", "architecture": architecture}
            config = platform | {
                "config": {
                    "Env": ["PATH=/bin", *[f"PYTHON_VERSION={python}"] * bool(python)],
                    "Cmd": ["python3"],
                },
                "rootfs": {"type": "layers", "diff_ids": [digest_of(BASE_LAYER)] * 2},
                "history": [{}, {}],
            }
            manifest = {"schemaVersion": 2, "config": self.add("blobs", "config", config), "layers": layers}
            entries.append(self.add("manifests", DOCKER_MANIFEST, manifest) | {"platform": platform})
        top = {"mediaType": DOCKER_INDEX, "manifests": entries} if index else manifest
        self.content["/v2/python/manifests/3"] = json.dumps(top).encode()
        return f"{self.address}/python:3"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_request(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, url.path, self.headers["Authorization"]))
        status, headers, content = self.answer(url.path, parse_qs(url.query), body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def answer(self, path, query, body):
        registry, given = self.server, self.headers["Authorization"]
        if registry.failure:
            return registry.failure[0], {}, registry.failure[1]
        if path == "/token":
            good = given == f"Basic {AUTH}" or b"refresh_token=hunter2" in body
            return (200, {}, b'{"token": "granted"}') if good else (401, {}, b"")
        if registry.auth and given != {"Basic": f"Basic {AUTH}", "Bearer": "Bearer granted"}[registry.auth]:
            return 401, {"WWW-Authenticate": f'{registry.auth} realm="http://{registry.address}/token"'}, b""
        if self.command == "POST":
            return 202, {"Location": f"{path}1?state=a%3D"}, b""
        if self.command == "PUT":
            if "/uploads/" in path:
                if query != {"state": ["a="], "digest": [digest_of(body)]}:
                    return 400, {}, b""
                path = path.replace("uploads/1", digest_of(body))
            registry.content[path] = body
            return 201, {}, b""
        if "/blobs/" in path and registry.redirect_blobs_to:
            return 307, {"Location": registry.redirect_blobs_to + path}, b""
        return (200, {}, registry.content[path]) if path in registry.content else (404, {}, b"")
