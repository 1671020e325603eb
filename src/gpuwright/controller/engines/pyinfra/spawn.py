"""Runs a program without copying this process.

gevent's subprocess module forks, which for a process of our size costs a fifth as much as an SSH login.
The calls here work both under gevent's patches and on plain threads.
"""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from typing import IO

import gevent.monkey


def run(
    argv: list[str],
    stdin: Iterable[bytes | IO[bytes]],
    out: IO[bytes],
    err: IO[bytes],
    environment: Mapping[str, str] | None,
    timeout: float | None,
) -> int:
    """Run a program on the parts of ``stdin``, and return its exit status, or raise TimeoutError."""
    if gevent.monkey.is_module_patched("os"):
        # Otherwise gevent could miss the end of the first program, and wait for ever.
        gevent.get_hub().loop.install_sigchld()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            os.set_blocking(theirs.fileno(), True)
            files = (theirs.fileno(), out.fileno(), err.fileno())
            streams = [(os.POSIX_SPAWN_DUP2, file, number) for number, file in enumerate(files)]
            pid = os.posix_spawnp(
                argv[0], argv, environment or os.environ, file_actions=streams, setsigdef=[signal.SIGPIPE]
            )
        late = threading.Event()

        def kill() -> None:
            late.set()
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

        timer = threading.Timer(timeout or 0, kill)
        try:
            if timeout is not None:
                timer.start()
            _feed(ours, stdin)
            status = os.waitpid(pid, 0)[1]
        except BaseException:
            kill()
            raise
        finally:
            timer.cancel()
    if late.is_set():
        raise TimeoutError
    return os.waitstatus_to_exitcode(status)


def _feed(channel: socket.socket, parts: Iterable[bytes | IO[bytes]]) -> None:
    # If the process has exited, its exit status and error output say why.
    with contextlib.suppress(ConnectionError):
        for part in parts:
            for block in [part] if isinstance(part, bytes) else iter(partial(part.read, 1 << 20), b""):
                channel.sendall(block)
    with contextlib.suppress(OSError):
        channel.shutdown(socket.SHUT_WR)
