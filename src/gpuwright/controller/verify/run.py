"""Which checks run where, and in what order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpuwright.controller.execute import parallel
from gpuwright.controller.execute.fleet import NO_CLUSTER, Fleet
from gpuwright.controller.planning import parking
from gpuwright.controller.planning import trial_objects as objects
from gpuwright.controller.planning.checks import ALL_CHECKS, HOST_CHECKS, NEW_NODE
from gpuwright.controller.planning.nodes import GpuNode, members
from gpuwright.controller.planning.step import Step
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.verify import admission, gateway, portal, queue
from gpuwright.controller.verify.hosts import verify_host
from gpuwright.controller.verify.model import Check, Report, Skipped
from gpuwright.controller.verify.nodes import NodeChecks
from gpuwright.controller.verify.trials import Trials
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift

# Nodes tried at once. All their kubectl calls share one SSH connection, and sshd allows ten sessions.
_NODES_AT_ONCE = 8


@dataclass(frozen=True)
class Scope:
    hosts: Sequence[str]
    checks: tuple[str, ...] = ALL_CHECKS


def scope_of(fleet: Fleet, touched: Collection[str | None], ran: Sequence[Step]) -> Scope:
    """Return what to verify after changes to the ``touched`` hosts, where None stands for the cluster."""
    inventory = fleet.inventory
    checks = {"driver", *(check for step in ran for check in step.checks)}
    if NEW_NODE in checks and inventory.builds_cluster and fleet.cluster:
        # After an interrupted run or a failed check, a Node may still be tainted, with nothing to change.
        touched = {*touched, *admission.waiting(fleet, inventory.selected)}
    if not touched:
        return Scope([], ())
    wide = any(host is None or inventory.targets[host].control_plane for host in touched)
    if not wide:
        checks -= {"gateway", "queue", "portal"}
    if fleet.cluster and not drift.owned_by("extender", fleet.cluster_survey().objects):
        checks &= set(HOST_CHECKS)  # A first run under --limit, which has not reached the control plane.
    hosts = [name for name in inventory.selected_entries if wide or name in touched]
    return Scope(hosts, tuple(check for check in ALL_CHECKS if check in checks))


def verify(fleet: Fleet, hosts: Sequence[str], report: Report) -> None:
    logins = [name for name in hosts if name in fleet.inventory.targets]
    parallel.all_of(logins, lambda name: verify_host(fleet, name, report))
    verify_cluster(fleet, hosts, report)


def verify_cluster(fleet: Fleet, hosts: Sequence[str], report: Report) -> None:
    """Run the checks that need pods. ``report`` must already hold the results of the host checks."""
    if set(report.wanted) <= set(HOST_CHECKS):
        return
    report.checks += [
        Check("driver", note.host, "skipped", False, note.text) for note in parking.notes(fleet.inventory)
    ]
    machines = [fleet.machine(name) for name in hosts if name in fleet.surveys]
    nodes: dict[str, Machine | GpuNode] = {
        machine.name: machine for machine in machines if machine.is_gpu_node
    }
    if fleet.cluster is None:
        for name, machine in nodes.items():
            report.run("shared_pod", name, machine.target.settings.simulated, _no_cluster)
        return
    try:
        inventory, survey = fleet.inventory, fleet.cluster_survey()
    except GpuwrightError as error:
        report.checks.append(Check("shared_pod", None, "failed", False, str(error), "connection"))
        return
    for name in filter(inventory.node_groups.__contains__, hosts):
        nodes |= {one.name: one for one in members(inventory.node_groups[name], survey.nodes)}
    scheduler = names.SECOND_SCHEDULER if inventory.settings.second_scheduler else None
    has_class = any(drift.title(item) == drift.title(objects.priority_class()) for item in survey.objects)
    timeout, pull_secrets = inventory.settings.pod_timeout, inventory.settings.pull_secrets()
    with Trials(fleet.cluster, timeout, has_class, scheduler, pull_secrets) as trials:
        trials.on_demand = {
            node["metadata"]["name"]
            for node in survey.nodes
            if node["metadata"].get("labels", {}).get(names.MODE_LABEL) == names.ON_DEMAND_MODE
        }
        checks = {name: NodeChecks(subject, survey, trials) for name, subject in nodes.items()}
        parallel.all_of(checks, lambda name: checks[name].run(report), _NODES_AT_ONCE)
        # Remove the taint from healthy nodes before pulling TensorFlow's image, which is several GB.
        admission.admit(fleet, [one.name for one in machines if one.is_gpu_node], report)
        parallel.all_of(checks, lambda name: checks[name].run_tensorflow(report), _NODES_AT_ONCE)

        def try_gateway() -> str:
            if parking.all_gpus_sleep(inventory):
                raise Skipped("every GPU machine is asleep, so a kernel would have no card")
            for check in report.checks:  # A kernel could land on that node, and fail for the same cause.
                if check.status == "failed" and check.name in ("driver", "shared_pod", "cuda"):
                    raise Skipped(f"{check.name} failed on {check.host}")
            if all(not one.settings.shares for one in inventory.entries.values() if one.gpu is not False):
                raise Skipped("no node offers shares, which the kernel asks for")
            on_gpu = all(one.settings.tensorflow_device == "GPU" for one in inventory.entries.values())
            return gateway.check(inventory.settings, survey, trials, ask_frameworks=on_gpu)

        if inventory.settings.gateway and inventory.covers_cluster:
            simulated = any(target.settings.simulated for target in inventory.entries.values())
            report.run("gateway", None, simulated, try_gateway)
    if inventory.settings.teams and inventory.covers_cluster:
        report.run("queue", None, False, lambda: queue.check(fleet.required_cluster(), inventory.settings))
    if inventory.settings.portal and inventory.covers_cluster:
        report.run("portal", None, False, lambda: portal.check(fleet.required_cluster(), inventory.settings))


def _no_cluster() -> str:
    raise Skipped(NO_CLUSTER)
