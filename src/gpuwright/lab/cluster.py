"""Form the cluster with kubeadm."""

import json
import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwright.lab.build.images import COREDNS_VERSION, ETCD_TAG, PAUSE
from gpuwright.lab.install import OPEN_FILES
from gpuwright.lab.machine import Machine
from gpuwright.lab.spec import Role
from gpuwright.lab.state import API_PORT, POD_NETWORK, State
from gpuwright.lab.system import Progress, render, run, wait_for, write
from gpuwright.shared.errors import GpuwrightError

_CRI_SOCKET = "unix:///run/containerd/containerd.sock"
# Preflight would check the real machine's kernel, swap and cores.
_KUBEADM = "systemctl enable --quiet kubelet && kubeadm {} --ignore-preflight-errors=all"


def form(state: State, progress: Progress) -> None:
    """Create the cluster, and return when every node is ready and cluster DNS has started."""
    first, *more = (Machine(state, host.name) for host in state.spec.control_planes)
    workers = [Machine(state, host.name) for host in state.spec.hosts if host.role is Role.WORKER]
    progress(f"Starting Kubernetes {state.spec.kubernetes_version} on {first.spec.name}")
    key = secrets.token_hex(32)
    first.execute(f"cat >/etc/lab/kubeadm.yaml <<'END'\n{configuration(state, key)}END\n")
    init = "init --config /etc/lab/kubeadm.yaml --skip-phases=preflight"
    _kubeadm(first, f"{init} --upload-certs" if more else init)
    kubectl(state, "apply", "-f", "-", stdin=render("coredns.yaml").encode())
    # A pod that has already mounted kubeadm's Corefile would crash on it for a minute.
    kubectl(state, "delete", "pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns", "--wait=false")

    progress("Joining the nodes")
    join = first.execute("kubeadm token create --print-join-command").stdout.strip().removeprefix("kubeadm ")
    join += f" --cri-socket {_CRI_SOCKET}"
    with ThreadPoolExecutor() as pool:
        joined = pool.map(lambda worker: _kubeadm(worker, f"{join} --skip-phases=preflight"), workers)
        # etcd admits one new member at a time.
        for machine in more:
            _kubeadm(machine, f"{join} --skip-phases=preflight --control-plane --certificate-key {key}")
        list(joined)
    wait_until_ready(state)


def wait_until_ready(state: State) -> None:
    try:
        wait_for("the cluster to be ready", lambda: _ready(state), 240)
    except GpuwrightError as error:
        found = kubectl(state, "get", "nodes,pods", "--all-namespaces", "-o", "wide", check=False)
        raise GpuwrightError(f"{error}\n{found.stdout}{found.stderr}") from error


def configuration(state: State, certificate_key: str) -> str:
    """Return kubeadm's configuration, in the API version for the lab's Kubernetes."""
    minor = state.spec.kubernetes_minor
    return render(
        "kubeadm.yaml",
        api="v1beta4" if minor >= 31 else "v1beta3" if minor >= 22 else "v1beta2",
        version=state.spec.kubernetes_version,
        address=state.address(state.spec.control_planes[0].name),
        port=API_PORT,
        certificate_key=certificate_key,
        cri_socket=_CRI_SOCKET,
        coredns=COREDNS_VERSION,
        etcd=ETCD_TAG,
        pods=POD_NETWORK,
        gates=json.dumps({"KubeletInUserNamespace": True} if minor >= 22 else {}),
        open_files=OPEN_FILES,
        # 1.33's nftables mode has been seen to leave a node's map of Services empty.
        proxy_mode="nftables" if minor >= 34 else "iptables",
    )


def kubectl_path(state: State) -> Path:
    if state.node_programs is None:
        raise GpuwrightError("This lab has only standalone hosts, and so no cluster.")
    return state.node_programs / "usr/bin/kubectl"


def kubeconfig(state: State) -> Path:
    """Return the path of the administrator's kubeconfig.

    It is copied from the first control plane on first use, because a bare lab starts without one.
    """
    kubectl_path(state)
    path, first = state.run / "kubeconfig", state.spec.control_planes[0].name
    if not path.exists():
        name = state.spec.distribution
        source = f"/etc/rancher/{name}/{name}.yaml" if state.spec.is_rancher else "/etc/kubernetes/admin.conf"
        admin = Machine(state, first).execute(f"cat {source}", check=False).stdout
        if not admin:
            raise GpuwrightError("This lab is bare, and has no cluster until `gpuwright apply` makes one.")
        write(path, re.sub(rf"[\d.]+:{API_PORT}", f"127.0.0.1:{state.api_port}", admin), 0o600)
    return path


def kubectl_command(state: State, *arguments: str) -> list[str]:
    options = (f"--kubeconfig={kubeconfig(state)}", f"--cache-dir={state.run / 'kubectl'}")
    return [str(kubectl_path(state)), *options, *arguments]


def kubectl(
    state: State, *arguments: str, stdin: bytes | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    return run(*kubectl_command(state, *arguments), stdin=stdin, check=check)


def _kubeadm(machine: Machine, arguments: str) -> None:
    try:
        # kubeadm would take minutes to notice that the registry cannot be used.
        machine.execute(
            f"ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d registry.k8s.io/{PAUSE}"
        )
        machine.execute(_KUBEADM.format(arguments))
    except GpuwrightError as error:
        journal = machine.execute(
            "journalctl -u kubelet -u containerd -n 25 -o cat | cut -c -300", check=False
        ).stdout
        raise GpuwrightError(f"{error}\nThe end of its journal:\n{journal}") from error


def _ready(state: State) -> bool:
    listed = kubectl(state, "get", "nodes,pods", "--namespace=kube-system", "-o", "json", check=False)
    ready = [
        item["metadata"].get("labels", {}).get("k8s-app", item["kind"])
        for item in json.loads(listed.stdout or "{}").get("items", [])
        for condition in item["status"].get("conditions", [])
        if (condition["type"], condition["status"]) == ("Ready", "True")
    ]
    # k3s runs kube-proxy inside its own process.
    counted = ["Node"] if state.spec.distribution == "k3s" else ["Node", "kube-proxy"]
    return all(ready.count(kind) == len(state.spec.nodes) for kind in counted) and "kube-dns" in ready
