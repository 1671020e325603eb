"""`kubectl inspect gpushare`, with the columns of Alibaba's plugin of that name.

As a kubectl plugin it uses the same cluster as kubectl, and needs no inventory.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.gpu.cards import gib
from gpuwright.shared.gpu.usage import NodeUsage, cluster_usage, other_plugin_summary, restrictions

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
def gpushare(
    node: Annotated[str | None, typer.Argument(help="Only this Node.")] = None,
    details: Annotated[bool, typer.Option("--details", "-d", help="List each node's pods.")] = False,
    kubeconfig: Annotated[str | None, typer.Option(help="As for kubectl.")] = None,
    context: Annotated[str | None, typer.Option(help="As for kubectl.")] = None,
) -> None:
    """Show how much of each GPU is booked."""
    flags = [
        f"--{name}={value}" for name, value in (("kubeconfig", kubeconfig), ("context", context)) if value
    ]
    usages = cluster_usage(*Cluster.through_kubectl("kubectl", flags).nodes_and_pods())
    if node and not (usages := [usage for usage in usages if usage.name == node]):
        raise InputError(f"There is no Node {node} that offers a GPU.")
    print("\n".join(report(usages, details)))


def report(usages: Sequence[NodeUsage], details: bool) -> Iterator[str]:
    sharing = [usage for usage in usages if usage.cards or usage.unplaced]
    if details:
        for usage in sharing:
            yield from _details(usage)
    else:
        yield from _summary(sharing)
    for usage in (usage for usage in usages if usage not in sharing):
        yield f"{usage.name} offers no shares. It has allocated {other_plugin_summary(usage)}."
    booked = sum(usage.booked * usage.unit_mib for usage in usages)
    total = sum(usage.total * usage.unit_mib for usage in usages)
    if remarks := list(restrictions(usages)):
        free = sum(usage.free * usage.unit_mib for usage in usages)
        yield from ("", *remarks, f"Free for new pods: {gib(free, 1)} GiB.")
    yield "-" * 78
    yield "Allocated/Total GPU Memory In Cluster:"
    yield f"{gib(booked, 1)}/{gib(total, 1)} ({_percent(booked, total)}%)"


def _summary(usages: Sequence[NodeUsage]) -> Iterator[str]:
    indexes = sorted({card.index for usage in usages for card in usage.cards})
    pending = any(usage.unplaced for usage in usages)
    cards = [f"GPU{index}(Allocated/Total)" for index in indexes]
    rows = [["NAME", "IPADDRESS", *cards, *["PENDING(Allocated)"] * pending, "GPU Memory(GiB)"]]
    for usage in usages:
        own = {card.index: _ratio(card.booked, card.total, usage) for card in usage.cards}
        unplaced = gib(sum(pod.units for pod in usage.unplaced), usage.unit_mib)
        cells = [own.get(index, "0/0") for index in indexes] + [unplaced] * pending
        rows.append(
            [usage.name, usage.address or "unknown", *cells, _ratio(usage.booked, usage.total, usage)]
        )
    return _aligned(rows)


def _details(usage: NodeUsage) -> Iterator[str]:
    columns = {f"GPU{card.index}(Allocated)": card.pods for card in usage.cards}
    if usage.unplaced:
        columns["Pending(Allocated)"] = usage.unplaced
    rows = [["NAME", "NAMESPACE", *columns]]
    held = [{(pod.name, pod.namespace): pod.units for pod in pods} for pods in columns.values()]
    for pod in dict.fromkeys(pod for column in held for pod in column):
        rows.append([*pod, *(gib(column.get(pod, 0), usage.unit_mib) for column in held)])
    yield f"NAME:       {usage.name}\nIPADDRESS:  {usage.address or 'unknown'}\n"
    yield from _aligned(rows)
    yield f"Allocated : {gib(usage.booked, usage.unit_mib)} ({_percent(usage.booked, usage.total)}%)"
    yield f"Total :     {gib(usage.total, usage.unit_mib)}\n"


def _ratio(booked: int, total: int, usage: NodeUsage) -> str:
    return f"{gib(booked, usage.unit_mib)}/{gib(total, usage.unit_mib)}"


def _percent(part: int, whole: int) -> int:
    return 100 * part // whole if whole else 0


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def main() -> None:
    try:
        app(prog_name="kubectl inspect gpushare")
    except GpuwrightError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
