"""Runs the server in a workspace's container, as its first process or under the image's entry point."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gpuwright.shared import guest

_PERIOD_SECONDS = 1
# For kill(): all but the caller and the container's first process.
_EVERY_PROCESS = -1


def own_environment() -> dict[str, str]:
    """Return the variables that this process was started with. Python adds a locale to os.environ."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def _server_environment() -> dict[str, str]:
    """Return the container's variables, with the folder in which pip puts a user's tools first on PATH."""
    env = own_environment()
    env["PATH"] = f"{Path.home()}/.local/bin:{env.get('PATH') or os.defpath}"
    if guest.NAME_VARIABLE in env:
        env["PATH"] += f":{guest.RUNTIME}/bin"
    return env


def run(command: list[str], look: Callable[[], None], whole_container: bool = False) -> int:
    """Run the server until it ends, and reap orphaned processes. Call ``look`` about once a second.

    With ``whole_container``, a stop is passed on to users' programs too, so that they can save their work.
    """
    signals = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    with contextlib.suppress(OSError):  # The image's entry point may have changed the directory.
        os.chdir(Path.home())
    try:
        server = os.posix_spawnp(
            command[0],
            command,
            _server_environment(),
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        sys.exit(f"The workspace's image cannot run {command[0]}: {error.strerror}.")
    stopping = False
    while True:
        received = signal.sigtimedwait(signals, _PERIOD_SECONDS)
        if received and received.si_signo != signal.SIGCHLD:
            stopping = True
            with contextlib.suppress(ProcessLookupError):
                os.kill(_EVERY_PROCESS if whole_container else server, signal.SIGTERM)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == server:
                if stopping and whole_container:
                    _wait_for_the_others()
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        look()


def _wait_for_the_others() -> None:
    """Wait until the container has no other process. The kubelet ends this wait if it takes too long.

    They need not be our children: an entry point such as tini adopts them.
    """
    with contextlib.suppress(ProcessLookupError):
        while True:
            with contextlib.suppress(ChildProcessError):
                os.wait()
                continue
            os.kill(_EVERY_PROCESS, 0)
            time.sleep(0.1)
