"""One SSH session: a shell or a command, on pipes or on a terminal, with the container's variables."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import struct
import termios
from collections.abc import Callable
from typing import Any

import asyncssh

from gpuwright.services.guest.supervisor import own_environment

Session = asyncssh.SSHServerProcess[bytes]
_CHUNK = 1 << 16
# The sessions that have a terminal now.
terminals: set[Session] = set()


def _environment(session: Session) -> dict[str, str]:
    env = own_environment()
    env.setdefault("SHELL", shutil.which("bash") or "/bin/sh")
    env |= {name: value for name, value in session.env.items() if name == "LANG" or name.startswith("LC_")}
    client, server = (session.get_extra_info(end) for end in ("peername", "sockname"))
    env["SSH_CONNECTION"] = f"{client[0]} {client[1]} {server[0]} {server[1]}"
    # bash reads ~/.bashrc before a command if it sees SSH_CLIENT, and has no other shell above it.
    env["SSH_CLIENT"] = f"{client[0]} {client[1]} {server[1]}"
    env.pop("SHLVL", None)
    if "USER" in env:
        env["LOGNAME"] = env["USER"]
    optional = {"TERM": session.term_type, "SSH_AUTH_SOCK": session.channel.get_agent_path()}
    return env | {name: value for name, value in optional.items() if value}


async def serve(session: Session) -> None:
    env = _environment(session)
    # Not a login shell, whose /etc/profile would reset the PATH that the image has set for CUDA.
    argv = [env["SHELL"], *(["-c", session.command] if session.command else [])]
    try:
        if session.subsystem:
            raise OSError(f"there is no subsystem {session.subsystem}")
        code = await (_on_pipes if session.term_type is None else _on_terminal)(session, argv, env)
        if code == 127 and (session.command or "").startswith("rsync "):
            raise OSError("this workspace's image has no rsync. Use scp or sftp, or an image that has it.")
    except OSError as error:
        code = 127
        with contextlib.suppress(OSError):
            session.stderr.write(f"gpuwright: {error}\n".encode())
    session.exit(code if code >= 0 else 128 - code)


async def _on_pipes(session: Session, argv: list[str], env: dict[str, str]) -> int:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
    )
    assert child.stdin and child.stdout and child.stderr  # noqa: PT018

    async def feed(stdin: asyncio.StreamWriter) -> None:
        await _feed(session, stdin, child.pid, lambda: None)
        stdin.close()

    feeding = asyncio.create_task(feed(child.stdin))
    try:
        await _until_closed(
            session, asyncio.gather(_pump(child.stdout, session.stdout), _pump(child.stderr, session.stderr))
        )
        if session.channel.is_closing():
            _close_output(child)
        return await child.wait()
    finally:
        feeding.cancel()


def _close_output(child: Any) -> None:
    """Close the child's pipes. As with OpenSSH, a program without a client runs until its next write."""
    for descriptor in (0, 1, 2):
        child._transport.get_pipe_transport(descriptor).close()


async def _on_terminal(session: Session, argv: list[str], env: dict[str, str]) -> int:
    loop, (master, child_end) = asyncio.get_running_loop(), os.openpty()

    def resize() -> None:
        columns, rows, *_ = session.term_size
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows & 0xFFFF, columns & 0xFFFF, 0, 0))

    with contextlib.ExitStack() as cleanup:  # Closing the terminal hangs up on the shell.
        output, reading = asyncio.StreamReader(), cleanup.enter_context(open(master, "rb", 0))
        with open(child_end, "rb", 0):
            resize()
            child = await asyncio.create_subprocess_exec(
                *argv,
                **dict.fromkeys(("stdin", "stdout", "stderr"), child_end),  # type: ignore[arg-type]
                env={**env, "SSH_TTY": os.ttyname(child_end)},
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
        source, _ = await loop.connect_read_pipe(lambda: _Terminal(output), reading)
        cleanup.callback(source.close)
        writing = cleanup.enter_context(open(os.dup(master), "wb", 0))
        sink, flow = await loop.connect_write_pipe(lambda: _Terminal(asyncio.StreamReader()), writing)
        cleanup.callback(lambda: None if sink.is_closing() else sink.abort())
        keyboard = asyncio.StreamWriter(sink, flow, None, loop)
        cleanup.callback(asyncio.create_task(_feed(session, keyboard, child.pid, resize)).cancel)
        terminals.add(session)
        cleanup.callback(terminals.discard, session)
        pumping = asyncio.create_task(_pump(output, session.stdout))
        cleanup.callback(pumping.cancel)
        await _until_closed(session, asyncio.ensure_future(child.wait()))
        # A job in the background keeps the terminal open, so wait only briefly for the output to end.
        await asyncio.wait([pumping], timeout=1)
        while not pumping.done() and session.channel.get_write_buffer_size():
            await asyncio.wait([pumping], timeout=1)
    return await child.wait()


class _Terminal(asyncio.StreamReaderProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        """Treat an error as a normal end.

        A terminal always ends with one, which would discard unread output.
        """
        super().connection_lost(None)


async def _until_closed(session: Session, work: "asyncio.Future[Any]") -> None:
    closed = asyncio.ensure_future(session.channel.wait_closed())
    await asyncio.wait([work, closed], return_when=asyncio.FIRST_COMPLETED)
    closed.cancel()


async def _pump(source: asyncio.StreamReader, sink: asyncssh.SSHWriter[bytes]) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while data := await source.read(_CHUNK):
            sink.write(data)
            await sink.drain()


async def _feed(session: Session, sink: asyncio.StreamWriter, pid: int, resize: Callable[[], None]) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while not session.stdin.at_eof():
            try:
                sink.write(await session.stdin.read(_CHUNK))
                await sink.drain()
            except asyncssh.TerminalSizeChanged:
                resize()
            except asyncssh.SignalReceived as sent:
                os.killpg(pid, getattr(signal, f"SIG{sent.signal}", 0))
            except asyncssh.BreakReceived:
                os.killpg(pid, signal.SIGINT)
