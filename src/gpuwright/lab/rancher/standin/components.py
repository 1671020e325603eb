"""The components' flags, as in k3s's pkg/daemons, and static pods, as in RKE2's pkg/podtemplate."""

import hashlib
import json
import socket
from pathlib import Path
from typing import Any

from .node import SOCKET, Node, write

_SERVICES = "10.43.0.0/16"


def etcd(node: Node) -> list[str]:
    return [f"--data-dir={node.data}/server/db/etcd", "--unsafe-no-fsync"]


def api_server(node: Node) -> list[str]:
    tls = node.data / "server/tls"
    flags: dict[str, Any] = {
        "advertise-address": node.facts["address"],
        "allow-privileged": "true",
        "anonymous-auth": "false",
        "authorization-mode": "Node,RBAC",
        "client-ca-file": node.data / "agent/client-ca.crt",
        "enable-admission-plugins": "NodeRestriction",
        "etcd-servers": "http://127.0.0.1:2379",
        "kubelet-client-certificate": tls / "client-kube-apiserver.crt",
        "kubelet-client-key": tls / "client-kube-apiserver.key",
        "kubelet-preferred-address-types": "InternalIP",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-account-key-file": tls / "service.key",
        "service-account-signing-key-file": tls / "service.key",
        "service-cluster-ip-range": _SERVICES,
        "tls-cert-file": tls / "serving-kube-apiserver.crt",
        "tls-private-key-file": tls / "serving-kube-apiserver.key",
    }
    if node.name == "rke2" and node.option("profile"):
        flags["admission-control-config-file"] = write(node.etc / "rke2-pss.yaml", _restricted_pods())
    return node.component_flags("kube-apiserver-arg", flags)


def _restricted_pods() -> str:
    policy = {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": dict.fromkeys(("enforce", "warn"), "restricted"),
        "exemptions": {"namespaces": ["kube-system"]},
    }
    about = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration"}
    return json.dumps({**about, "plugins": [{"name": "PodSecurity", "configuration": policy}]})


def _common(node: Node, kubeconfig: str) -> dict[str, Any]:
    path = node.data / f"server/cred/{kubeconfig}.kubeconfig"
    flags = dict.fromkeys(("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"), str(path))
    # k3s has one server with SQLite here, and so elects no leader.
    alone = {"leader-elect": "false"} if node.name == "k3s" else {"permit-port-sharing": "true"}
    return {**flags, **alone, "bind-address": "127.0.0.1", "profiling": "false"}


def controller_manager(node: Node) -> list[str]:
    flags = {
        "authentication-tolerate-lookup-failure": "true",
        "root-ca-file": node.data / "agent/client-ca.crt",
        "service-account-private-key-file": node.data / "server/tls/service.key",
        "use-service-account-credentials": "true",
    }
    return node.component_flags("kube-controller-manager-arg", _common(node, "controller") | flags)


def scheduler(node: Node) -> list[str]:
    return node.component_flags("kube-scheduler-arg", _common(node, "scheduler") | {"secure-port": 10259})


def proxy(node: Node) -> list[str]:
    flags = {
        "kubeconfig": node.data / "agent/kubeproxy.kubeconfig",
        "cluster-cidr": node.facts["pods"],
        "proxy-mode": "nftables" if int(node.facts["version"].split(".")[1]) >= 34 else "iptables",
        "conntrack-max-per-core": 0,
        "conntrack-tcp-timeout-close-wait": "0s",
        "conntrack-tcp-timeout-established": "0s",
    }
    return node.component_flags("kube-proxy-arg", flags)


def kubelet(node: Node) -> list[str]:
    manifests = node.data / "agent/pod-manifests"
    manifests.mkdir(exist_ok=True)
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(node.data / "agent/client-ca.crt")}},
        "clusterDNS": ["10.43.0.10"],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "staticPodPath": str(manifests),
        "fileCheckFrequency": "5s",
        "failSwapOn": False,
        "serializeImagePulls": False,
        # The rest is for a host that is a container, on a disk that it shares.
        "featureGates": {"KubeletInUserNamespace": True},
        "maxOpenFiles": node.facts["open_files"],
        "imageGCHighThresholdPercent": 100,
        "evictionHard": dict.fromkeys(("imagefs.available", "nodefs.available", "nodefs.inodesFree"), "0%"),
    }
    path = node.data / f"agent/etc/kubelet.conf.d/00-{node.name}-defaults.conf"
    flags = {
        "config": write(path, json.dumps(settings)),
        "kubeconfig": node.data / "agent/kubelet.kubeconfig",
        "hostname-override": node.option("node-name") or socket.gethostname(),
    }
    return node.component_flags("kubelet-arg", flags)


def write_static_pod(node: Node, program: str, flags: list[str]) -> None:
    """Write a pod that mounts each existing file that a flag names. The pod changes with those files."""
    values = {flag.partition("=")[2] for flag in flags}
    files = sorted(value for value in values if value.startswith("/") and Path(value).is_file())
    mounts = dict.fromkeys(files, "File")
    mounts |= {f"{node.data}/server/db/etcd": "DirectoryOrCreate"} if program == "etcd" else {}
    digest = hashlib.sha256(b"".join(Path(path).read_bytes() for path in files)).hexdigest()
    tag = node.facts["etcd"] if program == "etcd" else f"v{node.facts['version']}"
    container = {
        "name": program,
        "image": f"registry.k8s.io/{program}:{tag}",
        "command": [program],
        "args": flags,
        "env": [{"name": "FILE_HASH", "value": digest}],
        "securityContext": {"privileged": program == "kube-proxy"},
        "volumeMounts": [
            {"name": f"file{number}", "mountPath": path, "readOnly": kind == "File"}
            for number, (path, kind) in enumerate(mounts.items())
        ],
    }
    volumes = [
        {"name": f"file{number}", "hostPath": {"path": path, "type": kind}}
        for number, (path, kind) in enumerate(mounts.items())
    ]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": program, "namespace": "kube-system", "labels": {"k8s-app": program}},
        "spec": {"hostNetwork": True, "containers": [container], "volumes": volumes},
    }
    write(node.data / f"agent/pod-manifests/{program}.yaml", json.dumps(pod, indent=1))
