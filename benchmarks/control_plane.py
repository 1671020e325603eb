"""etcd, kube-apiserver, kube-scheduler and the extender as plain processes on loopback."""

import fcntl
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import fixtures
import yaml
from fixtures import Object

from gpuwright.controller.formats.edits.scheduler import edit_scheduler
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.lab.build import conda
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.spec import KUBERNETES_VERSION


@dataclass(frozen=True)
class Programs:
    etcd: Path
    api_server: Path
    scheduler: Path


def _installed(name: str, spec: str) -> Path:
    """Return a package's prefix. The first run installs it from conda-forge into tests/schedulers' cache."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuwright" / "schedulers"
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return conda.environment(Cache(root, lambda line: print(line, file=sys.stderr)), name, spec)


def kubectl() -> Path:
    return (
        _installed(f"client-{KUBERNETES_VERSION}", f"kubernetes-client=={KUBERNETES_VERSION}") / "bin/kubectl"
    )


def programs(etcd: Path | None) -> Programs:
    etcd = etcd or _installed("etcd", "etcd>=3.4") / "bin/etcd"
    prefix = _installed(f"server-{KUBERNETES_VERSION}", f"kubernetes-server=={KUBERNETES_VERSION}")
    return Programs(etcd, prefix / "bin/kube-apiserver", prefix / "bin/kube-scheduler")


@contextmanager
def api_server(programs: Programs, folder: Path) -> Iterator[str]:
    """Run etcd and kube-apiserver, and yield the server's URL.

    An administrator's ``token`` and ``ca.crt`` are written to ``folder``.
    """
    store_port, peer_port, port = fixtures.free_ports(3)
    store, peer, url = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{peer_port}", _https(port)
    token, key, certificate = secrets.token_hex(16), folder / "server.key", folder / "ca.crt"
    (folder / "token").write_text(token)
    (folder / "users.csv").write_text(f"{token},benchmark,benchmark,system:masters\n")
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=benchmark"]
    openssl += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", str(key), "-out", str(certificate)]
    subprocess.run(openssl, check=True, capture_output=True)
    etcd = [
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    server = [
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder}/users.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={url}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        # No controller runs here to make service accounts, or to lift the taint of a new node.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ]
    with (
        fixtures.running("etcd", [programs.etcd, *etcd], folder, f"{store}/health"),
        fixtures.running("kube-apiserver", [programs.api_server, *server], folder, f"{url}/readyz"),
    ):
        yield url


@contextmanager
def schedulers(programs: Programs, folder: Path, url: str, flags: list[str]) -> Iterator[int]:
    """Run the extender, and a scheduler with ``flags`` as gpuwright configures it.

    Yield the extender's process ID.
    """
    extender_port, port = fixtures.free_ports(2)
    kubeconfig, config = folder / "scheduler.conf", folder / "scheduler.yaml"
    kubeconfig.write_text(json.dumps(kubeconfig_for(url, folder)))
    container = {
        "name": "kube-scheduler",
        "image": f"registry.k8s.io/kube-scheduler:v{KUBERNETES_VERSION}",
        "command": ["kube-scheduler", f"--kubeconfig={kubeconfig}", "--leader-elect=false", *flags],
    }
    manifest = yaml.safe_dump(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": [container]}}
    )
    edit = edit_scheduler("kube-scheduler.yaml", manifest.encode(), {}, extender_entry(extender_port))
    config.write_bytes(edit.config)
    scheduler = [
        f"--config={config}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={folder}/ca.crt",
        f"--tls-private-key-file={folder}/server.key",
    ]
    with (
        fixtures.extender(url, folder, extender_port) as pid,
        fixtures.running(
            "kube-scheduler", [programs.scheduler, *scheduler], folder, f"{_https(port)}/readyz"
        ),
    ):
        yield pid


def _https(port: int) -> str:
    return f"https://127.0.0.1:{port}"


def kubeconfig_for(url: str, folder: Path) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": f"{folder}/ca.crt"}}],
        "users": [{"name": "it", "user": {"tokenFile": f"{folder}/token"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
