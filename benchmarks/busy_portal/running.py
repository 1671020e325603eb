"""Runs the real portal as a process of its own, on loopback, against a made-up site."""

import asyncio
import contextlib
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from aiohttp import web

from gpuwright.shared.workspaces.portal_settings import Listeners

from .site import Site


@dataclass
class Running:
    site: Site
    ports: Listeners
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.ports.web}"

    def control(self, path: str, **query: Any) -> Any:
        return httpx.get(
            f"http://127.0.0.1:{self.ports.control}/{path}", params=query, trust_env=False
        ).json()

    def invitation(self, user: str) -> str:
        return f"{self.url}/invitations/{self.control('invite', user=user, seconds=3600)['secret']}"


def free_ports() -> Listeners:
    """Return a row of free ports below those that the kernel hands out."""
    while True:
        ports = Listeners.starting_at(random.SystemRandom().randrange(10_000, 29_000, 10))
        with contextlib.suppress(OSError):
            for port in range(ports.web, ports.probes + 1):
                socket.create_server(("127.0.0.1", port)).close()
            return ports


@contextlib.contextmanager
def serving(app: web.Application, host: str = "127.0.0.1", port: int = 0) -> Iterator[int]:
    """Serve an application from a thread, and yield its port."""
    loop, runner = (
        asyncio.new_event_loop(),
        web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1),
    )
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, host, port).start())
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield runner.addresses[0][1]
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def running(site: Site, folder: Path, ports: Listeners | None = None) -> Iterator[Running]:
    """``folder`` is the portal's volume, and also has its secrets."""
    ports = ports or free_ports()
    (folder / "queue").mkdir(exist_ok=True)
    for name in ("token", "queue/token"):
        (folder / name).write_text("any")
    with serving(site.app()) as port:
        flags = [f"--api-server=http://127.0.0.1:{port}", f"--queue-port={port}", f"--first-port={ports.web}"]
        flags += [
            "--address=127.0.0.1",
            *(f"--{name}={folder}" for name in ("credentials", "data", "secrets")),
        ]
        with subprocess.Popen([sys.executable, "-m", "gpuwright.services.portal.server", *flags]) as process:
            try:
                _await_ready(process, ports, site)
                yield Running(site, ports, process)
            finally:
                process.terminate()


def _await_ready(process: subprocess.Popen[bytes], ports: Listeners, site: Site) -> None:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            is_ready = httpx.get(f"http://127.0.0.1:{ports.probes}/readyz", trust_env=False).is_success
            if is_ready and site.queue_was_read:
                return
        time.sleep(0.1)
    raise RuntimeError("The portal did not get ready.")
