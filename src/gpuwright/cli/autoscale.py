"""`autoscale`: start and park the pools' machines as demand changes."""

import json
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import GpuwrightError

if TYPE_CHECKING:
    from gpuwright.controller.autoscale.decide import Decision
    from gpuwright.controller.autoscale.loop import Autoscaler, Result
    from gpuwright.controller.execute.fleet import Fleet


@options.on_hosts(without=["ask_vault", "ask_become"])
def autoscale(
    hosts: options.Hosts,
    once: Annotated[bool, typer.Option("--once", help="Decide once, act on it, and exit.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Decide once, and change nothing.")] = False,
    interval: Annotated[
        int, typer.Option(min=1, max=60, metavar="SECONDS", help="The time between decisions.")
    ] = 10,
    systemd_unit: Annotated[
        bool, typer.Option("--systemd-unit", help="Print a unit that runs the autoscaler with these options.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Start pool machines for pending pods, and park the machines that nothing needs."""
    with hosts.connect(include_parked=True) as runner:
        from gpuwright.controller.autoscale import loop, unit
        from gpuwright.controller.autoscale.pools import pools_of
        from gpuwright.controller.config.inventory import reader

        fleet = runner.fleet
        pools, cluster = pools_of(fleet.inventory), fleet.required_cluster()
        inventory_flags = [f"--inventory={source}" for source in hosts.sources or reader.default_sources()]
        inventory_flags += [f"--vault-password-file={path}" for path in hosts.vault_files or ()]
        if systemd_unit:
            own_flags = [f"--interval={interval}", *[f"--limit={hosts.limit}"] * bool(hosts.limit)]
            own_flags += ["--json"] * as_json
            print(unit.text([*inventory_flags, *own_flags]), end="")
        elif dry_run:
            decisions = loop.dry_run_decision(pools, cluster)
            _print_json(decisions, []) if as_json else _print(decisions or ["Nothing to do."])
        else:
            scaler = _autoscaler(hosts, fleet, inventory_flags)
            try:
                if once:
                    _once(scaler, as_json)
                else:
                    scaler.forever(
                        interval,
                        lambda new: _print([json.dumps(asdict(one)) if as_json else one for one in new]),
                    )
            finally:
                scaler.close()


def _autoscaler(hosts: options.Hosts, fleet: "Fleet", inventory_flags: list[str]) -> "Autoscaler":
    from gpuwright.controller.autoscale.access import OverSSH
    from gpuwright.controller.autoscale.loop import Autoscaler
    from gpuwright.controller.autoscale.pools import pools_of
    from gpuwright.controller.autoscale.providers import provider_of
    from gpuwright.controller.clients.cluster import Cluster

    def connect() -> Cluster:
        del fleet.cluster
        return fleet.required_cluster()

    def end(*_: object) -> None:
        scaler.ending = True

    pools = pools_of(fleet.inventory)
    managed = [one for pool in pools for one in pool.members if one.name not in pool.outside_limit]
    providers = {one.name: provider_of(one) for one in managed}
    access = OverSSH(hosts.load(), inventory_flags)
    scaler = Autoscaler(
        pools, providers, access, connect, lambda line: print(line, file=sys.stderr, flush=True)
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, end)
    return scaler


def _once(scaler: "Autoscaler", as_json: bool) -> None:
    decisions: list[Decision] = []
    scaler.once(decisions.extend if as_json else lambda made: _print(made or ["Nothing to do."]))
    if as_json:
        _print_json(decisions, scaler.results)
    if not all(result.ok for result in scaler.results):
        raise typer.Exit(GpuwrightError.exit_code)


def _print(lines: Sequence[object]) -> None:
    for line in lines:
        print(line, flush=True)


def _print_json(decisions: "list[Decision]", results: "list[Result]") -> None:
    from gpuwright.cli import output

    output.print_json({"decisions": list(map(asdict, decisions)), "results": list(map(asdict, results))})
