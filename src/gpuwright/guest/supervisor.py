"""The first process of a workspace's container."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

_PERIOD_SECONDS = 1


def own_environment() -> dict[str, str]:
    """As the container was given it. Python adds a locale to os.environ."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def run(command: list[str], look: Callable[[], None]) -> int:
    """Run the server until it ends, reaping what logins leave behind. ``look`` is called all the while."""
    signals = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        server = os.posix_spawnp(
            command[0], command, own_environment(), setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        sys.exit(f"The workspace's image cannot run {command[0]}: {error.strerror}.")
    stopping = False
    while True:
        received = signal.sigtimedwait(signals, _PERIOD_SECONDS)
        if received and received.si_signo != signal.SIGCHLD:
            stopping = True
            # As a container's first process, tell users' programs too, so that they can save their work.
            with contextlib.suppress(ProcessLookupError):
                os.kill(-1 if os.getpid() == 1 else server, signal.SIGTERM)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == server:
                with contextlib.suppress(ChildProcessError):
                    while stopping:  # Until they have, or the kubelet's patience ends.
                        os.wait()
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        look()
