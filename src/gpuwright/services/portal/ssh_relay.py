"""Joins a person's SSH session to one in their workspace, byte for byte."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import asyncssh

from gpuwright.shared.errors import GpuwrightError

# Wakes the workspace and logs in there. It is given a function that tells the person what it waits for.
Upstream = Callable[[Callable[[str], None]], Awaitable[asyncssh.SSHClientConnection]]
_SSH_FAILED = 255


class Relay(asyncssh.SSHServerSession[bytes]):
    """The session towards the person."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self.inner: asyncssh.SSHClientChannel[bytes] | None = None
        # What arrives before the workspace's session is open. None stands for the end of the input.
        self._early: list[bytes | None] = []
        self._opening: asyncio.Task[None] | None = None

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self.outer = chan

    def pty_requested(self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Any) -> bool:
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return True

    def session_started(self) -> None:
        self._opening = asyncio.create_task(self._open())

    def tell(self, text: str) -> None:
        ending = "\r\n" if self.outer.get_terminal_type() else "\n"
        with suppress(OSError):
            self.outer.write_stderr(f"gpuwright: {text}{ending}".encode())

    async def _open(self) -> None:
        outer = self.outer
        try:
            connection = await self._upstream(self.tell)
            self.inner, _ = await connection.create_session(
                lambda: _Inner(outer),
                outer.get_command(),
                subsystem=outer.get_subsystem(),
                env=list(outer.get_environment_bytes().items()),
                term_type=outer.get_terminal_type(),
                term_size=outer.get_terminal_size(),
                term_modes=outer.get_terminal_modes(),
                encoding=None,
            )
        except (GpuwrightError, asyncssh.Error, OSError) as error:
            self.tell(str(error) or "The workspace does not answer.")
            outer.exit(_SSH_FAILED)
            return
        early, self._early = self._early, []
        for data in early:
            self._pass_on(data)
        outer.resume_reading()

    def _pass_on(self, data: bytes | None) -> None:
        if self.inner is None:
            self._early.append(data)
            self.outer.pause_reading()
            return
        with suppress(OSError):
            self.inner.write_eof() if data is None else self.inner.write(data)

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._pass_on(data)

    def eof_received(self) -> bool:
        self._pass_on(None)
        return True

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self.inner:
            self.inner.change_terminal_size(width, height, pixwidth, pixheight)

    def signal_received(self, signal: str) -> None:
        if self.inner:
            self.inner.send_signal(signal)

    def pause_writing(self) -> None:
        if self.inner:
            self.inner.pause_reading()

    def resume_writing(self) -> None:
        if self.inner:
            self.inner.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._opening:
            self._opening.cancel()
        if self.inner:
            self.inner.close()


class _Inner(asyncssh.SSHClientSession[bytes]):
    """The session towards the workspace."""

    def __init__(self, outer: asyncssh.SSHServerChannel[bytes]) -> None:
        self._outer, self._status = outer, _SSH_FAILED

    def data_received(self, data: bytes, datatype: int | None) -> None:
        with suppress(OSError):
            self._outer.write(data, datatype)

    def eof_received(self) -> bool:
        self._outer.write_eof()
        return True

    def exit_status_received(self, status: int) -> None:
        self._status = status

    def pause_writing(self) -> None:
        self._outer.pause_reading()

    def resume_writing(self) -> None:
        self._outer.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._outer.exit(self._status)
