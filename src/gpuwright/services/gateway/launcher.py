"""Runs ipykernel in a kernel's pod, and interrupts it when the gateway asks.

It runs on the image's own Python, which may be as old as 3.6, and uses only the standard library.
The gateway puts connection.json and interrupts.json beside it.
"""

import contextlib
import hmac
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).parent


def start_kernel() -> "subprocess.Popen[bytes]":
    """Start ipykernel in a process group of its own, so that a signal also reaches a cell's children."""
    # Some versions of ipykernel rewrite this file, and our folder is read-only.
    connection = shutil.copy(str(HERE / "connection.json"), tempfile.mkdtemp(prefix="kernel-"))
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:  # getpass.getuser() would fail, and PyTorch calls it.
        os.environ.setdefault("USER", "user")
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", connection]
    return subprocess.Popen(command, start_new_session=True)


def send(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, number)


def pass_on_interrupts(listener: socket.socket, password: bytes, group: int) -> None:
    """Interrupt the kernel for each connection that sends the password.

    Jupyter's own interrupt message would need ipykernel 6, and a cell that lets other threads run.
    """
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as caller:
            caller.settimeout(2)
            with caller.makefile("rb") as stream:
                if hmac.compare_digest(stream.read(len(password)), password):
                    send(group, signal.SIGINT)


def wait_for(kernel: int) -> int:
    """Return the kernel's exit status. As the pod's first process, also collect orphans that have ended."""
    while True:
        ended, status = os.wait()
        if ended == kernel:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def main() -> int:
    interrupts = json.loads((HERE / "interrupts.json").read_text())
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((interrupts["ip"], interrupts["port"]))
    listener.listen()
    kernel = start_kernel()
    signal.signal(signal.SIGTERM, lambda number, _: send(kernel.pid, number))
    arguments = (listener, interrupts["password"].encode(), kernel.pid)
    threading.Thread(target=pass_on_interrupts, args=arguments, daemon=True).start()
    return wait_for(kernel.pid)


if __name__ == "__main__":
    sys.exit(main())
