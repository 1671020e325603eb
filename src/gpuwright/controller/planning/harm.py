"""Marks the changes that disturb running work. They need consent, and a drain if they affect pods."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwright.controller.planning.service_objects import DEVICE_PLUGIN
from gpuwright.controller.planning.survey import Containerd, Docker, Machine
from gpuwright.shared.changes import Change, Disruption
from gpuwright.shared.names import NODE_AGENT


def of_packages(machine: Machine, change: Change) -> Change:
    """Return the package change, marked as needing consent if users' containers hold cards.

    The toolkit's packages may run `systemctl daemon-reload`. Our own services recover from that.
    """
    holders = [one.name for one in machine.survey.containers if one.has_cards]
    users = [name for name in holders if DEVICE_PLUGIN not in name and NODE_AGENT not in name]
    if not users:
        return change
    harm = f"The packages may run `systemctl daemon-reload`, which can take the cards from {listed(users)}."
    return _needing_consent(change, harm, drain=any("/" in name for name in users))


def of_restart(machine: Machine, runtime: Docker | Containerd, change: Change) -> Change:
    """Return the change, marked as needing consent if restarting this runtime stops containers."""
    docker = machine.survey.docker
    if isinstance(runtime, Containerd) and runtime.embedded:
        change = _of_service_restart(machine, change)
    if isinstance(runtime, Docker) and runtime.running_containers and not runtime.live_restore:
        harm = f"Docker has no live-restore, so its restart stops {runtime.running_containers} container(s)."
    elif isinstance(runtime, Containerd) and runtime.kill_mode not in ("process", "none"):
        harm = f"{runtime.unit} has KillMode={runtime.kill_mode}, so its restart stops every container."
    elif isinstance(runtime, Containerd) and docker and docker.unit in runtime.dependants:
        return of_restart(machine, docker, change)
    else:
        return change
    stops_pods = machine.kubelet_runtime is runtime
    # Two control planes stopped together would cost etcd its quorum.
    alone = change.one_host_at_a_time or (stops_pods and machine.target.control_plane)
    change = replace(change, one_host_at_a_time=alone)
    return _needing_consent(change, harm, drain=stops_pods)


def _of_service_restart(machine: Machine, change: Change) -> Change:
    """Say what else a restart of k3s or RKE2 does. Servers go one at a time, for etcd's quorum."""
    service = machine.survey.rancher
    assert service is not None
    warning = f"{service.unit} restarts, which also puts any earlier edit or upgrade of it into effect."
    warning += " This server's API is down meanwhile." * service.is_server
    return replace(change, warnings=[*change.warnings, warning], one_host_at_a_time=service.is_server)


def _needing_consent(change: Change, harm: str, drain: bool) -> Change:
    if drain:
        harm += " The Node is drained first, which deletes its pods' emptyDir data."
        return replace(change, consent_reason=harm, disruption=Disruption.DRAIN)
    return replace(change, consent_reason=harm, disruption=Disruption.RESTART)


def listed(names: Sequence[str]) -> str:
    """Join the first five distinct names with commas, and count the rest."""
    distinct = sorted(set(names))
    return ", ".join(distinct[:5]) + (f" and {len(distinct) - 5} more" if len(distinct) > 5 else "")
