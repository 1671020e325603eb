"""Gathers the evidence, and runs each check on it. Nothing is written anywhere."""

import functools
from collections.abc import Mapping, Sequence

from gpuwright.controller.distributions.kubeadm import record as kubeadm
from gpuwright.controller.doctor import (
    cards,
    drift,
    driver,
    escapes,
    host_setup,
    isolation,
    node,
    packages,
    rivals,
    scheduler,
)
from gpuwright.controller.doctor.model import SEVERITIES, Examination, Finding, Findings, from_error
from gpuwright.controller.execute import parallel
from gpuwright.controller.execute.fleet import NO_CLUSTER, Fleet
from gpuwright.controller.planning import parking, takeover
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.survey import KUBEADM_CONFIG, Machine
from gpuwright.controller.steps import support
from gpuwright.shared.errors import GpuwrightError, InputError

_LOG_IN = "Check that `ssh` reaches it with the login that `gpuwright inventory` shows, and that sudo works."
_LEAVE_OUT = "Fix that, or remove the host from the inventory's groups."


def all_findings(fleet: Fleet) -> list[Finding]:
    """Return the findings of every selected host and of the cluster, the most severe first."""
    by_host = parallel.all_of(fleet.inventory.selected, functools.partial(host_findings, fleet))
    found = [*(finding for own in by_host.values() for finding in own), *cluster_findings(fleet)]
    return sorted(found, key=lambda one: (SEVERITIES.index(one.severity), one.host is None, one.host or ""))


def host_findings(fleet: Fleet, name: str) -> list[Finding]:
    """Return one host's findings, without connecting to any other host.

    A node's drift depends on its cluster, so :func:`cluster_findings` reports that.
    """
    try:
        machine = fleet.machine(name)
    except InputError as error:
        return [from_error("unsupported", name, error, _LEAVE_OUT)]
    except GpuwrightError as error:
        return [from_error("unreachable", name, error, _LOG_IN)]
    found = list(node.interrupted_change(machine))
    if machine.is_gpu:
        found += _gpu_findings(fleet, machine)
    if machine.target.control_plane:
        found += scheduler.manifest(machine)
    found += node.unpinned_image(machine)
    found += host_setup.findings(machine)
    if refusal := _refusal(machine):
        if not (machine.reading.fault and machine.reading.problem in str(refusal)):
            found.append(from_error("unsupported", name, refusal, _LEAVE_OUT))
        return found
    outcome = drift.attempt(lambda step: fleet.plan_host(step, name))
    found += list(drift.refusals(name, outcome, found))
    if machine.survey.kubelet is None:
        found += drift.changes(outcome.changes)
    return found


def _gpu_findings(fleet: Fleet, machine: Machine) -> Findings:
    # A driver that did not answer the survey is not asked again.
    request = {"smi_timeout": machine.settings.smi_timeout} if machine.reading.cards else {}
    try:
        seen = Examination.model_validate(fleet.remote(machine.name).call("examine", request))
    except GpuwrightError as error:
        yield from_error("unreachable", machine.name, error, _LOG_IN)
        yield from driver.fault(machine, None)
    else:
        for check in (driver.fault, driver.nouveau, driver.secure_boot, driver.fabric_manager):
            yield from check(machine, seen)
        yield from cards.persistence(machine, seen)
        yield from node.exposed_cards(machine, seen)
        yield from escapes.findings(machine, seen)
    yield from cards.unusable(machine)
    yield from packages.old_toolkit(machine)
    try:
        yield from packages.broken_sources(machine)
        yield from packages.source_conflicts(machine)
    except GpuwrightError as error:
        if str(error) != str(_refusal(machine)):
            yield from_error("apt_sources", machine.name, error, "Fix the file.")


def _refusal(machine: Machine) -> GpuwrightError | None:
    """Return the error that makes this host unsupported, or None. No step can be planned for such a host."""
    try:
        support.check(machine)
    except GpuwrightError as error:
        return error
    return None


def cluster_findings(fleet: Fleet) -> list[Finding]:
    """Return the cluster's findings and its nodes' drift. Call this last: it drops hosts with no survey."""
    for name in [name for name in fleet.inventory.selected if name not in fleet.surveys]:
        fleet.drop(name)
    machines = [fleet.machine(name) for name in fleet.inventory.selected]
    nodes = [machine for machine in machines if machine.survey.kubelet]
    attempts = {
        machine.name: drift.attempt(functools.partial(fleet.plan_host, name=machine.name))
        for machine in nodes
        if not _refusal(machine)
    }
    pending = [change for attempt in attempts.values() for change in attempt.changes]
    try:
        if fleet.cluster is None:
            return [*_no_cluster_access(nodes), *drift.changes(pending)]
        return _judge_cluster(fleet, fleet.world(machines), attempts)
    except GpuwrightError as error:
        fix = "Check that `kubectl get nodes` works on a control plane, or with gpuwright_kubeconfig."
        return [from_error("unreachable", None, error, fix), *drift.changes(pending)]


def _no_cluster_access(nodes: Sequence[Machine]) -> Findings:
    if nodes:
        yield Finding(
            "no_cluster", None, "warning", NO_CLUSTER, "Configure access, so that the cluster is checked too."
        )


def _judge_cluster(fleet: Fleet, world: World, on_nodes: Mapping[str, drift.Attempt]) -> list[Finding]:
    found = [*rivals.on_our_nodes(world), *rivals.in_cluster(world.cluster), *cards.idle_nodes(world)]
    found += isolation.findings(world)
    for note in parking.notes(world.inventory):
        found.append(Finding("asleep", note.host, "note", note.text, "None is needed."))
    record = (takeover.find(world, KUBEADM_CONFIG) or {}).get("data", {}).get(kubeadm.KEY, "")
    if path := scheduler.recorded_path(record):
        for machine in filter(lambda machine: machine.target.control_plane, world.machines):
            found += scheduler.recorded_file(machine, path)
    outcome = drift.attempt(fleet.plan_cluster)
    # A step's part in the cluster depends on its part on the hosts, whose errors are already reported.
    for step in [step for attempt in on_nodes.values() for step in attempt.errors]:
        outcome.errors.pop(step, None)
    found += list(drift.refusals(None, outcome, found))
    if not world.cluster.objects:
        return [*found, drift.NOT_PROVISIONED]
    pending = [change for attempt in (*on_nodes.values(), outcome) for change in attempt.changes]
    # A host with a lost card would otherwise seem to need the labels of a smaller one.
    return [*found, *drift.changes([one for one in pending if one.host is None or one.host in on_nodes])]
