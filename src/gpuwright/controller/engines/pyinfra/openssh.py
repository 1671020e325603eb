"""One host's multiplexed OpenSSH connection.

Ansible runs the same program with the same options, so every key, jump host and line of ~/.ssh/config
that works there works here. Under pyinfra and the command, gevent has patched the modules used here; in a
program that uses the Python API, they run on plain threads.
"""

import atexit
import contextlib
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
from typing import IO, TYPE_CHECKING

from gpuwright.controller.engines.pyinfra import spawn
from gpuwright.controller.engines.pyinfra.sudo import as_root
from gpuwright.shared.errors import UnreachableError

if TYPE_CHECKING:
    from gpuwright.controller.config.inventory.login import Login

_SSH_FAILED = 255
_SESSIONS = 9  # sshd's MaxSessions is 10.
_ASKPASS = '#!/bin/sh\ncase $1 in *"(yes/no"*) exit 1;; esac\nprintf "%s\\n" "$GPUWRIGHT_SSH_PASSWORD"\n'
_ADVICE = {
    "Host key verification failed": "Check its key and add it to known_hosts. Logging in once adds it.",
    "Permission denied": "Check ansible_user and the key or password.",
}


class Connection:
    """A connection that opens at the first command, so a host with nothing to do costs one round trip."""

    def __init__(self, name: str, login: "Login") -> None:
        self.name, self.login = name, login
        self._folder: str | None = None
        self._connected = False
        self._connecting = threading.Lock()
        self._sessions = threading.BoundedSemaphore(_SESSIONS)

    def run(
        self,
        command: str,
        stdin: bytes | IO[bytes] = b"",
        *,
        root: bool = False,
        sudo_password: str | None = None,
        timeout: float | None = None,
    ) -> tuple[int, bytes, bytes]:
        password = (sudo_password or self.login.sudo_password) if root and self.login.sudo else None
        if root:
            command = as_root(command, self.login.sudo, password is not None)
        first_line = b"" if password is None else password.encode() + b"\n"
        with self._sessions:
            if not self._connected:
                with self._connecting:  # Otherwise two commands could race to be the master.
                    if not self._connected:
                        return self._run(command, first_line, stdin, timeout)
            return self._run(command, first_line, stdin, timeout)

    def _run(
        self, command: str, first_line: bytes, stdin: bytes | IO[bytes], timeout: float | None
    ) -> tuple[int, bytes, bytes]:
        argv = (
            [*self._ssh(), "-T", "--", self.login.address, command]
            if self.login.ssh
            else ["sh", "-c", command]
        )
        # Use files: an ssh master or a jump host's ssh keeps running, and would hold pipes open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                code = spawn.run(argv, (first_line, stdin), out, err, self._environment(), timeout)
            except FileNotFoundError:
                raise UnreachableError(
                    f"{argv[0]} is not installed. gpuwright needs the OpenSSH client."
                ) from None
            out.seek(0)
            err.seek(0)
            result = code, out.read(), err.read()
        if code == _SSH_FAILED and self.login.ssh:
            raise self._unreachable(result[2].decode(errors="replace"))
        self._connected = True
        return result

    def forwarding(self, rule: str) -> tuple[list[str], dict[str, str] | None]:
        """Return the command and environment for a separate `ssh -L`, which ends when its input closes."""
        program, *options = self._ssh()
        alone = ["-oControlMaster=no", "-oControlPath=none", "-oExitOnForwardFailure=yes"]
        argv = [program, *alone, *options, "-L", rule, "-T", "--", self.login.address, "cat"]
        return argv, self._environment()

    def _unreachable(self, stderr: str) -> UnreachableError:
        lines = [line.strip() for line in stderr.splitlines() if line.strip()]
        advice = next((text for sign, text in _ADVICE.items() if sign in stderr), "")
        return UnreachableError(
            f"{self.name}: not reached: {' '.join(lines[-2:]) or 'the connection closed'} {advice}".strip()
        )

    def _ssh(self) -> list[str]:
        if self._folder is None:
            # A socket's path is limited to about 100 bytes, and TMPDIR can be longer.
            self._folder = tempfile.mkdtemp(prefix="gpuwright-", dir="/tmp")
            # pyinfra disconnects only the hosts inside --limit, and the control plane may be outside.
            atexit.register(self.close)
            if self.login.password:
                with open(os.open(f"{self._folder}/askpass", os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
                    file.write(_ASKPASS)
        program, *options = self.login.ssh
        # ssh keeps an option's first value: ours for the shared connection, the operator's for the rest.
        sharing = ["-oControlMaster=auto", f"-oControlPath={self._folder}/socket", "-oControlPersist=120"]
        asking = "-oNumberOfPasswordPrompts=1" if self.login.password else "-oBatchMode=yes"
        return [program, *sharing, *options, asking, "-oServerAliveInterval=10", "-oServerAliveCountMax=6"]

    def _environment(self) -> dict[str, str] | None:
        if not self.login.password:
            return None
        asking = {"SSH_ASKPASS": f"{self._folder}/askpass", "SSH_ASKPASS_REQUIRE": "force"}
        return {**os.environ, **asking, "GPUWRIGHT_SSH_PASSWORD": self.login.password}

    def close(self) -> None:
        if self._folder is not None:
            if os.path.exists(path := f"{self._folder}/socket") and not _end_master(path):
                subprocess.run([*self._ssh(), "-O", "exit", "--", self.login.address], capture_output=True)
            shutil.rmtree(self._folder, ignore_errors=True)
            atexit.unregister(self.close)
        self._folder, self._connected = None, False


def _end_master(path: str) -> bool:
    """Ask the SSH master process to exit, and tell whether it did.

    This does the same as `ssh -O exit`, without a process for each host. See PROTOCOL.mux in OpenSSH's
    source.
    """
    hello, terminate = struct.pack("!3I", 8, 1, 4), struct.pack("!3I", 8, 0x10000005, 0)
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as master:
        master.settimeout(2)
        master.connect(path)
        master.sendall(hello + terminate)
        while master.recv(256):  # The master closes the socket as it exits.
            pass
    return not os.path.exists(path)
