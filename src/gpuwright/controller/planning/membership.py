"""What the survey finds about a host's membership of a cluster, and what a host needs in order to join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from gpuwright.host.kubeadm import SCHEDULER_CONFIG

KUBERNETES_PACKAGES = ("kubelet", "kubeadm", "kubectl")
FSTAB = "/etc/fstab"
MODULES_FILE = "/etc/modules-load.d/gpuwright-kubernetes.conf"
# After 99-sysctl.conf, in which hardened images turn forwarding off.
SYSCTL_FILE = "/etc/sysctl.d/99-z-gpuwright-kubernetes.conf"
KUBERNETES_SOURCE = "/etc/apt/sources.list.d/gpuwright-kubernetes.list"
KUBERNETES_KEYRING = "/usr/share/keyrings/gpuwright-kubernetes.gpg"
KUBERNETES_RPM_KEY = "/etc/pki/rpm-gpg/RPM-GPG-KEY-gpuwright-kubernetes"
# Surveyed only on a host that has not joined yet.
JOINING_FILES = (
    FSTAB,
    MODULES_FILE,
    SYSCTL_FILE,
    KUBERNETES_SOURCE,
    KUBERNETES_KEYRING,
    KUBERNETES_RPM_KEY,
    SCHEDULER_CONFIG,
)


class Membership(BaseModel, frozen=True):
    # Files that only a node has, or a host that began to become one.
    traces: list[str] = []
    joined: bool = False
    # gpuwright started kubeadm on the host, and it has not succeeded.
    interrupted: bool = False
    admin: bool = False
    # Digests of the CA certificates that identify its cluster.
    authorities: list[str] = []
    api_version: str | None = None
    image_repository: str | None = None
    # The text of the configuration that gpuwright gave its scheduler.
    scheduler_config: str = ""

    @property
    def complete(self) -> bool:
        return self.joined and not self.interrupted

    @property
    def leads(self) -> bool:
        """Whether the cluster can be reached through this host."""
        return self.complete and self.admin


class Groundwork(BaseModel, frozen=True):
    """Facts that matter only on a host that has not joined yet."""

    swap: list[str] = []
    # The installed program, running or not, and whether its configuration is as the package shipped it.
    containerd: str | None = None
    stock_config: bool = False
    # The version that containerd reports, and the folders where it looks for network plugins.
    containerd_version: str | None = None
    cni_folders: list[str] = []
    cgroup_v1: bool = False
    # firewalld or ufw, if one is on.
    firewall: str | None = None


@dataclass(frozen=True)
class ControlPlanes:
    """The inventory's control planes, in its order. None stands for one that was not surveyed."""

    found: Mapping[str, Membership | None] = field(default_factory=dict)
    # The control planes outside this run's --limit.
    left_out: Sequence[str] = ()
    # The control planes without gpuwright_cluster.
    opted_out: Sequence[str] = ()

    @property
    def leader(self) -> str | None:
        return next((name for name, one in self.found.items() if one and one.leads), None)

    @property
    def leading(self) -> Membership | None:
        return self.found[self.leader] if self.leader else None

    @property
    def clusterless(self) -> bool:
        """Whether all were surveyed, and none has finished creating or joining a cluster."""
        return all(one and not one.complete for one in self.found.values())


@dataclass(frozen=True, repr=False)
class JoinCredentials:
    """What a host needs to join: a bootstrap token's ID and secret, and the cluster's address and CA."""

    name: str
    secret: str
    kubeconfig: str
    # The key that encrypts the certificates for a new control plane.
    certificate_key: str | None
    # The files and folders that kubeadm's record mounts into a control plane's pods, and does not create.
    mounted: Sequence[str] = ()
