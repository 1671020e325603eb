"""The settings with which gpuwright makes a cluster of bare hosts that share this machine's kernel."""

import json
from typing import Any

import yaml

from gpuwright.lab import cluster
from gpuwright.lab.build.images import BUSYBOX
from gpuwright.lab.install import containerd_config
from gpuwright.lab.state import API_PORT, BARE_REPOSITORY, POD_NETWORK, REGISTRY, State
from gpuwright.lab.system import render, write


def settings(state: State) -> dict[str, Any]:
    """For the inventory. This also writes the pod network's manifest, which they name."""
    assert state.bare_repository is not None
    conflist = render("host/pods.conflist", subnet="10.244.NUMBER.0/24")
    network = render("pod-network.yaml", conflist=json.dumps(conflist), image=f"{REGISTRY}/{BUSYBOX}")
    manifest = state.run / "pod-network.yaml"
    write(manifest, f"{render('coredns.yaml')}---\n{network}")
    return {
        "gpuwright_cluster": True,
        "gpuwright_kubernetes_version": state.spec.kubernetes_version,
        "gpuwright_kubernetes_repository": BARE_REPOSITORY,
        "gpuwright_kubernetes_key_fingerprint": (state.bare_repository / "fingerprint").read_text(),
        "gpuwright_control_plane_endpoint": f"{state.address(state.spec.control_planes[0].name)}:{API_PORT}",
        "gpuwright_pod_subnet": POD_NETWORK,
        "gpuwright_pod_network": str(manifest),
        "gpuwright_containerd_config": containerd_config("/opt/cni/bin"),
        "gpuwright_kubeadm_config": _extras(state),
        # The kernel, its swap and its modules are the real machine's. Forwarding belongs to a namespace.
        "gpuwright_ignore_preflight_errors": ["all"],
        "gpuwright_disable_swap": False,
        "gpuwright_kernel_modules": [],
        "gpuwright_sysctls": {"net.ipv4.ip_forward": 1},
    }


def _extras(state: State) -> dict[str, Any]:
    """What the lab's own kubeadm configuration says, apart from what gpuwright has settings for."""
    own = {"kind", "apiVersion", "kubernetesVersion", "controlPlaneEndpoint", "imageRepository", "networking"}
    return {
        document["kind"]: {key: value for key, value in document.items() if key not in own}
        for document in yaml.safe_load_all(cluster.configuration(state, ""))
        if document["kind"] != "InitConfiguration"
    }
