"""Whether anybody or anything uses the workspace."""

import contextlib
import http.client
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

# Marker files in the notes folder. The SSH server touches LOGIN during a login. IDLE asks for a stop.
LOGIN, IDLE = "login", "idle"
_ESTABLISHED = "01"
# Time for the server to start and its user to connect, however short the idle limit is.
_START_SECONDS = 60


def has_connection(port: int, proc: Path) -> bool:
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError):
            rows = [line.split() for line in (proc / "net" / table).read_text().splitlines()[1:]]
            if any(row[3] == _ESTABLISHED and row[1].endswith(f":{port:04X}") for row in rows):
                return True
    return False


def has_gpu_process(proc: Path) -> bool:
    """Tell whether a process has a card open or has loaded the CUDA library. OrionX opens no card."""
    for process in proc.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(descriptor).startswith("/dev/nvidia"):
                        return True
            if b"/libcuda.so" in (process / "maps").read_bytes():
                return True
    return False


def has_kernel(port: int) -> bool:
    """Tell whether the gateway has a kernel.

    Kernels are a notebook's GPU processes, and the gateway stops idle ones.
    """
    headers = {"Authorization": f"token {os.environ['JUPYTER_GATEWAY_AUTH_TOKEN']}"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/api/kernels", headers=headers)
            return bool(json.load(connection.getresponse()) != [])
        except (OSError, ValueError, http.client.HTTPException) as error:
            return not isinstance(error, ConnectionRefusedError)  # If unsure, keep running.


class Watch:
    """Creates the marker file IDLE once the workspace has not been used for ``limit`` seconds."""

    def __init__(
        self,
        notes: Path,
        limit: float,
        port: int | None = None,
        gateway: int | None = None,
        proc: Path = Path("/proc"),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._notes, self._limit, self._port, self._gateway = notes, limit, port, gateway
        self._proc, self._clock = proc, clock
        self._next_look = clock()
        self._seen = self._next_look + _START_SECONDS
        (notes / IDLE).unlink(missing_ok=True)

    def look(self) -> None:
        now = self._clock()
        if not self._limit or now < self._next_look:
            return
        self._next_look = now + min(self._limit / 10, 10)
        with contextlib.suppress(OSError):  # A full disk must not end the workspace.
            if self._in_use():
                self._seen = now
                (self._notes / IDLE).unlink(missing_ok=True)
            elif now - self._seen >= self._limit:
                (self._notes / IDLE).touch()

    def _in_use(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            (self._notes / LOGIN).unlink()
            return True
        return bool(
            (self._port and has_connection(self._port, self._proc))
            or has_gpu_process(self._proc)
            or (self._gateway and has_kernel(self._gateway))
        )
