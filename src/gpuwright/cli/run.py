"""A run that changes things, as the operator meets it: the plan, the question, progress and a summary."""

import sys
from collections.abc import Callable, Sequence
from typing import Self

import typer

from gpuwright.cli import output
from gpuwright.converge import Converger, require_consent
from gpuwright.engine.operations import Session
from gpuwright.engine.runner import Runner
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.plan import steps, text
from gpuwright.plan.model import Change, Plan
from gpuwright.verify import run as verification
from gpuwright.verify.model import Report

_UNCHANGED = "Nothing was changed."


def survey_and_plan(runner: Runner, wanted: Sequence[steps.Step], outcome: str = _UNCHANGED) -> Plan:
    try:
        with output.Activity() as activity, activity.busy("Surveying"):
            return runner.fleet.plan(wanted)
    except GpuwrightError as error:
        raise type(error)(f"{error}\n{outcome}") from None


class Run:
    """Leaving the ``with`` block prints the summary, and sets the exit code."""

    def __init__(self, runner: Runner, *, yes: bool, as_json: bool) -> None:
        self.runner, self.yes, self.as_json = runner, yes, as_json
        self.planned = Plan()
        self.done: list[Change] = []
        self.report: Report | None = None

    def __enter__(self) -> Self:
        return self

    def carry_out(self, choose: Callable[[], Sequence[steps.Step]]) -> None:
        """An interrupted change is put right first, since the rest must be planned from sound files."""
        if (recovery := survey_and_plan(self.runner, [steps.RECOVER])).changes:
            self._carry_out(recovery, [steps.RECOVER])
        wanted = choose()
        while True:
            planned = survey_and_plan(self.runner, wanted, self._outcome)
            self._carry_out(planned, steps.stage(wanted, planned))
            if not planned.later:
                return
            wanted = [step for step in wanted if step.name in planned.later]

    @property
    def _outcome(self) -> str:
        """Where things stand if the run stops between two stages."""
        made = text.count(len(self.done), "change")
        return f"Stopped after {made}. Running it again resumes." if self.done else _UNCHANGED

    def _carry_out(self, planned: Plan, wanted: Sequence[steps.Step]) -> None:
        self.planned.notes += planned.notes
        output.print_plan(output.err if self.as_json else output.out, planned)
        if not planned.changes:
            return
        require_consent(self.runner.fleet, planned.changes)
        if not self.yes:
            _confirm(self._outcome)
        with output.Activity() as activity:
            converger = Converger(self.runner.fleet, activity.change, planned)
            try:
                self.runner.run(Session(converger), wanted)
            except GpuwrightError as error:
                made = f"{len(converger.done)} of {text.count(len(planned.changes), 'change')}"
                raise GpuwrightError(f"{error}\nStopped after {made}. Running it again resumes.") from None
            finally:
                self.done += converger.done

    def verify(self, ran: Sequence[steps.Step], everything: bool) -> None:
        fleet = self.runner.fleet
        touched = {change.host for change in self.done}
        scope = (
            verification.Scope(fleet.inventory.selected_entries)
            if everything
            else verification.scope_of(fleet, touched, ran)
        )
        with output.Activity() as activity:
            self.report = Report(scope.checks, activity.check)
            verification.verify(fleet, scope.hosts, self.report)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.as_json and (error is None or isinstance(error, GpuwrightError)):
            self._print_json(error)
        if error is not None:
            return
        if not self.as_json:
            self._print_summary()
        self.runner.fleet.require_no_failure()
        if self.report and not self.report.ok:
            raise typer.Exit(GpuwrightError.exit_code)

    def _print_json(self, error: BaseException | None) -> None:
        result = {
            "changes": [change.as_json() for change in self.done],
            "notes": self.planned.as_json()["notes"],
            "checks": [check.as_json() for check in self.report.ordered()] if self.report else [],
            "failed_hosts": list(self.runner.fleet.failed),
            "error": str(error) if error else None,
        }
        output.print_json(result)

    def _print_summary(self) -> None:
        if self.done:
            hosts = sorted({change.host for change in self.done if change.host})
            places = ", ".join(hosts + ["the cluster"] * any(change.host is None for change in self.done))
            output.say(output.out, f"Made {text.count(len(self.done), 'change')}: {places}.", "bold")
        if self.report and self.report.checks:
            output.print_checks(self.report)
        elif self.report:
            output.say(output.out, "No check was run; `gpuwright verify` runs them all.")


def _confirm(outcome: str) -> None:
    print("Carry out this plan? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer:
        raise InputError(f"\nThere is nobody to ask. Pass --yes to go ahead. {outcome}")
    if answer.strip().lower() not in ("y", "yes"):
        raise GpuwrightError(outcome)
