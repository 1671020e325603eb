"""Findings from planning: what the steps would change, and what they refuse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuwright.doctor.model import Finding, Findings, from_error
from gpuwright.errors import GpuwrightError
from gpuwright.plan import steps
from gpuwright.plan.model import Change, Plan

NOT_PROVISIONED = Finding(
    "not_provisioned",
    None,
    "note",
    "The cluster has no object of gpuwright's.",
    "`gpuwright plan` shows what `gpuwright apply` would set up.",
)
# The steps that refuse for a cause which has a finding of its own, by that finding's check.
_EXPLAINS = {
    "apt_sources": ("toolkit",),
    "toolkit_version": ("toolkit",),
    "toolkit_config": ("runtime",),
    "scheduler_backup": ("scheduler",),
    "scheduler_config": ("scheduler",),
    "rival_plugin": ("labels",),
    "unknown_node": ("labels", "device_plugin"),
}


@dataclass
class Attempt:
    changes: list[Change] = field(default_factory=list)
    # By step.
    errors: dict[str, GpuwrightError] = field(default_factory=dict)


def attempt(plan: Callable[[steps.Step], Plan]) -> Attempt:
    """Plan every step, so that one which refuses does not hide the others."""
    outcome = Attempt()
    for step in steps.select():
        try:
            outcome.changes += plan(step).changes
        except GpuwrightError as error:
            outcome.errors[step.name] = error
    return outcome


def refusals(host: str | None, outcome: Attempt, known: Sequence[Finding]) -> Findings:
    """Each cause once, unless a problem among ``known`` has given it."""
    explained = {step for one in known if one.severity == "problem" for step in _EXPLAINS.get(one.check, ())}
    causes = {str(error): error for step, error in outcome.errors.items() if step not in explained}
    for error in causes.values():
        yield from_error("refused", host, error, "Mend that: `gpuwright apply` stops there.")


def changes(pending: Sequence[Change]) -> Findings:
    """One finding for each host that has changes, and one for the cluster."""
    by_host: dict[str | None, list[Change]] = {}
    for change in pending:
        by_host.setdefault(change.host, []).append(change)
    for host, own in by_host.items():
        yield Finding(
            "drift",
            host,
            "warning",
            f"`apply` would {'; '.join(change.summary for change in own)}.",
            "Read the diffs in `gpuwright plan`, then run `gpuwright apply`.",
        )
