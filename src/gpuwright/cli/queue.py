"""`queue`: who waits, in what order, and why."""

import sys
from typing import Any

from gpuwright.cli.pod_options import Call, with_call


@with_call
def queue(call: Call) -> None:
    """Show the teams against their quotas, and which jobs wait, in what order and why."""
    with call.jobs_and_queue() as (_, source):
        _show(source.overview(), call.as_json)


def _show(seen: dict[str, Any], as_json: bool) -> None:
    from gpuwright.cli import output

    if seen["fault"]:
        print(seen["fault"], file=sys.stderr)
    if as_json:
        output.print_json(seen)
        return
    amounts = ("quota_gib", "held_gib", "borrowed_gib", "recent_gib")
    teams = [
        (
            team["name"],
            *(f"{team[key]:g}" for key in amounts),
            ", ".join(f"{who} {gib:g}" for who, gib in team["members"].items()),
        )
        for team in seen["teams"]
    ]
    output.print_table(("Team", "Quota, GiB", "Held", "Borrowed", "Recent use", "Held by"), teams)
    print()
    if not seen["waiting"]:
        print("No job waits.")
        return
    keys = ("position", "name", "user", "team", "gpu", "reason")
    rows = [[str(one[key]) for key in keys] for one in seen["waiting"]]
    output.print_table(("", "Job", "Owner", "Team", "GPU", "Why it waits"), rows)
