"""Findings from planning: what the steps would change, and what they refuse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuwright.controller.doctor.model import Finding, Findings, from_error
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.step import Step
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError

NOT_PROVISIONED = Finding(
    "not_provisioned",
    None,
    "note",
    "The cluster has no object of gpuwright's.",
    "`gpuwright plan` shows what `gpuwright apply` would set up.",
)


@dataclass
class Attempt:
    changes: list[Change] = field(default_factory=list)
    # By step.
    errors: dict[str, GpuwrightError] = field(default_factory=dict)


def attempt(plan: Callable[[Step], Plan]) -> Attempt:
    """Plan every step and collect the errors, so that one step's error does not hide the others."""
    outcome = Attempt()
    for step in catalog.select():
        try:
            outcome.changes += plan(step).changes
        except GpuwrightError as error:
            outcome.errors[step.name] = error
    return outcome


def refusals(host: str | None, outcome: Attempt, known: Sequence[Finding]) -> Findings:
    """Report each planning error once, unless a problem in ``known`` already explains it."""
    problems = {one.check for one in known if one.severity == "problem"}
    explained = {step.name for step in catalog.STEPS if problems.intersection(step.findings)}
    causes = {str(error): error for step, error in outcome.errors.items() if step not in explained}
    for error in causes.values():
        yield from_error("refused", host, error, "Fix this first: `gpuwright apply` stops at this error.")


def changes(pending: Sequence[Change]) -> Findings:
    """Yield one finding for each host that has changes, and one for the cluster."""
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
