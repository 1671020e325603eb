"""Forwards a port on this machine's loopback address to a workspace."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.host.kubectl import as_admin
from gpuwright.host.system import tail
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.redact import redact

LOOPBACK = "127.0.0.1"
_OPEN_SECONDS = 30


@dataclass(frozen=True)
class Forwarder:
    """A program that forwards the port for as long as it runs."""

    name: str
    argv: Sequence[str]
    env: dict[str, str] | None = None


def free_port(wanted: int) -> int:
    """Return ``wanted``, or any free port if it is 0. Raise InputError if the port cannot be used."""
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((LOOPBACK, wanted))
        except OSError as error:
            raise InputError(f"--port {wanted}: {error.strerror}.") from None
        return int(trial.getsockname()[1])


@dataclass(frozen=True)
class Endpoint:
    """A port in the cluster. ``name`` is as kubectl takes it, such as service/NAME."""

    namespace: str
    name: str
    address: str
    port: int

    @classmethod
    def of_service(cls, service: KubeObject) -> Self:
        about, spec = service["metadata"], service["spec"]
        return cls(
            about["namespace"], f"service/{about['name']}", spec["clusterIP"], spec["ports"][0]["port"]
        )

    @classmethod
    def of_pod(cls, pod: KubeObject, port: int) -> Self:
        return cls(
            pod["metadata"]["namespace"], f"pod/{pod['metadata']['name']}", pod["status"]["podIP"], port
        )


def forwarders(runner: Runner, target: Endpoint, port: int) -> Iterator[Forwarder]:
    """Yield the commands that could forward the port, in the order to try them.

    `ssh -L` through a control plane works because that host is a node, and so reaches the target's address.
    """
    inventory = runner.fleet.inventory
    forward = ["port-forward", f"--address={LOOPBACK}", f"--namespace={target.namespace}"]
    forward += [target.name, f"{port}:{target.port}"]
    if inventory.settings.kubeconfig:
        cluster = runner.fleet.required_cluster()
        yield Forwarder(cluster.via, ["kubectl", *cluster.flags, *forward])
        return
    for name in inventory.kubectl_hosts:
        connection = runner.connection(name)
        if connection.login.ssh:
            yield Forwarder(
                name,
                *connection.forwarding(f"{LOOPBACK}:{port}:[{target.address}]:{target.port}"),
            )
        else:
            kubectl = as_admin()
            sudo = [] if os.access(kubectl[-1], os.R_OK) else connection.login.sudo
            yield Forwarder(name, [*sudo, *kubectl, *forward])


def answers(port: int) -> bool:
    """Tell whether a server answers on the port.

    Both SSH and web servers reply to this request. A tunnel with no server behind it closes the connection.
    """
    with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=5) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        return bool(connection.recv(1 << 16))
    return False


@contextlib.contextmanager
def opened(choices: Sequence[Forwarder], port: int) -> Iterator[Callable[[], object]]:
    """Open a tunnel with the first forwarder that works. Yield a function that waits until it closes."""
    failures = []
    for forwarder in choices:
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(
                forwarder.argv, stdin=subprocess.PIPE, stdout=log, stderr=log, env=forwarder.env
            )
            try:
                deadline = time.monotonic() + _OPEN_SECONDS
                while process.poll() is None and time.monotonic() < deadline:
                    if answers(port):
                        yield process.wait
                        return
                    time.sleep(0.1)
            finally:
                process.terminate()
                process.communicate()
            log.seek(0)
            failures.append(
                f"{forwarder.name}: {redact(tail(log.read(), 2)) or 'the workspace does not answer'}"
            )
    raise GpuwrightError(
        "\n".join(["No tunnel could be opened.", *failures])
        + "\nA control plane's sshd must allow TCP forwarding. Otherwise, set gpuwright_kubeconfig."
    )
