"""The steps in their order, and planning one of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from gpuwright.errors import GpuwrightError, InputError
from gpuwright.inventory.model import Inventory
from gpuwright.plan import (
    bundled,
    gateway,
    kubeadm,
    labels,
    runtime,
    scheduler,
    support,
    toolkit,
    workloads,
    workspaces,
)
from gpuwright.plan.bootstrap import hosts as bootstrap_hosts
from gpuwright.plan.bootstrap import nodes as bootstrap_nodes
from gpuwright.plan.driver import step as driver
from gpuwright.plan.model import Change, Disruption, Note, Plan, Planned, Recover, World
from gpuwright.survey import Machine


@dataclass(frozen=True)
class Step:
    """A step plans for each host, or once for the cluster, or both. ``serial`` hosts go one at a time."""

    name: str
    for_host: Callable[[Machine], Planned] | None = None
    for_cluster: Callable[[World], Planned] | None = None
    serial: bool = False
    # An undoing: its part in the cluster comes first, and it must work on a host that has broken since.
    backwards: bool = False
    # Recovery must work while the cluster does not.
    needs_cluster: bool = True
    # Refuses the hosts that it cannot work on.
    check: Callable[[Machine], None] = support.check
    # Whether its part in the cluster is worth a survey.
    wants_cluster: Callable[[Inventory], bool] = lambda inventory: True


def _plan_recovery(machine: Machine) -> Planned:
    """A change that a crash cut short was never probed, so its host goes back before it goes on."""
    if machine.survey.unfinished:
        summary = f"restore the files of an interrupted change ({'; '.join(machine.survey.unfinished)})"
        yield Change(summary, "", [Recover()], Disruption.RESTART, ["The rest is planned once this is done."])


RECOVER = Step("recover", _plan_recovery, backwards=True, needs_cluster=False)
STEPS = {
    step.name: step
    for step in (
        Step("driver", driver.plan, check=support.check_bare),
        Step(
            "cluster",
            bootstrap_hosts.plan,
            bootstrap_nodes.plan,
            check=support.check_bare,
            wants_cluster=lambda inventory: inventory.builds_cluster,
        ),
        Step("toolkit", toolkit.plan),
        Step("runtime", runtime.plan),
        Step("images", bundled.plan_images, bundled.plan_push),
        Step("labels", for_cluster=labels.plan),
        Step("device_plugin", for_cluster=workloads.plan_device_plugin),
        Step("extender", for_cluster=workloads.plan_extender),
        Step("scheduler", scheduler.plan, kubeadm.plan, serial=True),
        Step("gateway", for_cluster=gateway.plan),
        Step("workspaces", for_cluster=workspaces.plan),
    )
}
VERIFY = "verify"


def names(only: Sequence[str]) -> set[str]:
    """The steps named, each perhaps in a list with commas."""
    found = {name.strip().replace("-", "_") for given in only for name in given.split(",")}
    for name in sorted(found - {*STEPS, VERIFY}):
        raise InputError(f"There is no step '{name}'. The steps are: {', '.join([*STEPS, VERIFY])}.")
    return found


def select(only: Sequence[str] = ()) -> list[Step]:
    """The steps named, in their own order. None named means all."""
    return [step for name, step in STEPS.items() if not only or name in names(only)]


def stage(wanted: Sequence[Step], plan: Plan) -> list[Step]:
    """The part of ``wanted`` that the plan covers."""
    begun = {change.step for change in plan.changes}
    return [
        replace(step, for_cluster=None) if step.name in plan.later else step
        for step in wanted
        if step.name in begun or step.name not in plan.later
    ]


def plan_host(step: Step, machine: Machine) -> Plan:
    try:
        if not step.backwards:
            step.check(machine)
        planned = step.for_host(machine) if step.for_host else iter(())
        if machine.settings.bundle:
            planned = bundled.without_downloads(machine, planned)
        return _gather(planned, step.name, machine.name)
    except GpuwrightError as error:
        raise type(error)(f"{machine.name}: {error}") from None


def plan_cluster(step: Step, world: World) -> Plan:
    return _gather(step.for_cluster(world) if step.for_cluster else (), step.name, None)


def _gather(planned: Iterable[Change | Note], step: str, host: str | None) -> Plan:
    plan = Plan()
    for item in planned:
        if isinstance(item, Change):
            plan.changes.append(replace(item, step=step, host=item.host or host))
        else:
            plan.notes.append(replace(item, step=step, host=item.host or host))
    return plan
