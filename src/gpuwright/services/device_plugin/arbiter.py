"""Hands out turns and leases to the library, through a socket in each grant's folder.

It needs only the standard library, so that the card checks can run it outside Kubernetes.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from gpuwright.services.device_plugin.grants import Grant, Grants
from gpuwright.services.device_plugin.leases import Leases
from gpuwright.services.device_plugin.turns import Order, Turns

log = logging.getLogger(__name__)

SOCKET = "arbiter"
# limiter/messages.h has the other end.
ASK_LEASE, ASK_TURN, DONE = b"LTD"
QUEUED = b"Q"
_TURN_TICK_SECONDS = 0.005
_LEASE_TICK_SECONDS = 0.25
# A job may start hundreds of processes at once.
_BACKLOG = 1024


class _Connection(asyncio.Protocol):
    def __init__(self, arbiter: "Arbiter", grant: Grant) -> None:
        self._arbiter, self.grant = arbiter, grant

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._arbiter.connections.add(self)

    def data_received(self, data: bytes) -> None:
        for message in data:
            self._arbiter.hear(self, message)

    def connection_lost(self, _: Exception | None) -> None:
        self._arbiter.connections.discard(self)
        self._arbiter.hear(self, DONE)

    def say(self, message: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(message)


class Arbiter:
    """``on_wait`` is called with a grant whose request for a lease has to wait."""

    def __init__(self, grants: Grants, on_wait: Callable[[Grant], object] = lambda grant: None) -> None:
        self._grants, self._on_wait = grants, on_wait
        self._servers: dict[str, tuple[Grant, asyncio.Server]] = {}
        self._following = asyncio.Lock()
        self.connections: set[_Connection] = set()
        self._turns = defaultdict[str, Turns[_Connection]](Turns)
        self._ratios: Mapping[str, Mapping[str, int]] = {}
        self._tick: asyncio.TimerHandle | None = None
        # The leases from before a restart are those whose containers still have GPU memory.
        on_demand = [grant for grant in grants.by_name.values() if grant.lease_seconds]
        self._leases = Leases(filter(grants.is_in_use, on_demand))
        # The open requests for a lease, each with the last answer that it got.
        self._requests: dict[_Connection, bytes] = {}

    async def follow_grants(self) -> None:
        """Listen in each grant's folder. Call this after each change to the grants."""
        async with self._following:
            for name, (served, server) in list(self._servers.items()):
                if self._grants.by_name.get(name) != served:
                    server.close()
                    del self._servers[name]
            for grant in [one for name, one in self._grants.by_name.items() if name not in self._servers]:
                path = self._grants.root / grant.name / SOCKET
                try:
                    server = await asyncio.get_running_loop().create_unix_server(
                        partial(_Connection, self, grant), path, backlog=_BACKLOG
                    )
                    self._servers[grant.name] = grant, server
                    path.chmod(0o666)
                except OSError as error:
                    log.warning("cannot listen on %s: %s", path, error)

    def set_ratios(self, ratios: Mapping[str, Mapping[str, int]]) -> None:
        """Set the pods' compute ratios, by card and then by the pod's UID."""
        self._ratios = ratios
        self._advance_turns()

    async def run(self) -> None:
        try:
            await self.follow_grants()
            while True:
                self._serve_leases()
                await asyncio.sleep(_LEASE_TICK_SECONDS)
        finally:
            for _, server in self._servers.values():
                server.close()
            for connection in self.connections:
                connection.transport.close()

    def hear(self, connection: _Connection, message: int) -> None:
        grant = connection.grant
        turns = self._turns[min(grant.cards)]
        if message == ASK_LEASE:
            self._requests[connection] = b""
            self._leases.ask(grant)
            self._serve_leases()
        elif message == ASK_TURN:
            turns.ask(connection, grant.owner)
        else:
            turns.leave(connection)
            self._requests.pop(connection, None)
        self._advance_turns()

    def _advance_turns(self) -> None:
        for card, turns in self._turns.items():
            for connection, order in turns.advance(time.monotonic(), self._ratios.get(card, {})):
                connection.say(order.value)
        if self._tick:
            self._tick.cancel()
        if any(turns.has_waiters for turns in self._turns.values()):
            self._tick = asyncio.get_running_loop().call_later(_TURN_TICK_SECONDS, self._advance_turns)

    def _serve_leases(self) -> None:
        asking = {connection.grant.name for connection in self._requests}
        for name in self._leases.names() - asking:
            if not (name in self._leases.held and self._grants.is_in_use(self._leases.held[name])):
                self._leases.end(name)
        self._leases.admit()
        for connection, last in self._requests.items():
            answer = Order.GO.value if connection.grant.name in self._leases.held else QUEUED
            if answer != last:
                self._requests[connection] = answer
                connection.say(answer)
                if answer == QUEUED:
                    self._on_wait(connection.grant)
