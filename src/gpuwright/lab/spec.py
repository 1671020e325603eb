"""What a lab consists of."""

import re
from dataclasses import dataclass
from enum import StrEnum

from gpuwright.shared import pins
from gpuwright.shared.errors import InputError

KUBERNETES_VERSION = pins.LAB_KUBERNETES_VERSION
MAX_HOSTS = 32
MAX_CARDS = 16


class Role(StrEnum):
    """A host's role. A standalone host has Docker and is not in the cluster."""

    CONTROL_PLANE = "control-plane"
    WORKER = "worker"
    STANDALONE = "standalone"


class Distribution(StrEnum):
    """What runs the cluster. k3s and RKE2 are stand-ins around the real Kubernetes programs."""

    KUBEADM = "kubeadm"
    K3S = "k3s"
    RKE2 = "rke2"


@dataclass(frozen=True)
class CardSpec:
    """One simulated card."""

    model: str = "Tesla T4"
    memory_mib: int = 15360

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", self.model):
            raise InputError(f"{self.model!r} is not a card model. Use printable ASCII, such as 'Tesla T4'.")
        if self.memory_mib <= 0:
            raise InputError(f"{self.model}: a card's memory must be above 0 MiB.")


@dataclass(frozen=True)
class HostSpec:
    """One host. With cards, it has a driver and Docker, and is in the inventory's ``gpu`` group."""

    name: str
    role: Role = Role.WORKER
    cards: tuple[CardSpec, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,30}[a-z0-9])?", self.name):
            raise InputError(f"{self.name!r} is not a host name. Use up to 32 of a-z, 0-9 and inner hyphens.")
        try:
            object.__setattr__(self, "role", Role(self.role))
        except ValueError:
            raise InputError(f"{self.name}: the role {self.role!r} is none of {', '.join(Role)}.") from None
        object.__setattr__(self, "cards", tuple(self.cards))
        if len(self.cards) > MAX_CARDS:
            raise InputError(f"{self.name}: a host holds at most {MAX_CARDS} cards.")
        if self.role is Role.STANDALONE and not self.cards:
            raise InputError(f"{self.name}: a standalone host needs a card.")

    @classmethod
    def parse(cls, text: str) -> "HostSpec":
        """Read ``NAME:ROLE[:CARDS]``, where CARDS is a count or a list such as ``A10=23028,L4=23034``."""
        form = re.fullmatch(r"([^:]*):([^:]*)(?::(?:(\d{1,3})|([^,=]+=\d+(?:,[^,=]+=\d+)*)))?", text)
        if not form:
            raise InputError(f"{text!r} is not NAME:ROLE, NAME:ROLE:COUNT or NAME:ROLE:MODEL=MIB,MODEL=MIB.")
        name, role, count, listed = form.groups("")
        cards = [CardSpec(model.strip(), int(mib)) for model, mib in re.findall(r"([^,=]+)=(\d+)", listed)]
        return cls(name, role, (*cards, *[CardSpec()] * int(count or 0)))  # type: ignore[arg-type]


DEFAULT_HOSTS = (
    HostSpec("cp1", Role.CONTROL_PLANE),
    HostSpec("gpu1", Role.WORKER, (CardSpec(), CardSpec())),
    HostSpec("gpu2", Role.WORKER, (CardSpec(),)),
)


@dataclass(frozen=True)
class LabSpec:
    """The hosts and the Kubernetes version. If ``bare``, the cluster's hosts have only an OS."""

    hosts: tuple[HostSpec, ...] = DEFAULT_HOSTS
    kubernetes_version: str = KUBERNETES_VERSION
    bare: bool = False
    distribution: Distribution = Distribution.KUBEADM

    def __post_init__(self) -> None:
        object.__setattr__(self, "hosts", tuple(self.hosts))
        names = [host.name for host in self.hosts]
        if not 0 < len(names) <= MAX_HOSTS:
            raise InputError(f"A lab has from 1 to {MAX_HOSTS} hosts.")
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two hosts are named {repeated}.")
        if self.nodes and not self.control_planes:
            raise InputError("Workers need a control plane. Add one, or make them standalone.")
        if not re.fullmatch(r"1\.\d+\.\d+", self.kubernetes_version) or self.kubernetes_minor < 21:
            raise InputError(
                f"{self.kubernetes_version!r} is not a full Kubernetes version from 1.21 on, "
                f"such as {KUBERNETES_VERSION}."
            )
        if self.bare and self.kubernetes_minor < 24:
            raise InputError("A bare lab needs Kubernetes 1.24 or later.")
        try:
            object.__setattr__(self, "distribution", Distribution(self.distribution))
        except ValueError:
            raise InputError(f"{self.distribution!r} is none of {', '.join(Distribution)}.") from None
        if self.is_rancher and (self.bare or len(self.control_planes) != 1 or self.kubernetes_minor < 29):
            raise InputError(
                f"A lab with {self.distribution} has one control plane and Kubernetes 1.29 or later, "
                "and is not bare."
            )

    @property
    def is_rancher(self) -> bool:
        return self.distribution is not Distribution.KUBEADM

    def runs_rancher(self, host: HostSpec) -> bool:
        """Tell whether the host is a node of k3s or RKE2. It then has no Docker, containerd or kubectl."""
        return self.is_rancher and host in self.nodes

    def is_bare(self, host: HostSpec) -> bool:
        """Tell whether the host starts with only an OS.

        In a bare lab, a standalone host keeps Docker, which is its whole purpose, and lacks only the driver.
        """
        return self.bare and host in self.nodes

    @property
    def kubernetes_minor(self) -> int:
        return int(self.kubernetes_version.split(".")[1])

    @property
    def nodes(self) -> list[HostSpec]:
        """The hosts that are in the cluster."""
        return [host for host in self.hosts if host.role is not Role.STANDALONE]

    @property
    def control_planes(self) -> list[HostSpec]:
        return [host for host in self.hosts if host.role is Role.CONTROL_PLANE]

    def host(self, name: str) -> HostSpec:
        """Return the host with that name, or raise InputError."""
        for host in self.hosts:
            if host.name == name:
                return host
        raise InputError(f"The lab has no host {name!r}. It has {', '.join(h.name for h in self.hosts)}.")
