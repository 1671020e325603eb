"""Carries a home over HTTP, for `workspace backup`, `restore` and `move`. Each request needs the token."""

import contextlib
import hmac
import http.client
import http.server
import io
import socket
import sys
from pathlib import Path
from typing import Any

from gpuwright.services.guest import archive
from gpuwright.shared.errors import GpuwrightError


class _Body(io.RawIOBase):
    """A request's body, which ends after its stated length."""

    def __init__(self, stream: io.BufferedIOBase, length: int) -> None:
        self._stream, self._left = stream, length

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count


def server(home: Path, token: str, address: str, port: int) -> http.server.HTTPServer:
    class Handler(http.server.BaseHTTPRequestHandler):
        def _answer(self, status: int, text: str = "") -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode(errors="replace"))

        def parse_request(self) -> bool:
            if not super().parse_request():
                return False
            if not hmac.compare_digest(
                self.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()
            ):
                self._answer(403)
                return False
            return True

        def do_GET(self) -> None:
            if self.path == "/digest":
                self._answer(200, archive.digest(home))
            else:
                self._answer(200)
                archive.write(home, self.wfile)  # type: ignore[arg-type]

        def do_PUT(self) -> None:
            body = io.BufferedReader(_Body(self.rfile, int(self.headers["Content-Length"])))
            try:
                self._answer(200, archive.restore(body, home))
            except (GpuwrightError, OSError) as error:
                while body.read(1 << 20):  # The client reads the answer only when it has sent everything.
                    pass
                self._answer(500, str(error))

    class Server(http.server.ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    return Server((address, port), Handler)


def fetch(address: str, port: int, token: str, home: Path) -> None:
    """Copy the home that a server has, and exit with the cause if the copy is not exact."""

    def get(path: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(address, port)
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse()

    def original_digest() -> str:
        with get("/digest") as response:
            return response.read().decode()

    try:
        with contextlib.closing(get("/archive")) as response:
            archive.adopt(response, home, original_digest)
    except (GpuwrightError, OSError, http.client.HTTPException) as error:
        sys.exit(str(error))
