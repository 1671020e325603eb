"""Which host initialises the cluster, which ones join it, and which are refused."""

import ipaddress

from gpuwright.controller.distributions.kubeadm.bootstrap import (
    configuration,
    groundwork,
    preload,
    requirements,
    signing,
)
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG, without_extender
from gpuwright.controller.planning.membership import Membership
from gpuwright.controller.planning.model import EnterCluster, FileEdit, GuardedEdit
from gpuwright.controller.planning.survey import Machine
from gpuwright.host.kubeadm import STARTED
from gpuwright.shared import pins
from gpuwright.shared.changes import Change, Planned, diff
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube import drift

_NO_RESET = "gpuwright never resets a host: if nothing there is needed, run `kubeadm reset` on it yourself."


def plan(machine: Machine) -> Planned:
    own, planes = machine.survey.membership, machine.control_planes
    leader = planes.leading
    if own.traces:
        _check_member(machine, own, leader)
        yield from signing.plan_renewal(machine)
        return
    if leader is None:
        _check_new_cluster(machine)
    founds = leader is None and machine.name == next(iter(planes.found))
    version = version_for(machine)
    documents = (
        configuration.for_init(machine, version) if founds else configuration.for_join(machine, version)
    )
    cautions = requirements.check(machine, version, documents)
    yield from groundwork.plan(machine, version)
    yield from preload.plan(machine, version)
    if machine.target.control_plane and leader and leader.scheduler_config:
        yield from _scheduler_config(machine, leader.scheduler_config)
    role = "a control plane" if machine.target.control_plane else "a worker"
    ignored = ", ".join(machine.settings.ignore_preflight_errors)
    yield Change(
        f"initialise a Kubernetes {version} cluster" if founds else f"join the cluster as {role}",
        diff("kubeadm's configuration", None, "---\n".join(map(drift.as_yaml, documents))),
        [EnterCluster(documents, configuration.node_name(machine), founds, machine.target.control_plane)],
        warnings=[
            "Neither rollback nor remove takes this back.",
            *[f"kubeadm goes on if these checks fail: {ignored}."] * bool(ignored),
            *cautions,
        ],
        # etcd admits one new member at a time.
        one_host_at_a_time=machine.target.control_plane,
        first=founds,
        ends_stage=True,
    )


def _scheduler_config(machine: Machine, leaders: str) -> Planned:
    """Plan the file that kubeadm's record mounts into a new scheduler, which cannot start without it.

    The scheduler step adds the extender to it once the extender answers on this host, and can undo that.
    """
    edit = FileEdit(SCHEDULER_CONFIG, machine.file(SCHEDULER_CONFIG), without_extender(leaders.encode()))
    if edit.before != edit.after:
        yield Change(
            "write kube-scheduler's configuration", edit.diff, [GuardedEdit([edit], {"kind": "none"})]
        )


def _check_member(machine: Machine, own: Membership, leader: Membership | None) -> None:
    if own.interrupted:
        raise GpuwrightError(
            f"an earlier run started kubeadm there, which failed or is still running. {_NO_RESET} "
            f"If you have finished its work by hand, delete {STARTED}."
        )
    if not own.joined:
        raise InputError(f"it is half initialised: it has {own.traces[0]}, but is no node. {_NO_RESET}")
    if machine.control_planes.found and machine.control_planes.clusterless:
        raise InputError(f"it is a node already, but no listed control plane has a cluster. {_NO_RESET}")
    known = leader.authorities if leader else []
    if own.authorities and known and not set(own.authorities) & set(known):
        raise InputError(
            f"it belongs to another cluster than {machine.control_planes.leader} does. "
            f"Check the inventory. {_NO_RESET}"
        )
    if machine.target.control_plane and not own.admin:
        raise InputError(f"it is listed as a control plane, but has joined as a worker. {_NO_RESET}")


def _check_new_cluster(machine: Machine) -> None:
    """Raise an error unless a new cluster may be created. Every control plane must be known to have none."""
    planes, settings = machine.control_planes, machine.settings
    if not planes.found:
        raise InputError("gpuwright_cluster needs a control_plane group, to initialise or to join through.")
    for name, found in planes.found.items():
        if found is None:
            raise GpuwrightError(
                f"no cluster was found to join, and none is initialised while the control plane {name}, "
                "which may have one, is unreachable or outside --limit."
            )
        if found.traces:
            raise InputError(
                f"no cluster was found to join, and none is initialised while the control plane {name} "
                f"has {found.traces[0]}."
            )
    if planes.opted_out:
        raise InputError(
            f"there is no cluster yet, and gpuwright_cluster is not set for {planes.opted_out[0]}."
        )
    if planes.left_out:
        raise InputError(
            f"there is no cluster yet, and creating one needs every control plane. "
            f"Add {', '.join(planes.left_out)} to --limit."
        )
    if settings.kubeconfig:
        raise InputError("gpuwright_kubeconfig names a cluster, so gpuwright does not initialise another.")
    if len(planes.found) > 1 and not settings.control_plane_endpoint:
        raise InputError(
            "several control planes need gpuwright_control_plane_endpoint: a name or a load balancer "
            "that leads to their port 6443."
        )
    _check_subnets(machine)


def _check_subnets(machine: Machine) -> None:
    pods, services = (
        [ipaddress.ip_network(part) for part in listed.split(",")]
        for listed in (machine.settings.pod_subnet, machine.settings.service_subnet)
    )
    if any(one.overlaps(other) for one in pods for other in services):
        raise InputError("gpuwright_pod_subnet and gpuwright_service_subnet overlap.")
    for setting, subnets in (("pod_subnet", pods), ("service_subnet", services)):
        for address in machine.survey.addresses:
            if any(ipaddress.ip_address(address) in subnet for subnet in subnets):
                raise InputError(f"its address {address} is in gpuwright_{setting}. Choose another subnet.")


def version_for(machine: Machine) -> str:
    """Choose the Kubernetes version of a new node. kubeadm joins only a cluster of its own minor version."""
    settings, leader = machine.settings, machine.control_planes.leading
    wanted, running = settings.kubernetes_version, leader.api_version if leader else None
    defaults = (pins.KUBERNETES_VERSION, *pins.FORMER_KUBERNETES_VERSIONS)
    if running is None:
        if settings.bundle and settings.is_default(
            "kubernetes_version"
        ):  # An earlier gpuwright release may have made the bundle.
            return next((one for one in defaults if preload.listed_images(settings, one)), wanted)
        return wanted
    if wanted in defaults:
        if configuration.minor(running) < 24:
            raise InputError(f"the cluster runs {running}, and pkgs.k8s.io has nothing before 1.24.")
        return running
    if configuration.minor(wanted) != configuration.minor(running):
        raise InputError(
            f"gpuwright_kubernetes_version is {wanted}, and the cluster runs {running}. "
            "gpuwright does not upgrade a cluster: set it to the cluster's version."
        )
    return wanted
