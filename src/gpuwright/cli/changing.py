"""`plan`, `apply`, `rollback` and `remove`."""

from collections.abc import Callable
from typing import Annotated

import typer

from gpuwright.cli import options

CHANGES_PENDING = 3


def plan(
    sources: options.Sources = None,
    limit: options.Limit = None,
    only: options.Only = None,
    bundle: options.Bundle = None,
    as_json: options.AsJson = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 when there are changes.")
    ] = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Show what apply would change, with diffs and disruptions. Writes nothing."""
    with options.Hosts(sources, limit, vault_files, ask_vault, ask_become, bundle=bundle).connect() as runner:
        from gpuwright.cli import output, run
        from gpuwright.plan import steps

        planned = run.Run(runner).plan(steps.select(only or ()))
    if as_json:
        output.print_json(planned.as_json())
    else:
        output.print_plan(output.out, planned)
    runner.fleet.require_no_failure()
    if exit_code and planned.changes:
        raise typer.Exit(CHANGES_PENDING)


def apply(
    sources: options.Sources = None,
    limit: options.Limit = None,
    only: options.Only = None,
    bundle: options.Bundle = None,
    yes: options.Yes = False,
    allow_disruption: options.AllowDisruption = False,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Show the plan, ask, carry it out, and verify what changed."""
    with options.Hosts(
        sources, limit, vault_files, ask_vault, ask_become, allow_disruption, bundle
    ).connect() as runner:
        from gpuwright.cli.run import Run
        from gpuwright.plan import steps

        wanted = steps.select(only or ())
        with Run(runner, yes=yes, as_json=as_json) as run:
            run.carry_out(lambda: wanted)
            run.verify(wanted, everything=steps.VERIFY in steps.names(only or ()))


def _undoing(everything: bool, description: str) -> Callable[..., None]:
    def command(
        sources: options.Sources = None,
        limit: options.Limit = None,
        yes: options.Yes = False,
        allow_disruption: options.AllowDisruption = False,
        as_json: options.AsJson = False,
        vault_files: options.VaultFiles = None,
        ask_vault: options.AskVault = False,
        ask_become: options.AskBecome = False,
    ) -> None:
        hosts = options.Hosts(sources, limit, vault_files, ask_vault, ask_become, allow_disruption)
        with hosts.connect() as runner:
            from gpuwright.cli.run import Run
            from gpuwright.plan import undo

            with Run(runner, yes=yes, as_json=as_json) as run:
                run.carry_out(lambda: undo.steps(runner.fleet.undo_scope(everything)))

    command.__name__, command.__doc__ = "remove" if everything else "rollback", description
    return command


rollback = _undoing(False, "Undo the last run that changed something. Shows its plan and asks first.")
remove = _undoing(
    True, "Take everything of gpuwright's out. Shows its plan and asks first; users' data stays."
)
