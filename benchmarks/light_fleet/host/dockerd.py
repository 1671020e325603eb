"""A stand-in for Docker's daemon. It reads daemon.json at start and on SIGHUP, and reports it at /info."""

import contextlib
import json
import signal
import socket
from typing import Any

config: dict[str, Any] = {}


def reload(*_: object) -> None:
    global config
    with open("/etc/docker/daemon.json") as file:
        config = json.load(file)


def answer(path: str) -> object:
    if not path.endswith("/info"):
        return []
    return {
        "Runtimes": {"runc": {"path": "runc"}, **config.get("runtimes", {})},
        "DefaultRuntime": config.get("default-runtime", "runc"),
        "LiveRestoreEnabled": config.get("live-restore", False),
        "ContainersRunning": 0,
    }


reload()
signal.signal(signal.SIGHUP, reload)
server = socket.socket(socket.AF_UNIX)
server.bind("/run/docker.sock")
server.listen()
print("ready", flush=True)
while True:
    with contextlib.suppress(OSError, ValueError), server.accept()[0] as client:
        method, path, *_ = client.recv(65536).decode().split()
        body = json.dumps(answer(path))
        head = "HTTP/1.0 200 OK\r\nApi-Version: 1.45\r\nContent-Type: application/json\r\n\r\n"
        client.sendall((head if method == "HEAD" else head + body).encode())
