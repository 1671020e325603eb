"""The device IDs that the plugin lists to the kubelet.

A card may start to offer fewer units, or none. The IDs that pods hold then stay listed as healthy.
Otherwise a kubelet that admits those pods again would fail them, and the scheduler would take their units
from the node's other cards. Free IDs are dropped instead, so nobody else gets more than the card offers.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import SharedCard, card_of, is_whole


class Devices:
    """The IDs of one resource: one for each unit of a card, or with ``whole``, one for each card."""

    def __init__(self, *, whole: bool) -> None:
        self.whole = whole
        self.resource = names.WHOLE_GPU if whole else names.GPU_MEM
        self._units: dict[str, int] = {}
        # Whether each listed ID is healthy.
        self.health: dict[str, bool] = {}
        # Set and replaced whenever the list changes.
        self.changed = asyncio.Event()

    def update(self, cards: Collection[SharedCard], held: set[str] | None) -> None:
        """List the IDs of these cards. ``held`` is None if it is not known which IDs pods hold."""
        offered = {card.uuid: [card.uuid] * card.whole if self.whole else card.device_ids() for card in cards}
        self._units = {uuid: len(ids) for uuid, ids in offered.items()}
        # An ID that is listed already is not swapped for another, since the kubelet may be granting it.
        candidates = _by_card({*self.health, *(each for each in held or () if is_whole(each) == self.whole)})
        health: dict[str, bool] = {}
        for card in cards:
            ids, units = candidates[card.uuid], self._units[card.uuid]
            missing = [each for each in offered[card.uuid] if each not in ids]
            ids.update(missing[: max(units - len(ids), 0)])
            if held is not None:
                ids -= _surplus(ids, ids - held, units)
            health |= dict.fromkeys(_in_order(ids), card.healthy or card.withheld)
        if health != self.health:
            self.health = health
            self.changed.set()
            self.changed = asyncio.Event()

    def grantable(self, free: Iterable[str]) -> list[str]:
        """Return the kubelet's free IDs, without those that the next update will drop.

        Such IDs exist when a pod has just ended on a card that now offers fewer units.
        """
        listed = _by_card(self.health)
        return [
            each
            for uuid, ids in _by_card(each for each in free if each in self.health).items()
            for each in ids - _surplus(listed[uuid], ids, self._units[uuid])
        ]


def _surplus(listed: set[str], free: set[str], units: int) -> set[str]:
    """Choose the free IDs to drop, highest first, so that a card lists no more than ``units``."""
    return set(_in_order(free)[::-1][: max(len(listed) - units, 0)])


def _by_card(ids: Iterable[str]) -> defaultdict[str, set[str]]:
    found = defaultdict[str, set[str]](set)
    for each in ids:
        found[card_of(each)].add(each)
    return found


def _in_order(ids: Iterable[str]) -> list[str]:
    """Sort one card's IDs by the number that they end in."""
    return sorted(ids, key=lambda each: (len(each), each))
