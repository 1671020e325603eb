"""Taking a step through the hosts: a canary, then batches, draining the nodes that need it."""

from collections.abc import Mapping, Sequence

from gpuwright import parallel
from gpuwright.converge import Converger
from gpuwright.errors import GpuwrightError
from gpuwright.fleet import Fleet
from gpuwright.host.system import tail
from gpuwright.plan import cordon, waves
from gpuwright.plan.model import Change, Disruption
from gpuwright.plan.nodes import node_of
from gpuwright.plan.steps import Step
from gpuwright.plan.waves import Wave


def plan_waves(fleet: Fleet, step: Step, hosts: Sequence[str] | None = None) -> list[Wave]:
    names = fleet.inventory.selected if hosts is None else hosts
    changes = {name: fleet.plan_host(step, name).changes for name in names}
    return waves.arrange(changes, 1 if step.serial else fleet.inventory.settings.batch_size)


def roll(converger: Converger, step: Step) -> None:
    """The whole of a step on the hosts, for an engine that can reach them all from one process."""
    fleet = converger.fleet
    for wave in plan_waves(fleet, step):
        failures = open_wave(converger, step, wave)
        ready = [name for name in wave.hosts if name not in failures]
        outcomes = parallel.each(ready, lambda name: converger.host(step, name))
        failures |= {name: error for name, error in outcomes.items() if error is not None}
        close_wave(converger, wave, failures)


def open_wave(converger: Converger, step: Step, wave: Wave) -> dict[str, GpuwrightError]:
    """Make a wave's hosts ready for their change, and return those that could not be drained."""
    for name in wave.hosts:
        converger.check(converger.fleet.plan_host(step, name).changes)
    if step.needs_cluster:
        converger.lock(None)
    outcomes = parallel.each(wave.drains, lambda name: _drain(converger, step, name), width=8)
    return {name: error for name, error in outcomes.items() if error is not None}


def close_wave(converger: Converger, wave: Wave, failures: Mapping[str, GpuwrightError]) -> None:
    """Uncordon the nodes that came through, and stop the run if the others are too many."""
    fleet = converger.fleet
    failures = dict(failures)
    for name in [name for name in wave.drains if name not in failures]:
        try:
            _uncordon(fleet, name)
        except GpuwrightError as cause:
            failures[name] = GpuwrightError(f"{name}: it was changed, but is still cordoned: {cause}")
    for name, error in failures.items():
        fleet.drop(name, error)
    fleet.require_budget(canary=wave.canary and bool(failures))


def _drain(converger: Converger, step: Step, name: str) -> None:
    """Evict the node's pods, which respects disruption budgets. A pod with no controller stops the drain."""
    fleet = converger.fleet
    cluster, timeout = fleet.required_cluster(), fleet.inventory.settings.drain_timeout
    node = node_of(fleet.machine(name), cluster.get("nodes"))
    node_name = node["metadata"]["name"]
    with converger.watch(
        Change(f"drain the Node {node_name}", "", (), Disruption.DRAIN, host=name, step=step.name)
    ):
        if patch := cordon.closing(node):
            cluster.patch(node, patch)
        fleet.forget(None)
        flags: Sequence[str] = ("--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={timeout}s")
        output = cluster.run("drain", node_name, *flags, timeout=timeout + 60)
        if output.code != 0:
            _uncordon(fleet, name)
            raise GpuwrightError(
                f"{name}: its Node cannot be drained, so it was not changed:\n{tail(output.err, 4)}"
            )


def _uncordon(fleet: Fleet, name: str) -> None:
    cluster = fleet.required_cluster()
    node = node_of(fleet.machine(name), cluster.get("nodes"))
    if patch := cordon.opening(node):
        cluster.patch(node, patch)
    fleet.forget(None)
