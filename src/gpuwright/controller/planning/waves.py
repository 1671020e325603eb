"""The order in which hosts get a change, and how many failures a run tolerates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.shared.changes import Change


@dataclass(frozen=True)
class Wave:
    """Hosts that change at the same time. ``drains`` are those among them to drain first."""

    hosts: Sequence[str]
    drains: Sequence[str]
    canary: bool
    # The Nodes that must report a new boot before they are uncordoned.
    reboots: Sequence[str] = ()


def arrange(changes: Mapping[str, Sequence[Change]], batch_size: int) -> list[Wave]:
    """Split the hosts into waves: one canary, then batches. Prefer a canary that needs no drain."""
    drains = {name for name, own in changes.items() if any(one.drains for one in own)}
    reboots = {name for name, own in changes.items() if any(one.on_node for one in own)}
    hosts = sorted((name for name, own in changes.items() if own), key=lambda name: name in drains)
    hosts.sort(key=lambda name: not any(one.first for one in changes[name]))
    alone = [name for name in hosts[1:] if any(one.one_host_at_a_time for one in changes[name])]
    together = [name for name in hosts[1:] if name not in alone]
    batches = [hosts[:1]]
    batches += [together[start : start + batch_size] for start in range(0, len(together), batch_size)]
    batches += [[name] for name in alone]
    return [
        Wave(
            batch,
            [name for name in batch if name in drains],
            position == 0,
            sorted(reboots.intersection(batch)),
        )
        for position, batch in enumerate(batches)
        if batch
    ]


def reason_to_stop(inventory: Inventory, failed: Collection[str], canary: bool = False) -> str | None:
    """Return why the run cannot continue without the failed hosts, or None if it can."""
    budget = inventory.settings.failure_budget
    if any(inventory.targets[name].control_plane for name in failed):
        return "a control plane failed"
    if canary:
        return "the first host to take the change failed"
    if len(failed) > budget:
        return f"gpuwright_failure_budget is {budget}"
    return "no host is left" if not inventory.selected else None
