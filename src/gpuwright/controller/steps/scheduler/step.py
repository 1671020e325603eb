"""Points each control plane's scheduler at the extender."""

from dataclasses import replace

from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.planning import takeover
from gpuwright.controller.planning.checks import NEW_NODE, POD_CHECKS
from gpuwright.controller.planning.model import World
from gpuwright.controller.planning.step import Step, StepDoc
from gpuwright.controller.planning.survey import GPUSHARE_EXTENDER, Machine
from gpuwright.controller.planning.undo_scope import Scope, delete_entries, found_before
from gpuwright.shared import names
from gpuwright.shared.changes import Change, Planned


def _plan_host(machine: Machine) -> Planned:
    if machine.target.control_plane:
        unpatched = machine.settings.second_scheduler
        yield from _plan_unpatch(machine) if unpatched else distributions.of(machine).plan_scheduler(machine)


def _plan_unpatch(machine: Machine) -> Planned:
    warnings = [
        f"From now on, sharing pods need schedulerName: {names.SECOND_SCHEDULER}.",
        "`rollback` does not put the patch back: switch gpuwright_second_scheduler off and apply.",
    ]
    for item in _undo_host(Scope(None, limited=False), machine):
        yield replace(item, warnings=[*item.warnings, *warnings]) if isinstance(item, Change) else item


def _plan_cluster(world: World) -> Planned:
    """Plan the cluster-wide changes, but only in a run that covers every control plane."""
    hosts = [machine for machine in world.machines if machine.target.control_plane]
    if not hosts or len(hosts) < len(world.inventory.control_planes):
        return
    distribution = distributions.of_cluster(world)
    if world.inventory.settings.second_scheduler:
        yield from distribution.undo_scheduler_record(world)
    else:
        yield from takeover.plan_extender(world)
        yield from distribution.plan_scheduler_record(world)


def _undo_host(scope: Scope, machine: Machine) -> Planned:
    if scope.on_host(machine, "scheduler"):
        yield from distributions.of(machine).undo_scheduler(scope, machine)


def _undo_cluster(scope: Scope, world: World) -> Planned:
    if scope.limited:
        return
    entries, distribution = scope.in_cluster(world, "scheduler"), distributions.of_cluster(world)
    if scope.everything or found_before(entries, distribution.name):
        yield from distribution.undo_scheduler_record(world)
    if scope.everything or found_before(entries, "parked"):
        yield from takeover.plan_return(world, GPUSHARE_EXTENDER)
    yield from delete_entries(entries)


SCHEDULER = Step(
    "scheduler",
    plan_host=_plan_host,
    plan_cluster=_plan_cluster,
    undo_host=_undo_host,
    undo_cluster=_undo_cluster,
    serial=True,
    checks=(*POD_CHECKS, NEW_NODE),
    findings=("scheduler_backup", "scheduler_config"),
    doc=StepDoc(
        "Point each kube-scheduler at the extender",
        touches=[
            "`/etc/kubernetes/manifests/kube-scheduler.yaml`",
            "`/etc/kubernetes/gpuwright-scheduler.yaml`, or your own scheduler configuration",
            "The ConfigMap `kubeadm-config`, so that `kubeadm upgrade` keeps the change",
            "On k3s and RKE2, a drop-in and `gpuwright-scheduler.yaml` under `/etc/rancher` instead",
            "Alibaba's gpushare extender, if it is there, which is switched off",
        ],
        disruption="Each scheduler restarts, one control plane at a time. Running pods are not affected.",
        undo="The files and kubeadm's record are restored, and Alibaba's extender is switched on again.",
    ),
)
