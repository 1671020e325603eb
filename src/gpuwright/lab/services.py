"""The lab's one background process: port forwarders, the apt repository, the registry, reboots.

It runs in the lab's namespace, with listening sockets that were opened on this machine's loopback.
A connection is therefore accepted outside and continued inside, and nothing else crosses.
"""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from gpuwright.lab import network
from gpuwright.lab.build import debian
from gpuwright.lab.machine import Machine
from gpuwright.lab.state import API_PORT, BARE_REPOSITORY_PORT, REGISTRY_PORT, REPOSITORY_PORT, ROUTER, State
from gpuwright.lab.system import render, wait_for, write
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.workspaces.portal_settings import SLOTS

_DOWNLOADS_OFF = "downloads-off"


def start(state: State) -> None:
    """Choose the loopback ports, record them, and leave the process running."""
    targets: dict[int, tuple[str, int]] = {}
    with contextlib.ExitStack() as opened:

        def listen(address: str, port: int) -> int:
            listener = opened.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128))
            targets[listener.fileno()] = (address, port)
            return int(listener.getsockname()[1])

        state.ssh_ports = {host.name: listen(state.address(host.name), 22) for host in state.spec.hosts}
        state.registry_port = listen(ROUTER, REGISTRY_PORT)
        state.repository_port = listen(ROUTER, REPOSITORY_PORT)
        if state.bare_repository:
            state.bare_repository_port = listen(ROUTER, BARE_REPOSITORY_PORT)
        if state.spec.nodes:
            state.api_port = listen(state.address(state.spec.control_planes[0].name), API_PORT)
            listeners = _portal_listeners(opened)
            state.portal_port = min(listeners)
            node = state.address(state.spec.control_planes[0].name)
            targets |= {listener.fileno(): (node, port) for port, listener in listeners.items()}
        state.save()
        command = [sys.executable, "-c", f"from {__name__} import main; main()", str(state.directory)]
        with (state.run / "services.log").open("ab") as log:
            # The fork leaves the caller no child to wait for.
            subprocess.run(
                ["setsid", "--fork", *network.enter(state), *command, json.dumps(targets)],
                pass_fds=list(targets),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=state.run,
                check=True,
            )


def _portal_listeners(opened: contextlib.ExitStack) -> dict[int, socket.socket]:
    """Listen on a row of free NodePort numbers: the portal's, its slots' and one for SSH."""
    for first in range(30043, 32700, 10):
        with contextlib.suppress(OSError), contextlib.ExitStack() as trial:
            ports = range(first, first + SLOTS + 2)
            found = {port: trial.enter_context(socket.create_server(("127.0.0.1", port))) for port in ports}
            opened.enter_context(trial.pop_all())
            return found
    raise GpuwrightError("No row of ports from 30043 on is free on this machine's loopback.")


def running(state: State) -> bool:
    """Tell whether the recorded process is alive. Another process that reuses its ID does not count."""
    try:
        pid = int((state.run / "services.pid").read_text())
        return os.path.samefile(f"/proc/{pid}/ns/net", network.namespace(state.name))
    except (OSError, ValueError):
        return False


def main() -> None:
    state = State.load(Path(sys.argv[1]))
    for descriptor, (address, port) in json.loads(sys.argv[2]).items():
        _spawn(_accept, socket.socket(fileno=int(descriptor)), (address, port))
    servers = contextlib.ExitStack()
    registry: subprocess.Popen[bytes] | None = _serve_downloads(state, servers)
    write(state.run / "services.pid", str(os.getpid()))
    machines = [Machine(state, host.name) for host in state.spec.hosts]
    while registry is None or registry.poll() is None:
        time.sleep(1)
        if (state.run / _DOWNLOADS_OFF).exists():
            servers.close()
            registry = None
        elif registry is None:
            registry = _serve_downloads(state, servers)
        for machine in filter(Machine.wants_reboot, machines):
            try:
                machine.power_on()
            except GpuwrightError as error:
                print(error, file=sys.stderr)


def _serve_downloads(state: State, servers: contextlib.ExitStack) -> "subprocess.Popen[bytes]":
    """Start the registry and the repositories, and return the registry. Closing ``servers`` stops them."""
    write(state.run / "registry.yaml", render("registry.yaml", address=f"{ROUTER}:{REGISTRY_PORT}"))
    command = debian.command_outside(state.rootfs, "usr/bin/docker-registry")
    # An empty environment, because the registry takes any REGISTRY_* variable for a setting.
    registry = servers.enter_context(subprocess.Popen([*command, "serve", "registry.yaml"], env={}))
    servers.callback(registry.kill)
    for port, directory in (
        (REPOSITORY_PORT, state.repository),
        (BARE_REPOSITORY_PORT, state.bare_repository),
    ):
        if directory:
            files = functools.partial(SimpleHTTPRequestHandler, directory=str(directory))
            server = servers.enter_context(ThreadingHTTPServer((ROUTER, port), files))
            _spawn(server.serve_forever)
            servers.callback(server.shutdown)
    return registry


def set_downloads(state: State, on: bool) -> None:
    """Turn the repository and the registry on or off, and wait until both have changed."""
    if on:
        (state.run / _DOWNLOADS_OFF).unlink(missing_ok=True)
    else:
        (state.run / _DOWNLOADS_OFF).touch()
    ports = (state.repository_port, state.registry_port)
    what = f"the lab's repository and registry to {'start' if on else 'stop'}"
    wait_for(what, lambda: all(_answers(port) == on for port in ports), 30)


def _answers(port: int) -> bool:
    with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        return bool(connection.recv(1))
    return False


def _spawn(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _accept(listener: socket.socket, target: tuple[str, int]) -> None:
    while True:
        with contextlib.suppress(ConnectionError):
            _spawn(_forward, listener.accept()[0], target)


def _forward(outside: socket.socket, target: tuple[str, int]) -> None:
    with contextlib.suppress(OSError), outside, socket.create_connection(target, timeout=5) as inside:
        inside.settimeout(None)
        for end in (outside, inside):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Without probes, a connection to a host that lost power would stay open for ever.
        inside.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            inside.setsockopt(socket.IPPROTO_TCP, option, 3)
        replies = _spawn(_copy, inside, outside)
        _copy(outside, inside)
        replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    buffer = memoryview(bytearray(256 * 1024))
    try:
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
