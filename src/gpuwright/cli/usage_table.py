"""The table that ``gpuwright inspect`` prints."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import gib
from gpuwright.shared.gpu.usage import CardUsage, NodeUsage, PodUsage, other_plugin_summary, restrictions

_BAR_WIDTH = 14


def usage_table(usages: Sequence[NodeUsage]) -> RenderableType:
    """Return a table of bookings by node, card and pod. Cells are Text, so no name is read as markup."""
    if not usages:
        return Text("No node offers a GPU yet. `gpuwright apply` sets that up.")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Node", overflow="fold", max_width=24)
    table.add_column("Card and pods", overflow="fold")
    table.add_column("GiB", justify="right", no_wrap=True)
    table.add_column("Used", justify="right", no_wrap=True)
    table.add_column("Booked", overflow="fold", min_width=_BAR_WIDTH)
    for position, node in enumerate(usages):
        if position:
            table.add_row()
        rows = list(_rows(node))
        heads = [Text(node.name, "bold"), Text(node.address, "dim")][: 2 if node.address else 1]
        for line in range(max(len(rows), len(heads))):
            table.add_row(
                heads[line] if line < len(heads) else None, *(rows[line] if line < len(rows) else ())
            )
    remarks = [Text(line, "yellow") for line in restrictions(usages)]
    return Group(table, Text(), *remarks, _total(usages))


def _rows(node: NodeUsage) -> Iterator[tuple[Text, ...]]:
    unit = node.unit_mib
    for card in node.cards:
        title = Text(f"GPU {card.index}  {card.model}")
        if card.lease_units:
            title.append(f" ({gib(card.lease_units, unit)} GiB, on demand)", "dim")
        if not card.healthy:
            title.append(" (not shared)" if card.withheld else " (unhealthy)", "bold red")
        yield (
            title,
            Text(f"{gib(card.booked, unit)}/{gib(card.total, unit)}"),
            _used(card.used_mib),
            _bar(card),
        )
        yield from (_pod_row(pod, unit, bool(node.limit)) for pod in card.pods)
    if node.unplaced:
        yield Text("Card not known yet", "yellow"), Text(gib(sum(pod.units for pod in node.unplaced), unit))
        yield from (_pod_row(pod, unit) for pod in node.unplaced)
    if not node.cards and (node.gpus or node.other_pods or not node.unplaced):
        yield (Text(other_plugin_summary(node)),)
        yield from (_pod_row(pod, unit) for pod in node.other_pods)


def _pod_row(pod: PodUsage, unit: int, is_enforced: bool = False) -> tuple[Text, ...]:
    if pod.whole:
        notes = [f"{pod.cards} {names.WHOLE_GPU}"]
    else:
        notes = [
            "limited" if pod.limit else "not limited" * is_enforced,
            f"{pod.percent}%" * bool(pod.percent),
            f"on {pod.cards} cards" * (pod.cards > 1),
        ]
    notes = [pod.user, "borrowed" * pod.borrowed, *notes]
    name = Text.assemble((f"  {pod.namespace}/", "dim"), pod.name)
    used = _used(pod.used_mib)
    if pod.units and (pod.used_mib or 0) > pod.units * unit:
        used.stylize("bold red")
    return (
        name,
        Text(gib(pod.units, unit) if pod.units else "", "dim"),
        used,
        Text(", ".join(filter(None, notes)), "dim"),
    )


def _used(mib: int | None) -> Text:
    return Text("" if mib is None else f"{mib / 1024:.1f}", "dim")


def _bar(card: CardUsage) -> Text:
    """Draw a card's bar: the booked part, crosses for what no new pod can get, and then the free part."""
    if card.booked >= card.total:
        filled = _BAR_WIDTH if card.booked else 0
    else:
        # Only an idle card looks empty, and only a full one looks full.
        filled = max(_BAR_WIDTH * card.booked // card.total, 1 if card.booked else 0)
    colour = "red" if not card.healthy or card.booked > card.total else "green"
    free = _BAR_WIDTH - filled
    if card.free < card.total - card.booked or not card.free:
        free = min(math.ceil(_BAR_WIDTH * card.free / max(card.total, 1)), free)
    return Text.assemble(
        ("█" * filled, colour), ("x" * (_BAR_WIDTH - filled - free), "red"), ("░" * free, "dim")
    )


def _total(usages: Sequence[NodeUsage]) -> Text:
    booked = sum(node.booked * node.unit_mib for node in usages)
    total = sum(node.total * node.unit_mib for node in usages)
    percent = 100 * booked // total if total else 0
    whole = f" GiB, {sum(node.gpus_free for node in usages)} {names.WHOLE_GPU}"
    return Text.assemble(
        "Booked: ",
        (f"{gib(booked, 1)}/{gib(total, 1)} GiB ({percent}%)", "bold"),
        f", free: {gib(sum(node.free * node.unit_mib for node in usages), 1)}",
        whole if any(node.gpus for node in usages) else "",
        ("." if any(node.limit for node in usages) else ". A share is a booking, not a limit.", "dim"),
    )
