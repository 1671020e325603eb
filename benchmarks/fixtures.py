"""Shared by the benchmarks: Nodes and Pods of realistic size, and processes that end with the run."""

import os
import random
import socket
import ssl
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from gpuwright.controller.clients.images.build import ENVIRONMENT
from gpuwright.shared import names
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, to_annotation
from gpuwright.shared.gpu.sizes import Size

Object = dict[str, Any]
NAMESPACE = "default"
_START_SECONDS = 180


def identifier(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128)))


def node(rng: random.Random, number: int, model: str, units: int, count: int) -> Object:
    """Return a ready node with ``count`` cards of ``units`` each."""
    name = f"gpu-{number:04}.rack-{number // 40:02}.example.internal"
    cards = [SharedCard(index, f"GPU-{identifier(rng)}", model, units) for index in range(count)]
    offered = {
        "cpu": str(count * rng.choice([12, 16, 24])),
        "memory": f"{count * rng.choice([64, 96, 128]) * 2**20 - rng.randrange(2**20)}Ki",
        "pods": "110",
        names.GPU_MEM: str(units * count),
        names.GPU_COUNT: str(count),
    }
    images = [
        {"names": [f"registry.example/team/image-{n}@sha256:{rng.getrandbits(256):064x}"], "sizeBytes": 2**30}
        for n in range(30)
    ]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                names.SHARE_LABEL: "true",
            },
            "annotations": {CARDS_ANNOTATION: to_annotation(cards)},
        },
        "status": {
            "capacity": offered,
            "allocatable": offered,
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": images,
        },
    }


def pod(name: str, size: Size) -> Object:
    """Return a pod as its owner submits it. With no units, it is an ordinary pod."""
    share = {names.GPU_MEM: str(size.units)} if size.units else {}
    container = {
        "name": "main",
        "image": "registry.example/team/trainer:1.4.2",
        "command": ["python", "-m", "trainer", f"--run={name}"],
        "env": [{"name": f"TRAINER_OPTION_{n}", "value": f"/data/{name}/{n}"} for n in range(12)],
        "resources": {
            "requests": {"cpu": f"{size.cpu}m", "memory": f"{size.memory}Mi", **share},
            "limits": {"memory": f"{size.memory}Mi", **share},
        },
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": NAMESPACE, "name": name, "labels": {"app": "trainer"}, "annotations": {}},
        "spec": {"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]},
    }


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


@contextmanager
def running(name: str, command: Sequence[str | Path], folder: Path, probe: str) -> Iterator[int]:
    """Start a program, wait until the URL ``probe`` answers, and yield its PID. It logs to ``name``.log."""
    log = folder / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=os.environ | ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        if not _comes_up(process, folder, probe):
            sys.exit(f"{name} did not start:\n{log.read_text()[-2000:]}")
        try:
            yield process.pid
        finally:
            if process.poll() is not None:
                print(f"{name} has exited:\n{log.read_text()[-2000:]}", file=sys.stderr)
    finally:
        process.kill()
        process.wait()


def _comes_up(process: "subprocess.Popen[bytes]", folder: Path, probe: str) -> bool:
    trust = probe.startswith("https:") and ssl.create_default_context(cafile=folder / "ca.crt")
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(verify=trust, trust_env=False) as http:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(probe).is_success:
                    return True
            time.sleep(0.1)
    return False


@contextmanager
def extender(api_url: str, credentials: Path, port: int) -> Iterator[int]:
    """Run the extender as its DaemonSet does, and yield its PID once it is in sync."""
    command = [sys.executable, "-m", "gpuwright.services.extender.server", f"--port={port}"]
    command += [f"--api-server={api_url}", f"--credentials={credentials}"]
    with running("extender", command, credentials, f"http://127.0.0.1:{port}/readyz") as pid:
        yield pid


def peak_mib(pid: int) -> float:
    """Return a process's peak resident memory."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of all of a process's threads. Linux derives that clock's ID from the PID."""
    return time.clock_gettime(~pid << 3 | 2)
