"""What is asked of hosts and of the cluster, and the typed answers that planning works from."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from gpuwright.controller.planning.membership import (
    JOINING_FILES,
    KUBERNETES_PACKAGES,
    ControlPlanes,
    Groundwork,
    Membership,
)
from gpuwright.host import packages
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu import smi
from gpuwright.shared.kube.objects import KubeObject

TOOLKIT_PACKAGES = (
    "libnvidia-container1",
    "libnvidia-container-tools",
    "nvidia-container-toolkit-base",
    "nvidia-container-toolkit",
)
NVIDIA_DOCKER2 = "nvidia-docker2"
KEYRING = "/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg"
RPM_KEY = "/etc/pki/rpm-gpg/RPM-GPG-KEY-nvidia-container-toolkit"
DRIVER_KEY = "/etc/pki/rpm-gpg/RPM-GPG-KEY-nvidia-driver"
NOUVEAU_BLACKLIST = "/etc/modprobe.d/gpuwright-nvidia.conf"
PERSISTENCE_DROP_IN = "/etc/systemd/system/nvidia-persistenced.service.d/gpuwright.conf"
DKMS_CONFIG = "/etc/dkms/framework.conf.d/gpuwright.conf"
DKMS_ENVIRONMENT = "/etc/dkms/gpuwright-compiler.sh"
DEVICE_NODES_UNIT = "/etc/systemd/system/gpuwright-nvidia-devices.service"
DEVICE_NODES_WANTS = "/etc/systemd/system/multi-user.target.d/gpuwright-nvidia-devices.conf"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
# The name under which our image is loaded onto nodes. The domain is reserved, so nothing can be pulled.
LOCAL_REPOSITORY = "gpuwright.invalid/gpuwright"
KUBEADM_CONFIG = "kubeadm-config"
GPUSHARE_PLUGIN = "gpushare-device-plugin-ds"
GPUSHARE_EXTENDER = "gpushare-schd-extender"

HOST_REQUEST = {
    "smi": smi.QUERY,
    "smi_older": smi.OLDER_QUERIES,
    "smi_timeout": smi.TIMEOUT_SECONDS,
    "packages": [*TOOLKIT_PACKAGES, NVIDIA_DOCKER2, *KUBERNETES_PACKAGES],
    "joining_files": JOINING_FILES,
    "keyring": KEYRING,
    "driver_files": [
        RPM_KEY,
        DRIVER_KEY,
        NOUVEAU_BLACKLIST,
        PERSISTENCE_DROP_IN,
        DKMS_CONFIG,
        DKMS_ENVIRONMENT,
        DEVICE_NODES_UNIT,
        DEVICE_NODES_WANTS,
        TOOLKIT_CONFIG,
    ],
    "scheduler_config": SCHEDULER_CONFIG,
    "image_repository": LOCAL_REPOSITORY,
}


def host_request(settings: Settings, stock: bool) -> dict[str, Any]:
    """Return the request for the survey of a host with these settings. A bundle needs its ``stock``."""
    return {**HOST_REQUEST, "stock": stock, "smi_timeout": settings.smi_timeout, "may_join": settings.cluster}


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True)


class Smi(_Facts):
    code: int
    output: str


class Package(_Facts):
    version: str
    held: bool = False


class DriverFacts(_Facts):
    # PCI device IDs.
    cards: list[int] = []
    nvswitches: int = 0
    nouveau_cards: list[str] = []
    secure_boot: bool = False
    # Whether the firmware trusts the key that DKMS signs modules with.
    dkms_key_enrolled: bool = False
    # The device nodes that CUDA needs and the host lacks.
    absent_nodes: list[str] = []
    loaded_version: str | None = None
    run_installer: bool = False
    boot_id: str = ""
    kernel: str = ""
    boot_kernels: list[str] = []
    # NVIDIA's packages and the kernel's packages.
    packages: dict[str, Package] = {}
    # The files that may list the system's own apt archive.
    archives: list[str] = []


class Driver(_Facts):
    # A branch such as 580, or a longer version such as 580.95.
    version: str
    flavour: str

    @property
    def branch(self) -> int:
        return int(self.version.partition(".")[0])


class DriverRecord(_Facts):
    """A driver installation. It is journalled before it starts, and again as ``proven`` once it works."""

    wanted: Driver
    previous: Driver | None
    # Whether the previous one was held.
    was_held: bool = False
    proven: bool = False


class Kubelet(_Facts):
    endpoint: str
    cgroup_driver: str
    manifest_folder: str | None
    name_override: str | None
    root: str


class Docker(_Facts):
    kind: Literal["docker"] = "docker"
    argv: list[str]
    program: str
    unit: str | None
    config: str
    address: str
    error: str | None = None
    runtimes: list[str] = []
    default_runtime: str | None = None
    live_restore: bool = False
    running_containers: int = 0
    # The command line of its next start, and the files that make it up.
    next_argv: list[str] = []
    flag_files: list[str] = []
    images: list[str] = []


class Containerd(_Facts):
    kind: Literal["containerd"] = "containerd"
    program: str
    unit: str | None
    config: str
    address: str
    version: tuple[int, int] | None
    patch: int | None = None
    # The running daemon's default runtime. None if the host has no crictl to query it.
    default_runtime: str | None
    kill_mode: str
    # The units that restart with it.
    dependants: list[str] = []
    images: list[str]
    # Whether k3s or RKE2 runs it. The unit is then theirs, and they write its config at each start.
    embedded: bool = False


class ContainerdTemplate(_Facts):
    """The site's own template, from which k3s or RKE2 writes containerd's config."""

    path: str
    # Whether it takes the default runtime from the service's option.
    follows_option: bool
    default_runtime: str | None


class Rancher(_Facts):
    """The service of k3s or RKE2."""

    name: Literal["k3s", "rke2"]
    unit: str
    is_server: bool
    version: tuple[int, int] | None
    config: str
    data: str
    # config.yaml, its drop-ins and the unit's flags, with only the options that planning needs.
    files: dict[str, str | None]
    flags: list[tuple[str, str]]
    template: ContainerdTemplate | None = None
    # Whether NVIDIA's GPU Operator has put a runtime on the host.
    operator_runtime: bool = False


class Container(_Facts):
    # namespace/name for a pod's container. Other containers' names have no slash.
    name: str
    nvidia_runtime: bool
    has_cards: bool
    # Whether it would lose its cards at a restart, if the runtime ignored NVIDIA_VISIBLE_DEVICES.
    needs_variable: bool = False
    # Whether that is because a device plugin granted them so.
    old_grant: bool = False
    # Whether it has the limit library.
    limited: bool = False


class FileRecord(_Facts):
    path: str
    # In base64; None stands for no file.
    before: str | None
    after: str | None
    folders: list[str]


class JournalEntry(_Facts):
    """A change that has not been undone: to files, packages (with earlier versions), images or the driver."""

    number: int
    run: str
    step: str
    summary: str
    files: list[FileRecord]
    daemon: dict[str, Any] = {}
    packages: dict[str, str | None] = {}
    image: str | None = None
    driver: DriverRecord | None = None

    @property
    def daemon_kind(self) -> str | None:
        return self.daemon.get("kind")


class Stock(_Facts):
    """The names of all packages, and of all images by runtime. Surveyed only when a bundle is involved."""

    packages: list[str]
    images: dict[str, list[str]]


class HostSurvey(_Facts):
    hostname: str
    machine_id: str
    system_uuid: str
    addresses: list[str]
    architecture: str
    os: dict[str, str]
    distribution: str | None
    rancher: Rancher | None = None
    smi: Smi
    pci_cards: int
    packages: dict[str, Package]
    apt_sources: list[str]
    dnf_sources: list[str] = []
    cgroup_v2: bool = False
    # Whether the folder of the limit library exists.
    has_limits: bool = False
    driver: DriverFacts = DriverFacts()
    membership: Membership = Membership()
    groundwork: Groundwork = Groundwork()
    kubelet: Kubelet | None
    kubelet_stopped: bool
    docker: Docker | None
    docker_installed: bool
    containerd: Containerd | None
    manifests: list[str]
    scheduler_running: bool
    unfinished: list[str]
    journal: list[JournalEntry] = []
    has_journal: bool = False
    stock: Stock | None = None
    containers: list[Container] = []
    # In base64, so that a survey can travel as JSON.
    files: dict[str, str]
    unreadable: dict[str, str]


@dataclass(frozen=True)
class Machine:
    """A host of the inventory, with what was found on it."""

    target: Target
    survey: HostSurvey
    # Known only for a host with gpuwright_cluster.
    control_planes: ControlPlanes = field(default_factory=ControlPlanes)

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def settings(self) -> Settings:
        return self.target.settings

    @property
    def manager(self) -> str:
        """The package manager: apt or dnf."""
        return packages.manager(self.survey.os)

    @cached_property
    def reading(self) -> smi.Reading:
        reading = smi.parse(self.survey.smi.code, self.survey.smi.output)
        if reading.fault is None and len(reading.cards) < self.survey.pci_cards:
            evidence = (
                f"the PCI bus has {self.survey.pci_cards} cards, and nvidia-smi lists {len(reading.cards)}"
            )
            return smi.Reading(reading.cards, smi.Fault.LOST_CARD, evidence)
        return reading

    @property
    def is_gpu(self) -> bool:
        if self.target.gpu is not None:
            return self.target.gpu
        return bool(self.reading.cards or self.survey.pci_cards)

    @property
    def is_gpu_node(self) -> bool:
        return self.is_gpu and self.survey.kubelet is not None

    @property
    def kubelet_runtime(self) -> Docker | Containerd | None:
        """The runtime that the kubelet really uses, whatever else is installed."""
        if self.survey.kubelet is None:
            return None
        return self.survey.docker if "docker" in self.survey.kubelet.endpoint else self.survey.containerd

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        return {path: base64.b64decode(content) for path, content in self.survey.files.items()}

    def file(self, path: str) -> bytes | None:
        """Return a surveyed file's bytes, or None if it does not exist. Raise InputError if unreadable."""
        if path in self.survey.unreadable:
            raise InputError(self.survey.unreadable[path])
        return self.files.get(path)


class ClusterSurvey(_Facts):
    nodes: list[KubeObject]
    namespaces: list[str]
    # The objects with our ownership label.
    objects: list[KubeObject]
    # Every DaemonSet's namespace, name and images, to recognise another device plugin by.
    daemon_sets: list[dict[str, Any]]
    # kubeadm's record and the two workloads of Alibaba's gpushare, where they exist.
    foreign: list[KubeObject] = []
    # Every unfinished pod, but only while Alibaba's plugin is running.
    gpushare_pods: list[KubeObject] = []
    # Whether the operator's registry holds our image; None where images are loaded over SSH.
    image_pushed: bool | None = None
    # The bundle's other images that this registry lacks.
    unpushed: list[str] = []
    # The API server's version, if a second scheduler has to match it.
    version: str | None = None
    # The objects of gpuwright_pod_network, but only while the cluster lacks one.
    pod_network: list[KubeObject] = []
