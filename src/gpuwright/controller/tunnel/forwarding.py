"""A port on this machine's loopback that leads to a workspace."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.host.kubectl import first_present
from gpuwright.host.system import tail
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.redact import redact

LOOPBACK = "127.0.0.1"
_OPEN_SECONDS = 30


@dataclass(frozen=True)
class Way:
    """A program that forwards the port for as long as it runs."""

    name: str
    argv: Sequence[str]
    env: dict[str, str] | None = None


def free_port(wanted: int) -> int:
    """``wanted``, or with 0 any."""
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((LOOPBACK, wanted))
        except OSError as error:
            raise InputError(f"--port {wanted}: {error.strerror}.") from None
        return int(trial.getsockname()[1])


def ways(runner: Runner, service: KubeObject, port: int) -> Iterator[Way]:
    """A control plane is a node, and so reaches the Service's address itself."""
    inventory, about, far = runner.fleet.inventory, service["metadata"], service["spec"]["ports"][0]["port"]
    forward = ["port-forward", f"--address={LOOPBACK}", f"--namespace={about['namespace']}"]
    forward += [f"service/{about['name']}", f"{port}:{far}"]
    if inventory.settings.kubeconfig:
        cluster = runner.fleet.required_cluster()
        yield Way(cluster.via, ["kubectl", *cluster.flags, *forward])
        return
    for name in inventory.ways_in:
        connection = runner.connection(name)
        if connection.login.ssh:
            yield Way(
                name, *connection.forwarding(f"{LOOPBACK}:{port}:[{service['spec']['clusterIP']}]:{far}")
            )
        else:
            kubeconfig = first_present(distributions.admin_kubeconfigs())
            sudo = [] if os.access(kubeconfig, os.R_OK) else connection.login.sudo
            yield Way(name, [*sudo, "kubectl", "--kubeconfig", kubeconfig, *forward])


def answers(port: int) -> bool:
    """An SSH server and a web server both say something to this. A tunnel to nowhere only hangs up."""
    with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=5) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        return bool(connection.recv(1 << 16))
    return False


@contextlib.contextmanager
def opened(choices: Sequence[Way], port: int) -> Iterator[Callable[[], object]]:
    """The first way that reaches the workspace. Yields a function that waits for the tunnel to break."""
    failures = []
    for way in choices:
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(way.argv, stdin=subprocess.PIPE, stdout=log, stderr=log, env=way.env)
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
            failures.append(f"{way.name}: {redact(tail(log.read(), 2)) or 'the workspace does not answer'}")
    raise GpuwrightError(
        "\n".join(["No tunnel could be opened.", *failures])
        + "\nA control plane's sshd must allow TCP forwarding. Otherwise, set gpuwright_kubeconfig."
    )
