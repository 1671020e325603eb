"""`node`: take a node out of service, and bring it back."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from gpuwright.cli import options
from gpuwright.cli.pod_options import Call, busy, option, seconds, with_call
from gpuwright.shared.errors import GpuwrightError

app = typer.Typer(no_args_is_help=True, help="Take a node out of service, and bring it back.")

Node = Annotated[str, typer.Argument(metavar="NODE")]


@app.command()
@with_call
def drain(
    call: Call,
    node: Node,
    deadline: Annotated[
        str, option("--deadline", "TIME", "How long running jobs may take to finish.")
    ] = "1h",
    warning: Annotated[str, option("--warning", "TIME", "How long workspaces go on at least.")] = "5m",
    reason: Annotated[str, option("--reason", "TEXT", "What people are told.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show who is affected.")] = False,
    yes: options.Yes = False,
) -> None:
    """Show who is affected, tell them, wait for jobs, and then empty a node."""
    times = seconds("--deadline", deadline), seconds("--warning", warning)
    with call.connect() as (directory, runner):
        from gpuwright.cli import output
        from gpuwright.cli.run import confirm
        from gpuwright.controller.maintenance import Maintenance

        work = Maintenance(runner.fleet.required_cluster(), directory, node.strip())
        affected = work.affected()
        rows = [(one.kind, one.name, one.user, one.effect) for one in affected]
        if rows:
            output.print_table(
                ("", "Name", "Owner", "What happens"),
                rows,
                console=output.err if call.as_json else output.out,
            )
        result = {
            "node": node,
            "affected": [asdict(one) for one in affected],
            "drained": False,
            "stopped": [],
        }
        if dry_run:
            call.report(lambda: result, f"{'' if rows else 'Nobody is affected. '}Nothing was changed.")
            return
        if rows and not yes and not confirm(f"Drain {node}?", "Nothing was changed."):
            raise GpuwrightError("Nothing was changed.")
        with busy(f"Draining {node}", f"{node} is cordoned. Run the same command again, or `node resume`."):
            stopped = work.drain(
                *times, reason, directory.settings.pod_timeout + directory.settings.job_grace
            )
    line = f"{node} is drained. `gpuwright node resume {node}` brings it back."
    call.report(lambda: {**result, "drained": True, "stopped": stopped}, line)


@app.command()
@with_call
def resume(call: Call, node: Node) -> None:
    """Let a drained node take pods again, and start the workspaces that the drain stopped."""
    with call.connect() as (directory, runner):
        from gpuwright.controller.maintenance import Maintenance

        with busy(f"Resuming {node}", "Run the same command again."):
            started, remarks = Maintenance(runner.fleet.required_cluster(), directory, node.strip()).resume()
    for remark in remarks:
        print(remark, file=sys.stderr)
    line = f"The drain of {node} is over." + f" Starting again: {', '.join(started)}." * bool(started)
    call.report(lambda: {"node": node, "started": started, "notes": remarks}, line)
