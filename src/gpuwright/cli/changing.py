"""`plan`, `apply`, `rollback` and `remove`."""

from typing import Annotated

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import if_interrupted

CHANGES_PENDING = 3


@options.on_hosts("bundle", "allow_disruption")
def plan(
    hosts: options.Hosts,
    only: options.Only = None,
    as_json: options.AsJson = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 when there are changes.")
    ] = False,
    whole: options.Whole = False,
) -> None:
    """Show what apply would change, with diffs and disruptions. Writes nothing."""
    with if_interrupted("Nothing was changed."), hosts.connect() as runner:
        from gpuwright.cli import output, run
        from gpuwright.controller.steps import catalog

        planned = run.Run(runner).plan(catalog.select(only or ()))
    if as_json:
        output.print_json(planned.as_json())
    else:
        output.print_plan(output.out, planned, whole)
    runner.fleet.require_no_failure()
    if exit_code and planned.changes:
        raise typer.Exit(CHANGES_PENDING)


@options.on_hosts("bundle", "allow_disruption", "skip_tensorflow")
def apply(
    hosts: options.Hosts,
    only: options.Only = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
    whole: options.Whole = False,
) -> None:
    """Show the plan, ask for confirmation, make the changes, and verify them."""
    with hosts.connect() as runner:
        from gpuwright.cli.run import Run
        from gpuwright.controller.steps import catalog

        wanted = catalog.select(only or ())
        with Run(runner, yes=yes, as_json=as_json, whole=whole) as run:
            run.carry_out(lambda: wanted)
            run.verify(wanted, everything=catalog.VERIFY in catalog.names(only or ()))


def _undo_command(everything: bool, description: str) -> options.Command:
    def command(
        hosts: options.Hosts,
        yes: options.Yes = False,
        as_json: options.AsJson = False,
        whole: options.Whole = False,
    ) -> None:
        with hosts.connect() as runner:
            from gpuwright.cli.run import Run
            from gpuwright.controller.steps import catalog

            with Run(runner, yes=yes, as_json=as_json, whole=whole) as run:
                run.carry_out(lambda: catalog.undo_steps(runner.fleet.undo_scope(everything)))

    command.__name__, command.__doc__ = "remove" if everything else "rollback", description
    return options.on_hosts("allow_disruption")(command)


rollback = _undo_command(False, "Undo the last run that changed something. Shows its plan and asks first.")
remove = _undo_command(
    True, "Remove all that gpuwright installed. Shows its plan and asks first; users' data stays."
)
