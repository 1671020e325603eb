"""`inspect`: who holds each card."""

import contextlib
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import GpuwrightError

if TYPE_CHECKING:
    from gpuwright.shared.gpu.usage import NodeUsage


@options.on_hosts()
def inspect(
    hosts: options.Hosts,
    as_json: options.AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show each change, until Ctrl-C.")] = False,
    interval: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0.1, max=3600, help="The time between updates with --watch."),
    ] = 2,
) -> None:
    """Show who holds each card, how much they use, and whether they are limited."""
    with hosts.connect() as runner:
        from gpuwright.cli import output
        from gpuwright.cli.usage_table import usage_table
        from gpuwright.shared.gpu.usage import usage_json

        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                follow(runner.fleet.usage, lambda: time.sleep(interval), as_json)
        elif as_json:
            output.print_json(usage_json(runner.fleet.usage()))
        else:
            output.out.print(usage_table(runner.fleet.usage()))


def follow(read_usage: Callable[[], list["NodeUsage"]], pause: Callable[[], None], as_json: bool) -> None:
    """Print each new state, and keep trying during an outage.

    On a terminal, a new table replaces the last one. In JSON, each state is one line.
    """
    from gpuwright.cli import output
    from gpuwright.cli.usage_table import usage_table
    from gpuwright.shared.gpu.usage import usage_json

    shown: object = None
    state: list[NodeUsage] | str = read_usage()
    while True:
        if state == shown:
            pass
        elif isinstance(state, str):
            output.say(output.err, f"No answer, so what is shown may be out of date: {state}")
        elif as_json:
            print(json.dumps(usage_json(state)), flush=True)
        else:
            if output.out.is_terminal:
                output.out.clear()
            output.say(output.out, time.strftime("Since %H:%M:%S"), "dim")
            output.out.print(usage_table(state))
        shown = state
        pause()
        try:
            state = read_usage()
        except GpuwrightError as error:
            state = str(error)
