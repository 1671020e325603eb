"""The decisions of a run. The command, the API, plain pyinfra and Ansible all call these.

Ansible and plain pyinfra have their own loops over tasks, so they cannot share :class:`Procedure`.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from gpuwright.controller.execute.converge import require_consent
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.step import Step
from gpuwright.controller.verify import run as verification
from gpuwright.shared.errors import GpuwrightError

NOTHING_CHANGED = "Nothing was changed."


def prepare(
    fleet: Fleet,
    wanted: Sequence[Step],
    *,
    show: Callable[[Plan], object] = lambda plan: None,
    dry_run: bool = False,
    outcome: str = NOTHING_CHANGED,
    while_planning: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> Plan:
    """Plan the next stage and show it. Unless this is a dry run, refuse changes that lack consent.

    If a host has an interrupted change, the plan holds only its recovery. ``outcome`` is added to the end of
    every error message.
    """
    with _ending_errors_with(outcome):
        with while_planning():
            fleet.require_budget()
            plan = fleet.plan(wanted)
        show(plan)
        if not dry_run:
            require_consent(fleet, plan.changes)
    return plan


def split_stage(wanted: Sequence[Step], plan: Plan) -> tuple[list[Step], list[Step]]:
    """Return the steps that the plan covers, and those that must be planned after it is carried out."""
    begun = {change.step for change in plan.changes}
    now = [
        replace(step, plan_cluster=None) if step.name in plan.later else step
        for step in wanted
        if step.name in begun or step.name not in plan.later
    ]
    return now, [step for step in wanted if step.name in plan.later]


def checks_due(
    fleet: Fleet, touched: Collection[str | None], ran: Sequence[Step], everything: bool = False
) -> verification.Scope:
    """Return what to verify after changes to the ``touched`` hosts, where None stands for the cluster.

    With ``everything``, the operator has asked for every check on every selected host.
    """
    if everything:
        return verification.Scope(fleet.inventory.selected_entries)
    return verification.scope_of(fleet, touched, ran)


@contextlib.contextmanager
def _ending_errors_with(outcome: str) -> Iterator[None]:
    try:
        yield
    except GpuwrightError as error:
        raise type(error)(f"{error}\n{outcome}") from None
