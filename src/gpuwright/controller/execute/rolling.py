"""Rolls a step out to the hosts: first a canary, then batches. Drains the nodes that need it."""

from collections.abc import Mapping, Sequence

from gpuwright.controller.execute import batch_commands, joining, parallel
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import cordon, waves
from gpuwright.controller.planning.nodes import node_of
from gpuwright.controller.planning.step import Step
from gpuwright.controller.planning.waves import Wave
from gpuwright.controller.steps.driver import state
from gpuwright.host.system import tail
from gpuwright.shared.changes import Change, Disruption
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.polling import poll


def plan_waves(fleet: Fleet, step: Step, hosts: Sequence[str] | None = None) -> list[Wave]:
    names = fleet.inventory.selected if hosts is None else hosts
    changes = {name: fleet.plan_host(step, name).changes for name in names}
    return waves.arrange(changes, 1 if step.serial else fleet.inventory.settings.batch_size)


def roll(converger: Converger, step: Step) -> None:
    """Run a step on all its hosts, wave by wave. This is for an engine that reaches them from one process."""
    fleet = converger.fleet
    _prepare(converger, step)
    for wave in plan_waves(fleet, step):
        failures = open_wave(converger, step, wave)
        ready = [name for name in wave.hosts if name not in failures]
        outcomes = parallel.each(ready, lambda name: converger.host(step, name))
        failures |= {name: error for name, error in outcomes.items() if error is not None}
        close_wave(converger, step, wave, failures)


def _prepare(converger: Converger, step: Step) -> None:
    fleet = converger.fleet
    hosts = [
        name for name in fleet.inventory.selected if fleet.plan_host(step, name).has_changes_before_drain
    ]
    for name, error in parallel.each(hosts, lambda name: converger.prepare(step, name)).items():
        if error is not None:
            fleet.drop(name, error)
    fleet.require_budget()


def open_wave(converger: Converger, step: Step, wave: Wave) -> dict[str, GpuwrightError]:
    """Make a wave's hosts ready for their change, and return those that could not be drained."""
    plans = {name: converger.fleet.plan_host(step, name) for name in wave.hosts}
    for plan in plans.values():
        converger.check(plan.changes)
    if step.needs_cluster:
        converger.lock(None)
    batch_commands.before(converger.fleet.inventory.settings, step.name, wave.hosts)
    joining.create_credentials(converger.fleet, plans)
    outcomes = parallel.each(wave.drains, lambda name: _drain(converger, step, name), width=8)
    return {name: error for name, error in outcomes.items() if error is not None}


def close_wave(converger: Converger, step: Step, wave: Wave, failures: Mapping[str, GpuwrightError]) -> None:
    """Uncordon the nodes whose change succeeded, and stop the run if too many hosts have failed."""
    fleet = converger.fleet
    failures = dict(failures)
    joining.revoke_credentials(fleet)
    for name in [name for name in wave.drains if name not in failures]:
        try:
            if name in wave.reboots:
                _await_node(fleet, name)
            _uncordon(fleet, name)
        except GpuwrightError as cause:
            failures[name] = GpuwrightError(f"{name}: it was changed, but is still cordoned: {cause}")
    for name, error in failures.items():
        fleet.drop(name, error)
    errors: list[GpuwrightError] = []  # A failed command must not hide why the hosts failed.
    try:
        fleet.require_budget(canary=wave.canary and bool(failures))
    except GpuwrightError as error:
        errors.append(error)
    try:
        batch_commands.after(fleet.inventory.settings, step.name, wave.hosts, failures)
    except GpuwrightError as error:
        errors.append(error)
    parallel.raise_together(errors)


def _drain(converger: Converger, step: Step, name: str) -> None:
    """Evict the node's pods, which respects disruption budgets. A pod with no controller stops the drain."""
    fleet = converger.fleet
    cluster, timeout = fleet.required_cluster(), fleet.inventory.settings.drain_timeout
    node = node_of(fleet.machine(name), cluster.get("nodes"))
    node_name = node["metadata"]["name"]
    with converger.watch(
        Change(f"drain the Node {node_name}", "", (), Disruption.DRAIN, host=name, step=step.name)
    ):
        if patch := cordon.cordon_patch(node):
            cluster.patch(node, patch)
        fleet.forget(None)
        flags: Sequence[str] = ("--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={timeout}s")
        output = cluster.run("drain", node_name, *flags, timeout=timeout + 60)
        if output.code != 0:
            _uncordon(fleet, name)
            raise GpuwrightError(
                f"{name}: its Node cannot be drained, so it was not changed:\n{tail(output.err, 4)}"
            )


def _await_node(fleet: Fleet, name: str) -> None:
    """Wait until the Node is Ready and reports the new boot id.

    Ready is not enough: a Node stays Ready for a while after its host has gone down.
    """
    machine, timeout = fleet.machine(name), fleet.inventory.settings.reboot_timeout

    def is_ready() -> bool | None:
        try:
            status = node_of(machine, fleet.required_cluster().get("nodes"))["status"]
        except GpuwrightError:  # The API server may be on the rebooted host.
            return None
        ready = any((one["type"], one["status"]) == ("Ready", "True") for one in status["conditions"])
        return (ready and status["nodeInfo"].get("bootID") == machine.survey.driver.boot_id) or None

    if not poll(is_ready, timeout):
        raise GpuwrightError(f"its Node is not ready {timeout} s after the reboot.")


def _uncordon(fleet: Fleet, name: str) -> None:
    if state.unfinished(fleet.machine(name)):
        return
    cluster = fleet.required_cluster()
    node = node_of(fleet.machine(name), cluster.get("nodes"))
    if patch := cordon.uncordon_patch(node):
        cluster.patch(node, patch)
    fleet.forget(None)
