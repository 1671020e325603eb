"""`plan` and `apply`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwright.cli import options
from gpuwright.errors import GpuwrightError, InputError

if TYPE_CHECKING:
    from gpuwright.engine.runner import Runner
    from gpuwright.plan.model import Change, Plan
    from gpuwright.plan.steps import Step

CHANGES_PENDING = 3


def plan(
    sources: options.Sources = None,
    limit: options.Limit = None,
    only: options.Only = None,
    as_json: options.AsJson = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 when there are changes.")
    ] = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Show what apply would change, with diffs and disruptions. Writes nothing."""
    with options.Hosts(sources, limit, vault_files, ask_vault, ask_become).connect() as runner:
        from gpuwright.cli import output
        from gpuwright.plan import steps

        planned = _plan(runner, steps.select(only or ()))
    if as_json:
        output.print_json(planned.as_json())
    else:
        output.print_plan(output.out, planned)
    if exit_code and planned.changes:
        raise typer.Exit(CHANGES_PENDING)


def apply(
    sources: options.Sources = None,
    limit: options.Limit = None,
    only: options.Only = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Show the plan, ask, carry it out, and verify what changed."""
    with options.Hosts(sources, limit, vault_files, ask_vault, ask_become).connect() as runner:
        from gpuwright.cli import output
        from gpuwright.plan import steps, text
        from gpuwright.verify import run as verification
        from gpuwright.verify.model import Report

        wanted, done = steps.select(only or ()), list["Change"]()
        try:
            planned = _plan(runner, wanted)
            if any(change.step == steps.RECOVER.name for change in planned.changes):
                carry_out(runner, planned, [steps.RECOVER], done, yes=yes, as_json=as_json)
                planned = _plan(runner, wanted)
            carry_out(runner, planned, wanted, done, yes=yes, as_json=as_json)
        except GpuwrightError as error:
            if as_json:
                output.print_json(
                    {"changes": [change.as_json() for change in done], "checks": [], "error": str(error)}
                )
            raise
        if steps.VERIFY in steps.names(only or ()):
            scope = verification.Scope(runner.fleet.inventory.selected)
        else:
            scope = verification.scope_of(runner.fleet, {change.host for change in done}, wanted)
        with output.Activity() as activity:
            report = Report(scope.checks, activity.check)
            verification.verify(runner.fleet, scope.hosts, report)
    if as_json:
        checks = [check.as_json() for check in report.ordered()]
        output.print_json(
            {**planned.as_json(), "changes": [change.as_json() for change in done], "checks": checks}
        )
    else:
        if done:
            places = ", ".join(dict.fromkeys(change.host or "the cluster" for change in done))
            output.say(output.out, f"Applied {text.count(len(done), 'change')} on {places}.", "bold")
        if report.checks:
            output.print_checks(report)
        else:
            output.say(output.out, "No check was run; `gpuwright verify` runs them all.")
    if not report.ok:
        raise typer.Exit(GpuwrightError.exit_code)


def _plan(runner: "Runner", wanted: Sequence["Step"]) -> "Plan":
    from gpuwright.cli import output

    try:
        with output.Activity() as activity, activity.busy("Surveying"):
            return runner.fleet.plan(wanted)
    except GpuwrightError as error:
        raise type(error)(f"{error}\nNothing was changed.") from None


def carry_out(
    runner: "Runner",
    planned: "Plan",
    wanted: Sequence["Step"],
    done: list["Change"],
    *,
    yes: bool,
    as_json: bool,
) -> None:
    """Show a plan, get consent, and run it. ``done`` gains the changes made, even if a later one fails."""
    from gpuwright.cli import output
    from gpuwright.converge import Converger
    from gpuwright.engine.operations import Session

    output.print_plan(output.err if as_json else output.out, planned)
    if not planned.changes:
        return
    if not yes:
        _confirm()
    with output.Activity() as activity:
        session = Session(Converger(runner.fleet, activity.change, planned))
        try:
            runner.run(session, wanted)
        except GpuwrightError as error:
            progress = f"Stopped after {len(session.done)} of {len(planned.changes)} changes."
            raise GpuwrightError(f"{error}\n{progress} Run it again to resume.") from None
        finally:
            done += session.done


def _confirm() -> None:
    print("Carry out this plan? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer:
        raise InputError("\nThere is nobody to ask, and nothing was changed. Pass --yes to go ahead.")
    if answer.strip().lower() not in ("y", "yes"):
        raise GpuwrightError("Nothing was changed.")
