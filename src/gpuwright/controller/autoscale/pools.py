"""The pools of an inventory."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.controller.autoscale.providers import switch_of
from gpuwright.controller.config.inventory.model import Inventory, Target
from gpuwright.controller.config.settings import PREFIX
from gpuwright.shared.errors import InputError

_NEEDED = {
    "command": ("pool_cards", "pool_start_command", "pool_stop_command"),
    "alibaba_ecs": ("pool_cards", "pool_machine_id", "pool_ecs_region"),
}


@dataclass(frozen=True)
class Pool:
    name: str
    minimum: int
    maximum: int
    members: Sequence[Target]
    # The members outside --limit. They count, but are neither started nor stopped.
    outside_limit: frozenset[str] = frozenset()


def pools_of(inventory: Inventory) -> list[Pool]:
    by_name: dict[str, list[Target]] = {}
    for target in inventory.targets.values():
        if target.settings.pool:
            _check(target)
            by_name.setdefault(target.settings.pool, []).append(target)
    if not by_name:
        raise InputError(
            f"The inventory has no pool. Set {PREFIX}pool on a group of GPU hosts, as in docs/autoscaling.md."
        )
    _check_distinct_switches([target for members in by_name.values() for target in members])
    return [_pool(name, members, inventory.selected) for name, members in by_name.items()]


def _check(target: Target) -> None:
    settings = target.settings
    if target.control_plane:
        raise InputError(f"{target.name} is a control plane, so it cannot be in the pool {settings.pool}.")
    for name in _NEEDED[settings.pool_provider]:
        if not getattr(settings, name):
            raise InputError(f"{target.name}: a machine of the pool {settings.pool} needs {PREFIX}{name}.")
    words = (*settings.pool_start_command, *settings.pool_stop_command)
    if not settings.pool_machine_id and any("{id}" in word for word in words):
        raise InputError(f"{target.name}: its commands use {{id}}, so it needs {PREFIX}pool_machine_id.")


def _check_distinct_switches(targets: Sequence[Target]) -> None:
    """Raise InputError if two hosts have the same stop call, because parking one would stop the other."""
    owners: dict[object, str] = {}
    for target in targets:
        if (first := owners.setdefault(switch_of(target), target.name)) != target.name:
            raise InputError(
                f"Stopping {first} and stopping {target.name} would be the same call. Give each its own "
                f"{PREFIX}pool_machine_id, and have a command name its machine with {{host}} or {{id}}."
            )


def _pool(name: str, members: Sequence[Target], selected: Sequence[str]) -> Pool:
    first = members[0]
    for field in ("pool_min", "pool_max"):
        for other in members:
            if getattr(other.settings, field) != getattr(first.settings, field):
                raise InputError(
                    f"{PREFIX}{field} differs between {first.name} and {other.name}, which are both in the "
                    f"pool {name}. Set it once, for their group."
                )
    minimum, given = first.settings.pool_min, first.settings.pool_max
    maximum = len(members) if given is None else min(given, len(members))
    if minimum > maximum:
        raise InputError(
            f"The pool {name} has a minimum of {minimum}, but at most {maximum} of its machines can run. "
            f"Lower {PREFIX}pool_min."
        )
    return Pool(name, minimum, maximum, members, frozenset(one.name for one in members) - set(selected))
