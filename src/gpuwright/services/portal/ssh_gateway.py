"""One SSH address for all workspaces. The user name is the workspace's, and the key must be its owner's."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

import asyncssh

from gpuwright.services.portal.operations import Operations
from gpuwright.services.portal.people import Person
from gpuwright.services.portal.ssh_relay import Relay
from gpuwright.services.portal.state import Portal
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.guest import hostkey
from gpuwright.shared.workspaces.kinds import KINDS
from gpuwright.shared.workspaces.status import Status

_MOST_KEYS_TRIED, _MOST_LOGGING_IN, _LOGIN_SECONDS = 20, 200, 30


class _Login(asyncssh.SSHServer):
    """One connection. The workspace is woken for its first channel, and so only after the key was proved."""

    def __init__(self, portal: Portal, own_key: asyncssh.SSHKey, logging_in: set[object]) -> None:
        self._portal, self._own_key, self._logging_in = portal, own_key, logging_in
        self._name, self._key, self._tried = "", "", 0
        self._inner: asyncssh.SSHClientConnection | None = None
        self._sessions: WeakSet[Relay] = WeakSet()
        self._connecting, self._cleanup = asyncio.Lock(), ExitStack()

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._outer = conn
        self._logging_in.add(self)
        if len(self._logging_in) > _MOST_LOGGING_IN:
            conn.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._logging_in.discard(self)
        self._cleanup.close()

    def public_key_auth_supported(self) -> bool:
        return True

    def _allowed(self, name: str, key: str) -> tuple[Person, Status] | None:
        people, workspace = self._portal.people, self._portal.view.workspace(name)
        owner = workspace and people.named(str(workspace.user))
        if not (workspace and owner and workspace.team in owner.teams):
            return None
        return (owner, workspace) if key in (line.split()[1] for line in people.keys_of(owner.name)) else None

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        body = key.export_public_key().decode().split()[1]
        if self._allowed(username, body):
            self._name, self._key = username, body
            return True
        self._tried += 1
        if self._tried >= _MOST_KEYS_TRIED:
            self._outer.disconnect(asyncssh.DISC_NO_MORE_AUTH_METHODS_AVAILABLE, "too many keys were tried")
        return False

    def auth_completed(self) -> None:
        self._logging_in.discard(self)
        self._name = self._outer.get_extra_info("username")
        if not (found := self._allowed(self._name, self._key)):
            self._end()
            return
        user, address = found[0].name, self._outer.get_extra_info("peername")[0]
        self._portal.store.record(user, "logged in over SSH to", self._name, f"From {address}.")
        noted = self._portal.people.connected(
            user, lambda: bool(self._allowed(self._name, self._key)), self._end
        )
        self._cleanup.enter_context(noted)

    def _end(self, reason: str = "your access has ended") -> None:
        for session in self._sessions:  # OpenSSH may exit with its last channel, before it reads the reason.
            session.tell(reason)
        self._outer.disconnect(asyncssh.DISC_BY_APPLICATION, reason)

    async def _upstream(
        self, tell: Callable[[str], None] = lambda text: None
    ) -> asyncssh.SSHClientConnection:
        async with self._connecting:
            if self._inner is None or self._inner.is_closed():
                address = await self._wake(tell)
                known = asyncssh.import_public_key(hostkey.public(await self._portal.token_of(self._name)))
                agent = self._outer.get_agent_path()
                self._inner = await asyncssh.connect(
                    *address,
                    username="user",
                    client_keys=[self._own_key],
                    known_hosts=([known], [], []),
                    config=None,
                    agent_path=agent,
                    agent_identities=[],
                    agent_forwarding=bool(agent),
                    gss_host=None,
                    connect_timeout=20,
                    keepalive_interval=30,
                )
                self._cleanup.callback(self._inner.close)
            return self._inner

    async def _wake(self, tell: Callable[[str], None]) -> tuple[str, int]:
        """Start the workspace if it is stopped, and return its server's address once it runs."""
        portal, name, said = self._portal, self._name, ""
        began = moved = time.monotonic()
        while found := self._allowed(name, self._key):
            (owner, workspace), pod, now = found, portal.view.server_of(name), time.monotonic()
            if workspace.kind is None or not KINDS[workspace.kind].uses_ssh:
                raise GpuwrightError(f"{name} has no SSH server. Only a workspace of the kind ssh has one.")
            if workspace.state == "running" and pod:
                return pod["status"]["podIP"], KINDS[workspace.kind].port
            if workspace.state == "stopped" and not said:
                tell(said := f"{name} is stopped. Starting it ...")
                await Operations(portal, owner).start(workspace)
                continue
            moved = moved if workspace.state == "waiting" else now
            patience = portal.settings.share_wait + portal.settings.job_grace
            if (
                workspace.state in ("failing", "stopped")
                or now - moved > patience
                or now - began > portal.settings.pod_timeout
            ):
                raise GpuwrightError(f"{name} is {workspace.state}. {workspace.detail}".strip())
            await asyncio.sleep(0.2)
        raise GpuwrightError(f"You have no workspace {name} any more.")

    def session_requested(self) -> Relay:
        self._sessions.add(session := Relay(self._upstream))
        return session

    async def _forward(self, way: str, *target: Any) -> Any:
        try:
            return await getattr(self._outer, way)(await self._upstream(), *target)
        except (GpuwrightError, asyncssh.DisconnectError, OSError) as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from None

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        """Connect from inside the workspace, and never from the portal's own pod."""
        return self._forward("forward_tunneled_connection", dest_host, dest_port)

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._forward("forward_tunneled_unix_connection", dest_path)

    async def server_requested(self, listen_host: str, listen_port: int) -> Any:
        """Listen inside the workspace, for `ssh -R`."""
        ports = [listen_port]

        async def back(orig_host: str, orig_port: int) -> asyncssh.SSHForwarder:
            peer: Any = asyncssh.SSHForwarder
            _, session = await self._outer.create_connection(
                peer, listen_host, ports[0], orig_host, orig_port
            )
            return asyncssh.SSHForwarder(session)  # type: ignore[arg-type]

        try:
            listener = await (await self._upstream()).create_server(back, listen_host, listen_port)
        except (GpuwrightError, asyncssh.Error, asyncssh.ChannelListenError, OSError):
            return False
        ports[0] = listener.get_port()
        return listener


def _key(portal: Portal, name: str) -> asyncssh.SSHKey:
    stored = portal.store.secret(
        name, lambda: asyncssh.generate_private_key("ssh-ed25519").export_private_key()
    )
    return asyncssh.import_private_key(stored)


def public_client_key(portal: Portal) -> str:
    """Return the key with which the portal logs in to workspaces."""
    return _key(portal, "ssh client key").export_public_key().decode().strip()


async def serve(portal: Portal, host: str, port: int) -> None:
    host_key, own_key, logging_in = (
        _key(portal, "ssh host key"),
        _key(portal, "ssh client key"),
        set[object](),
    )
    portal.host_key = host_key.export_public_key().decode().strip()
    server = await asyncssh.listen(
        host,
        port,
        server_factory=lambda: _Login(portal, own_key, logging_in),
        server_host_keys=[host_key],
        encoding=None,
        line_editor=False,
        password_auth=False,
        kbdint_auth=False,
        gss_host=None,
        config=None,
        login_timeout=_LOGIN_SECONDS,
        keepalive_interval=60,
    )
    try:
        await asyncio.Future()
    finally:
        server.close()
