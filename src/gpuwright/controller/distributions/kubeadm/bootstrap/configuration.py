"""kubeadm's configuration for one host. Tokens and keys are added only when it is used."""

from typing import Any

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.survey import Machine
from gpuwright.host.survey import CONTAINERD_SOCKET
from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject

_GROUPS = {
    "KubeletConfiguration": "kubelet.config.k8s.io/v1beta1",
    "KubeProxyConfiguration": "kubeproxy.config.k8s.io/v1alpha1",
}
_FIRST_V1BETA4 = 31
_ABOUT_IMAGES = ("apiVersion", "kind", "kubernetesVersion", "imageRepository", "dns", "etcd", "proxy")


def minor(version: str) -> int:
    return int(version.split(".")[1])


def node_name(machine: Machine) -> str:
    return machine.settings.node_name or machine.survey.hostname.lower()


def cgroup_driver(settings: Settings) -> str:
    return str(settings.kubeadm_config.get("KubeletConfiguration", {}).get("cgroupDriver", "systemd"))


def _mirrored_dns(settings: Settings) -> KubeObject:
    """Return CoreDNS's repository if the images come from a mirror.

    In any repository but its own, kubeadm looks for CoreDNS one level up, where a mirror does not have it.
    """
    name = "kubernetes_image_repository"
    if settings.as_given.is_default(name) and not settings.is_default(name):
        return {"dns": {"imageRepository": f"{settings.kubernetes_image_repository}/coredns"}}
    return {}


def _images(settings: Settings, version: str) -> KubeObject:
    repository = settings.kubernetes_image_repository
    return {"kubernetesVersion": f"v{version}", "imageRepository": repository, **_mirrored_dns(settings)}


def for_listing(settings: Settings, version: str) -> KubeObject:
    """Return the part of a ClusterConfiguration that decides its images, as the inventory names them."""
    given = settings.as_given
    [whole] = _finished({"ClusterConfiguration": _images(given, version)}, given, version)
    return {key: value for key, value in whole.items() if key in _ABOUT_IMAGES}


def for_init(machine: Machine, version: str) -> list[KubeObject]:
    settings, endpoint = machine.settings, machine.settings.control_plane_endpoint
    documents = {
        "InitConfiguration": {
            "bootstrapTokens": [{"ttl": "5m"}],
            "nodeRegistration": _registration(machine, version),
            **_api_address(machine),
        },
        "ClusterConfiguration": {
            **_images(settings, version),
            **({"controlPlaneEndpoint": endpoint} if endpoint else {}),
            "networking": {"podSubnet": settings.pod_subnet, "serviceSubnet": settings.service_subnet},
        },
        "KubeletConfiguration": {
            "cgroupDriver": cgroup_driver(settings),
            "failSwapOn": settings.disable_swap,
        },
        **({"KubeProxyConfiguration": {}} if "KubeProxyConfiguration" in settings.kubeadm_config else {}),
    }
    return _finished(documents, settings, version)


def for_join(machine: Machine, version: str) -> list[KubeObject]:
    join = {"nodeRegistration": _registration(machine, version)}
    if machine.target.control_plane:
        join["controlPlane"] = _api_address(machine)
    return _finished({"JoinConfiguration": join}, machine.settings, version)


def _registration(machine: Machine, version: str) -> KubeObject:
    registration: KubeObject = {"criSocket": f"unix://{CONTAINERD_SOCKET}"}
    if machine.settings.node_name:
        registration["name"] = machine.settings.node_name
    # Only a GPU host has checks to pass. On a control plane, this takes the place of kubeadm's taint.
    if machine.is_gpu:
        registration["taints"] = [{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}]
    if address := machine.settings.node_address:
        listed = minor(version) >= _FIRST_V1BETA4
        registration["kubeletExtraArgs"] = (
            [{"name": "node-ip", "value": address}] if listed else {"node-ip": address}
        )
    return registration


def _api_address(machine: Machine) -> KubeObject:
    address = machine.settings.node_address
    return {"localAPIEndpoint": {"advertiseAddress": address}} if address else {}


def _finished(documents: dict[str, Any], settings: Settings, version: str) -> list[KubeObject]:
    own = f"kubeadm.k8s.io/{'v1beta4' if minor(version) >= _FIRST_V1BETA4 else 'v1beta3'}"
    extras: dict[Any, KubeObject] = settings.kubeadm_config
    return [
        merged({"apiVersion": _GROUPS.get(kind, own), "kind": kind, **fields}, extras.get(kind, {}))
        for kind, fields in documents.items()
    ]


def merged(base: Any, extra: Any) -> Any:
    """Merge mappings recursively and concatenate lists, so that an operator's taints do not replace ours."""
    if isinstance(base, dict) and isinstance(extra, dict):
        return base | {key: merged(base.get(key), value) for key, value in extra.items()}
    return base + extra if isinstance(base, list) and isinstance(extra, list) else extra
