"""`simulate`: the extender's policy on a list of nodes and a list of pods."""

import csv
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import InputError


class Placement(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


def simulate(
    nodes: Annotated[Path, typer.Option(metavar="CSV", help="Columns: sn, cpu_milli, memory_mib, gpu.")],
    pods: Annotated[
        Path, typer.Option(metavar="CSV", help="Columns: name, cpu_milli, memory_mib, gpu_milli.")
    ],
    placements: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Write pod,node,card for each card of each placed pod."),
    ] = None,
    policy: Annotated[Placement, typer.Option(help="The value of gpuwright_placement.")] = Placement.PACK,
    sample: Annotated[
        bool,
        typer.Option("--sample", help="Offer only a sample of the nodes, as the scheduler does above 100."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Place pods in file order with the extender's own policy, without a cluster."""
    from gpuwright.cli import output
    from gpuwright.controller.simulation import trace
    from gpuwright.controller.simulation.replay import replay
    from gpuwright.shared.gpu.policy import Policy

    cluster, workload = trace.read_nodes(nodes), trace.read_pods(pods)
    capacity = trace.CARD_UNITS * sum(node.cards for node in cluster)
    if not capacity:
        raise InputError(f"{nodes}: no node has a card: gpu is 0 in every row.")
    if placements and placements.exists() and any(map(placements.samefile, (nodes, pods))):
        raise InputError(f"{placements} is one of the input files. Give --placements another path.")
    placed = replay(cluster, workload, Policy(policy.value), sample=sample)
    if placements:
        _write(placements, ((one.pod.name, one.node, card) for one in placed for card in one.cards or [None]))
    allocated = sum(one.units for one in placed)
    several = sum(pod.size.cards > 1 for pod in workload)
    several_placed = sum(len(one.cards) > 1 for one in placed)
    if as_json:
        output.print_json(
            {
                "policy": policy.value,
                "sampled": sample,
                "nodes": len(cluster),
                "pods": len(workload),
                "placed": len(placed),
                "multi_card": several,
                "multi_card_placed": several_placed,
                "capacity_milli": capacity,
                "allocated_milli": allocated,
                "allocated_percent": round(100 * allocated / capacity, 2),
            }
        )
        return
    print(f"Placed {len(placed):,} of {len(workload):,} pods on {len(cluster):,} nodes.")
    print(f"Allocated {allocated / capacity:.2%} of {capacity // trace.CARD_UNITS:,} cards.")
    if several:
        print(f"Placed {several_placed:,} of the {several:,} pods that ask for several cards.")


def _write(path: Path, rows: Iterable[tuple[str, str, int | None]]) -> None:
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([("pod", "node", "card"), *rows])
    except OSError as error:
        raise InputError(f"{path}: cannot write the placements: {error.strerror}.") from None
