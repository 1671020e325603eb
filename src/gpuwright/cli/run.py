"""The terminal side of a run that makes changes: the plan, the confirmation, progress and a summary."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import typer

from gpuwright.cli import output
from gpuwright.controller.engines.pyinfra.runner import Runner
from gpuwright.controller.execute.converge import Converger
from gpuwright.controller.planning import text
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.step import Step
from gpuwright.controller.run.procedure import Procedure
from gpuwright.controller.verify.model import Report
from gpuwright.shared.changes import Note
from gpuwright.shared.errors import GpuwrightError, InputError


class Run(Procedure):
    """A run in the terminal. Leaving the ``with`` block prints the summary and sets the exit code."""

    def __init__(
        self, runner: Runner, *, yes: bool = False, as_json: bool = False, whole: bool = False
    ) -> None:
        super().__init__(runner, lambda planned: yes or confirm("Carry out this plan?", self.outcome))
        self.as_json, self.whole = as_json, whole

    def __enter__(self) -> Self:
        return self

    @contextmanager
    def surveying(self) -> Iterator[None]:
        with output.Activity() as activity, activity.busy("Surveying"):
            yield

    def show(self, planned: Plan) -> None:
        output.print_plan(output.err if self.as_json else output.out, planned, self.whole)

    def tell(self, note: Note) -> None:
        super().tell(note)
        output.say(output.err if self.as_json else output.out, next(text.notes([note])), "yellow")

    def change(self, converger: Converger, wanted: Sequence[Step]) -> None:
        with output.Activity(self.whole) as activity:
            converger.watch = activity.change
            super().change(converger, wanted)

    def check(self, hosts: Sequence[str], report: Report) -> None:
        with output.Activity() as activity:
            report.watch = activity.check
            super().check(hosts, report)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            error.add_note(self.interrupted_outcome)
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
            output.print_checks(self.report, self.whole)
        elif self.report:
            output.say(output.out, "No check was run; `gpuwright verify` runs them all.")


def confirm(question: str, outcome: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline(100)
    if not answer:
        raise InputError(
            f"\nCannot ask for confirmation: standard input is closed. Pass --yes to continue. {outcome}"
        )
    return answer.strip().lower() in ("y", "yes")
