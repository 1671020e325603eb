"""`usage`: who has booked and used how much."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuwright.cli.pod_options import Call, Text, option, with_call
from gpuwright.shared.errors import InputError


@with_call
def usage(
    call: Call,
    since: Annotated[str, option("--since", "TIME", "How far back, such as 7d, or a date in UTC.")] = "7d",
    until: Annotated[Text, option("--until", "TIME", "The end of the period. Default: now.")] = None,
    by: Annotated[str, option("--by", "WHAT", "user, team, gpu, day or hour.")] = "user",
    user: Annotated[Text, option("--user", "NAME", "Only this person's.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    backup: Annotated[
        Path | None, option("--backup", "FILE", "Copy the whole history into a new file.")
    ] = None,
) -> None:
    """Show the GiB-hours of GPU memory that were booked and used, and who holds GPUs idle."""
    from gpuwright.shared.jobs import reports

    if as_csv and call.as_json:
        raise InputError("Give only one of --csv and --json.")
    period = reports.period(since, until, time.time())
    if backup:
        _back_up(call, backup)
        return
    with call.jobs_and_queue() as (_, source):
        from gpuwright.cli import output

        report = source.usage(by.strip().lower(), *period, user)
    if call.as_json:
        output.print_json(report)
    elif as_csv:
        sys.stdout.write(reports.as_csv(report))
    else:
        _print_table(report)
    for line in reports.cautions(report):
        print(line, file=sys.stderr)


def _back_up(call: Call, path: Path) -> None:
    with call.connect() as (directory, _):
        from gpuwright.controller.tunnel.backups import new_file
        from gpuwright.shared.jobs.queue_client import QueueClient

        with new_file(path) as file:
            size = sum(map(file.write, QueueClient(directory.cluster).backup()))
    call.report(lambda: {"file": str(path), "bytes": size}, f"{path} has the usage history.")


def _print_table(report: dict[str, Any]) -> None:
    from gpuwright.cli import output
    from gpuwright.shared.jobs import reports

    print(f"From {reports.in_words(report['since'])} to {reports.in_words(report['until'])}, in GiB-hours:")
    if not report["rows"]:
        print("No GPU was booked.")
        return
    groups = reports.GROUPS[report["by"]]
    rows = [
        (
            *(row[key] for key in groups),
            f"{row['booked_gib_hours']:,.2f}",
            *(
                f"{row[key]:,.2f}" * bool(row["measured_gib_hours"])
                for key in ("used_gib_hours", "idle_gib_hours")
            ),
            *(
                "" if row[key] is None else f"{row[key]:.0f}%"
                for key in ("memory_percent", "compute_percent")
            ),
        )
        for row in report["rows"]
    ]
    figures = ("Booked", "Used", "Idle", "Memory", "Compute")
    output.print_table(
        (*(key.upper() if key == "gpu" else key.title() for key in groups), *figures), rows, right=figures
    )
    for one in report["idle"]:
        part = 100 * one["idle_gib_hours"] / one["measured_gib_hours"]
        print(
            f"{one['user']} held GPUs idle for {one['idle_gib_hours']:,.1f} GiB-hours, "
            f"{part:.0f}% of their time."
        )
