"""What a Kubernetes release requires of a host. It is checked before anything is installed."""

import re
from collections.abc import Iterator, Sequence

from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, packages
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared import pins
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject

# Minor versions of Kubernetes 1.
_FIRST_NEEDING_CRI_V1 = 26
_FIRST_NEEDING_CGROUP_V2 = 35
# containerd's project lists only its version 2 from 1.36 on. The kubelet falls back for version 1 until 1.38.
_FIRST_ADVISING_CONTAINERD_2 = 36
_FIRST_NEEDING_CONTAINERD_2 = 38
_DEBIAN_CONTAINERD = {"11": (1, 4), "12": (1, 6), "13": (1, 7)}
_NEWER_CONTAINERD = (
    "Install containerd 2 there, for example containerd.io from Docker's repository, "
    "or add that repository and set gpuwright_containerd_package."
)
_NODE_PORTS = ("10250/tcp", "10256/tcp", "30000-32767/tcp")
_CONTROL_PLANE_PORTS = ("6443/tcp", "2379-2380/tcp")
_FLANNEL_PORT = "8472/udp"


def check(machine: Machine, version: str, documents: Sequence[KubeObject]) -> list[str]:
    """Raise InputError if the host cannot run this version. Otherwise return any warnings.

    ``documents`` are kubeadm's configuration for the host.
    """
    ignored = [*machine.settings.ignore_preflight_errors]
    for document in documents:
        ignored += document.get("nodeRegistration", {}).get("ignorePreflightErrors") or ()
    names = {str(name).lower() for name in ignored}
    _check_cgroups(machine, version, skipped=bool(names & {"all", "systemverification"}))
    return [
        *_check_containerd(machine, version, skipped=bool(names & {"all", "containerruntimeversion"})),
        *_firewall(machine),
    ]


def _check_cgroups(machine: Machine, version: str, skipped: bool) -> None:
    if not machine.survey.groundwork.cgroup_v1 or configuration.minor(version) < _FIRST_NEEDING_CGROUP_V2:
        return
    # A node that joins an existing cluster gets the kubelet's configuration from there.
    exists = machine.control_planes.leader is not None
    allowed = machine.settings.kubeadm_config.get("KubeletConfiguration", {}).get("failCgroupV1") is False
    if skipped and (exists or allowed):
        return
    older = f" Or set gpuwright_kubernetes_version to {pins.FORMER_KUBERNETES_VERSIONS[-1]} (end of life)."
    raise InputError(
        f"it uses cgroup v1, and Kubernetes {version} needs cgroup v2. "
        "Add systemd.unified_cgroup_hierarchy=1 to its kernel's command line, and reboot. "
        "To stay on v1, give the cluster's KubeletConfiguration failCgroupV1: false, "
        "and add SystemVerification to gpuwright_ignore_preflight_errors."
        f"{'' if exists else older}"
    )


def _check_containerd(machine: Machine, version: str, skipped: bool) -> Iterator[str]:
    found, minor = _containerd_version(machine), configuration.minor(version)
    if found is None or found >= (2, 0):
        return
    name = f"containerd {found[0]}.{found[1]}"
    if (found < (1, 6) and minor >= _FIRST_NEEDING_CRI_V1) or (
        minor >= _FIRST_NEEDING_CONTAINERD_2 and not skipped
    ):
        raise InputError(
            f"it would run {name}, which is too old for Kubernetes {version}. {_NEWER_CONTAINERD}"
        )
    if minor >= _FIRST_ADVISING_CONTAINERD_2:
        yield (
            f"{name} is not recommended for Kubernetes {version}, and 1.{_FIRST_NEEDING_CONTAINERD_2} drops "
            f"support for it. {_NEWER_CONTAINERD}"
        )


def _containerd_version(machine: Machine) -> tuple[int, int] | None:
    """Return the version that the host has or will get, if that is known without asking its repositories."""
    found = machine.survey.groundwork
    named = found.containerd_version if found.containerd else machine.settings.containerd_version
    if numbers := re.search(r"(\d+)\.(\d+)", named or ""):
        return int(numbers[1]), int(numbers[2])
    return None if found.containerd else _DEBIAN_CONTAINERD.get(packages.debian_with_own_containerd(machine))


def _firewall(machine: Machine) -> Iterator[str]:
    """Yield a warning with the ports to open. Never refuse, since zones and rules open them in many ways."""
    firewall, settings = machine.survey.groundwork.firewall, machine.settings
    if firewall is None:
        return
    ports = [*_CONTROL_PLANE_PORTS * machine.target.control_plane, *_NODE_PORTS]
    flannel = settings.is_default("pod_network")
    ports += [_FLANNEL_PORT] * flannel
    subnets = f"{settings.pod_subnet},{settings.service_subnet}".split(",")
    if firewall == "firewalld":
        commands = [
            f"firewall-cmd --permanent {' '.join(f'--add-port={port}' for port in ports)}",
            f"firewall-cmd --permanent --zone=trusted {' '.join(f'--add-source={one}' for one in subnets)}",
            "firewall-cmd --reload",
        ]
    else:
        commands = [f"ufw allow {port.replace('-', ':')}" for port in ports]
        commands += [f"ufw {rule} from {one}" for one in subnets for rule in ("allow", "route allow")]
    yield (
        f"{firewall} is on, and gpuwright leaves it as it is. By default it blocks joins and pods' traffic. "
        f"If you have not opened these{'' if flannel else ' and those of your pod network'}, "
        f"run first: {'; '.join(commands)}"
    )
