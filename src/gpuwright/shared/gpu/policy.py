"""Where a pod goes: whether a node can take it, how good that node is, and which of its cards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwright.shared.gpu import choices
from gpuwright.shared.gpu.cards import SharedCard, gib
from gpuwright.shared.gpu.ledger import NodeAccount
from gpuwright.shared.gpu.mix import Census
from gpuwright.shared.gpu.sizes import Room, Size

Placement = Literal["pack", "spread"]
# The highest score that the scheduler takes from an extender.
TOP_SCORE = 10


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a node cannot take a pod. The scheduler counts nodes by reason, so a reason names no node."""

    reason: str
    # Whether evicting pods could help.
    resolvable: bool


class Policy:
    """``pack`` puts a pod where later pods lose least, and ``spread`` on the card with the most room."""

    def __init__(self, placement: Placement = "pack") -> None:
        self._placement = placement
        self._census = Census()

    def learn(self, size: Size) -> None:
        """Count a pod that asks for a share. Call this once for each pod."""
        self._census.count(size)

    def scores(self, rooms: Sequence[Room], size: Size) -> list[int]:
        """Return a score for each node.

        Only the best nodes get the top score, so the coarse scale does not hide them.
        """
        return self._choose(rooms, size).scores(TOP_SCORE)

    def card_free(self, room: Room, size: Size) -> int | None:
        """Return the free units of the card that the pod should take, or None if it fits on no card."""
        fitting = {free for free in room.cards if free >= size.units}
        if len(fitting) < 2:
            return min(fitting, default=None)
        return int(self._choose([room], size).card_free[0])

    def place(self, node: NodeAccount, size: Size) -> SharedCard | Refusal:
        """Return the card that the node's score was based on, or a Refusal if the pod fits on none."""
        if refused := refusal(node, size.units):
            return refused
        free = self.card_free(node.room, size)
        return next(account.card for account in node.cards if account.room == free)

    def _choose(self, rooms: Sequence[Room], size: Size) -> choices.Choices:
        if self._placement == "spread":
            return choices.spread(rooms, size)
        return choices.pack(rooms, size, self._census.mix())


def refusal(node: NodeAccount, units: int) -> Refusal | None:
    """Return why the pod fits on no card of the node, or None if it fits on one."""
    for account in node.cards:
        if account.room >= units:
            return None
    cards = [account.card for account in node.cards if not account.card.withheld]
    if not cards:
        return Refusal("the node shares no GPU (its device plugin has published no card)", resolvable=False)
    unit = cards[0].unit_mib
    wanted = f"the pod needs {gib(units, unit)} GiB on one GPU"
    large_enough = [card for card in cards if card.units >= units or not card.units]
    if not large_enough:
        largest = max(card.units for card in cards)
        return Refusal(f"{wanted} but the largest has {gib(largest, unit)} GiB in all", resolvable=False)
    if not any(card.healthy for card in large_enough):
        return Refusal(f"{wanted} but every GPU that large is unhealthy", resolvable=False)
    room = max(account.room for account in node.cards)
    return Refusal(f"{wanted} but at most {gib(room, unit)} GiB is free on any one", resolvable=True)
