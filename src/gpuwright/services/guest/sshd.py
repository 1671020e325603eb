"""An SSH server for one user, by key only, with SFTP, scp and forwarding."""

import asyncio
import contextlib
import os
from pathlib import Path

import asyncssh

from gpuwright.services.guest import session
from gpuwright.services.guest.activity import LOGIN
from gpuwright.services.guest.notices import Notices
from gpuwright.shared import guest
from gpuwright.shared.guest import hostkey

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PORTAL_KEY = Path(guest.PORTAL_KEYS, guest.PORTAL_KEY_FILE)


class Logins:
    """The authorized keys, which are read again for each check, and the connections that are logged in."""

    def __init__(self, keys: Path, notes: Path) -> None:
        self._keys, self._notes = keys, notes
        self.connections: dict[asyncssh.SSHServerConnection, str] = {}

    def allowed(self) -> set[str]:
        files = [self._keys, *([_PORTAL_KEY] if _PORTAL_KEY.exists() else [])]
        return {" ".join(line.split()[:2]) for path in files for line in path.read_text().splitlines()}

    def note_login(self) -> None:
        with contextlib.suppress(OSError):
            (self._notes / LOGIN).touch()

    def review(self) -> None:
        """Disconnect the logins whose key was revoked, and note whether anybody is still logged in."""
        with contextlib.suppress(OSError):  # The kubelet is swapping the file.
            allowed = self.allowed()
            for connection in [
                connection for connection, key in self.connections.items() if key not in allowed
            ]:
                connection.disconnect(asyncssh.DISC_BY_APPLICATION, "the key was revoked")
        if self.connections:
            self.note_login()


class _Server(asyncssh.SSHServer):
    def __init__(self, logins: Logins) -> None:
        self._logins, self._key = logins, ""

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        self._logins.connections.pop(self._connection, None)

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        self._key = " ".join(key.export_public_key().decode().split()[:2])
        return self._key in self._logins.allowed()

    def auth_completed(self) -> None:
        self._logins.connections[self._connection] = self._key
        self._logins.note_login()

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return listen_host in _LOOPBACK


class _Files(asyncssh.SFTPServer):
    """Serves SFTP, and the older protocol of `scp -O`."""

    def map_path(self, path: bytes) -> bytes:
        """Expand ~ in the older protocol, for which OpenSSH's server would have run a shell."""
        return path if self.channel.get_subsystem() else os.path.expanduser(path)

    def exit(self) -> None:
        """Send an exit status. Without one, scp reports a failure after a good copy."""
        self.channel.exit(0)


async def listen(address: str, port: int, token: str, logins: Logins) -> asyncssh.SSHAcceptor:
    return await asyncssh.listen(
        address,
        port,
        server_factory=lambda: _Server(logins),
        server_host_keys=[asyncssh.import_private_key(hostkey.private(token))],
        process_factory=session.serve,
        sftp_factory=_Files,
        allow_scp=True,
        encoding=None,
        line_editor=False,
        password_auth=False,
        kbdint_auth=False,
        gss_host=None,
        config=None,
        keepalive_interval=60,
    )


async def _serve(address: str, port: int, token: str, logins: Logins, notices: Notices) -> None:
    await listen(address, port, token, logins)
    while True:
        logins.review()
        if session.terminals and (text := notices.take_new()):
            for terminal in session.terminals:
                with contextlib.suppress(OSError):
                    terminal.stdout.write(text)
        await asyncio.sleep(0.5)


def run(address: str, port: int, token: str, keys: Path, notes: Path, notices: Path) -> None:
    news = Notices(notices, Path.home() / ".gpuwright-last-notice")
    asyncio.run(_serve(address, port, token, Logins(keys, notes), news))
