"""The settings with which gpuwright makes a cluster of bare hosts that share this machine's kernel."""

import json
from typing import Any

import yaml

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import containerd
from gpuwright.controller.formats.edits.containerd_config import CRI_V2
from gpuwright.controller.formats.edits.toml_document import TomlDocument
from gpuwright.lab import cluster
from gpuwright.lab.build.images import BUSYBOX
from gpuwright.lab.state import API_PORT, BARE_REPOSITORY, REGISTRY, State
from gpuwright.lab.system import render, write

# kubeadm's preflight checks of this machine's kernel and swap.
_IGNORED = ("SystemVerification", "Swap")
# What bare hosts take from the lab's own kubeadm configuration. All else is gpuwright's default.
_KEPT = {
    "ClusterConfiguration": ("apiServer", "dns", "etcd"),
    "KubeletConfiguration": ("featureGates", "imageGCHighThresholdPercent", "evictionHard"),
    "KubeProxyConfiguration": ("conntrack",),
}


def settings(state: State) -> dict[str, Any]:
    """Return the inventory variables for bare hosts, and write the pod network's manifest that they name."""
    assert state.bare_repository is not None
    conflist = render("host/pods.conflist", subnet="10.244.NUMBER.0/24")
    network = render("pod-network.yaml", conflist=json.dumps(conflist), image=f"{REGISTRY}/{BUSYBOX}")
    manifest = state.run / "pod-network.yaml"
    write(manifest, f"{render('coredns.yaml')}---\n{network}")
    spec = state.spec
    variables = {
        "gpuwright_cluster": True,
        "gpuwright_kubernetes_version": spec.kubernetes_version,
        "gpuwright_kubernetes_repository": BARE_REPOSITORY,
        "gpuwright_kubernetes_key_fingerprint": (state.bare_repository / "fingerprint").read_text(),
        "gpuwright_pod_network": str(manifest),
        "gpuwright_containerd_config": _containerd_config(spec.kubernetes_version),
        "gpuwright_kubeadm_config": _extras(state),
        # An older kubeadm asks for a pause image that the registry lacks, and that containerd does not use.
        "gpuwright_ignore_preflight_errors": [*_IGNORED, *["ImagePull"] * (spec.kubernetes_minor < 34)],
        # The kernel, its swap and its modules are the real machine's. Forwarding belongs to a namespace.
        "gpuwright_disable_swap": False,
        "gpuwright_kernel_modules": [],
        "gpuwright_sysctls": {"net.ipv4.ip_forward": 1},
    }
    if len(spec.control_planes) > 1:
        variables["gpuwright_control_plane_endpoint"] = (
            f"{state.address(spec.control_planes[0].name)}:{API_PORT}"
        )
    return variables


def _containerd_config(version: str) -> str:
    """Add two keys to gpuwright's file: a container cannot lower OOM scores or load AppArmor profiles."""
    document = TomlDocument("config.toml", containerd.config(Settings(), version))
    document.set(("plugins", CRI_V2), {"restrict_oom_score_adj": True, "disable_apparmor": True})
    return document.render().decode()


def _extras(state: State) -> dict[str, Any]:
    return {
        document["kind"]: {key: document[key] for key in _KEPT[document["kind"]]}
        for document in yaml.safe_load_all(cluster.configuration(state, ""))
        if document["kind"] in _KEPT
    }
