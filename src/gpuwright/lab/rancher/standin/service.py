"""The service: it starts the real programs in the order of k3s and RKE2, and ends when they would."""

import ctypes
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from . import components, containerd
from .node import FatalError, Node

_SET_PARENT_DEATH_SIGNAL = 1
_CLIENTS = ("kubectl", "ctr", "crictl")


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class Service:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self.notify_socket = os.environ.pop("NOTIFY_SOCKET")

    def run(self) -> None:
        node = self.node
        node.read_options()
        arguments = containerd.configure(node)
        os.environ["PATH"] = f"{node.real}:{os.environ['PATH']}"
        if node.name == "rke2":
            for client in _CLIENTS:
                _link(node.real / client, node.data / "bin" / client)
        self._spawn("containerd", node.real / "containerd", arguments)
        self._wait(lambda: containerd.ctr(node, "version").returncode == 0)
        containerd.preload_images(node)
        self._start("kubelet", components.kubelet(node))
        if node.is_server:
            self._start("etcd", components.etcd(node))
            self._start("kube-apiserver", components.api_server(node))
        # With no server to reach, the start hangs here.
        self._wait(lambda: self._kubectl(node.data / "agent/kubelet.kubeconfig", "get", "--raw", "/readyz"))
        self._start("kube-proxy", components.proxy(node))
        if node.is_server:
            self._start("kube-controller-manager", components.controller_manager(node))
            self._start("kube-scheduler", components.scheduler(node))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", self.notify_socket)
        if node.is_server:
            label = ("node", node.option("node-name") or socket.gethostname(), "--overwrite")
            role = "node-role.kubernetes.io/control-plane=true"
            self._wait(lambda: self._kubectl(node.etc / f"{node.name}.yaml", "label", *label, role))
        self._wait(lambda: False)

    def _start(self, program: str, flags: list[str]) -> None:
        """Start one of Kubernetes' programs. In k3s they are all one process, so each gets its name."""
        node = self.node
        if node.name == "k3s":
            self._spawn(program, _link(node.real / program, node.real.with_name(program) / "k3s"), flags)
        elif program == "kubelet":
            self._spawn(program, node.real / program, flags)
        else:
            components.write_static_pod(node, program, flags)

    def _spawn(self, name: str, program: Path, flags: list[str]) -> None:
        self.children[name] = subprocess.Popen([program, *flags], preexec_fn=_end_with_parent)

    def _kubectl(self, kubeconfig: Path, *arguments: str) -> bool:
        flags = (f"--kubeconfig={kubeconfig}", "--request-timeout=3s", "--cache-dir=/run/k3s/kubectl")
        return not subprocess.run(
            [self.node.real / "kubectl", *flags, *arguments], capture_output=True
        ).returncode

    def _wait(self, is_done: Callable[[], bool]) -> None:
        """Wait, and watch the children meanwhile. RKE2 starts its kubelet again; any other exit is fatal."""
        while not is_done():
            time.sleep(0.5)
            for name, child in self.children.items():
                if child.poll() is None:
                    continue
                if (self.node.name, name) != ("rke2", "kubelet"):
                    raise FatalError(f"{name} exited: status {child.returncode}")
                time.sleep(5)
                self._start(name, components.kubelet(self.node))


def _link(source: Path, target: Path) -> Path:
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        target.hardlink_to(source)
    return target
