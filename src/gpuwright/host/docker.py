"""Reading from Docker's socket, which is much faster than running the docker client twice."""

from __future__ import annotations

import contextlib
import json
import shutil
import socket
from typing import Any

from gpuwright.host import containers, daemons
from gpuwright.host.system import Json


def read(address: str, repository: str) -> tuple[Json, list[str]]:
    """Return `docker info` and the images under ``repository``.

    If the socket request fails, use the docker client instead, which gives a better error message.
    """
    if shutil.which("docker"):  # A change needs the client, so the survey must fail without it.
        with contextlib.suppress(OSError, ValueError):
            info, listed = _get(address, "/info"), _get(address, "/images/json")
            names = [name for image in listed for name in image.get("RepoTags") or ()]
            return info, [name for name in names if name.startswith(f"{repository}:")]
    return daemons.docker_info(address), containers.images({"kind": "docker", "address": address}, repository)


def _get(address: str, path: str) -> Any:
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(5)
        daemon.connect(address.partition("://")[2])
        # The answer to HTTP/1.0 is never chunked, and ends with the connection.
        daemon.sendall(f"GET {path} HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
        head, _, body = b"".join(iter(lambda: daemon.recv(1 << 16), b"")).partition(b"\r\n\r\n")
    if head.split()[1:2] != [b"200"]:
        raise ValueError(head)
    return json.loads(body)
