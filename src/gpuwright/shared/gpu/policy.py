"""Where a pod goes: how good each node is for it, and which of that node's cards it gets."""

from collections.abc import Hashable, Sequence
from typing import Literal

from gpuwright.shared.gpu import choices, topology
from gpuwright.shared.gpu.accounts import NodeAccount
from gpuwright.shared.gpu.cards import SharedCard
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.mix import Census
from gpuwright.shared.gpu.refusals import Refusal, refusal
from gpuwright.shared.gpu.sizes import Gap, Room, Size
from gpuwright.shared.gpu.table import Table

Placement = Literal["pack", "spread"]
# The highest score that the scheduler takes from an extender.
TOP_SCORE = 10
# Comparing connections takes time for each node, so no more of the equally good nodes are looked at.
_MOST_COMPARED = 100


class Policy:
    """``pack`` puts a pod where later pods lose least, and ``spread`` on the cards with the most room.

    It rates the nodes in ``table``. Fill that with :meth:`follow`, or directly.
    """

    def __init__(self, placement: Placement = "pack") -> None:
        self._placement = placement
        self._census = Census()
        self.table = Table()
        # The nodes that the table holds as one pod sees them.
        self._adjusted: set[str] = set()
        # A pod's bind follows its filter, so the gap that the filter chose need not be worked out again.
        self._last_choice: dict[tuple[Room, Size], Gap] = {}

    def learn(self, size: Size) -> None:
        """Count a pod that asks for a GPU. Call this once for each pod."""
        if not size.on_demand:
            self._census.count(size._replace(percent=0))

    def _spreads(self, size: Size) -> bool:
        """Tell whether the pod gets the emptiest cards. On-demand pods then wait least for each other."""
        return self._placement == "spread" or size.on_demand

    def follow(self, ledger: Ledger, uid: str = "") -> None:
        """Bring the table up to date, for placing the pod ``uid``. Its own reservations count as free."""
        own = {booking.node for booking in ledger.reservations(uid)}
        for node in {*ledger.take_changes(), *self._adjusted, *own}:
            if ledger.supply(node).cards:
                self.table.put(node, ledger.account_for(uid, node).room)
            else:
                self.table.drop(node)
        self._adjusted = own

    def scores(self, nodes: Sequence[Hashable], size: Size) -> list[int]:
        """Return a score for each node.

        Only the best nodes get the top score, so the coarse scale does not hide them.
        """
        return self._rate(nodes, size).scores(len(nodes), TOP_SCORE)

    def best(self, nodes: Sequence[Hashable], size: Size) -> list[int]:
        """Return the places in ``nodes`` of those with the top score. There are none if no node fits."""
        return self._rate(nodes, size).best()

    def best_nodes(self, ledger: Ledger, uid: str, nodes: Sequence[str], size: Size) -> list[str]:
        """Return the best of the ledger's nodes. Among equals, those with the best connected cards win."""
        self.follow(ledger, uid)
        rated = self._rate(nodes, size)
        best = [nodes[place] for place in rated.best()]
        if best and size.cards == 1 and not self._spreads(size):
            self._last_choice = {(ledger.account_for(uid, best[0]).room, size): rated.gap()}
        if size.cards == 1 or len(best) < 2:
            return best
        links = {node: self._pick(ledger.account_for(uid, node), size)[1] for node in best[:_MOST_COMPARED]}
        top = max(links.values())
        return [node for node, quality in links.items() if quality == top]

    def gaps(self, room: Room, size: Size) -> list[Gap]:
        """Return the gaps that the pod should take on a node where it fits."""
        fitting = [gap for gap in room.gaps if gap.fits(size)]
        if self._spreads(size):
            return fitting[::-1][: size.cards]
        if size.cards > 1 or fitting[0] == fitting[-1]:
            return fitting[: size.cards]
        if not (chosen := self._last_choice.get((room, size))):
            self.table.put(None, room)
            rated = self.table.rooms([None])
            self.table.drop(None)
            chosen = choices.pack(rated, size, self._census.mix(self.table)).gap()
        # The choice goes by memory alone. Among equals, take the card with the least compute left.
        return [next(gap for gap in fitting if (gap.units, gap.idle) == (chosen.units, chosen.idle))]

    def place(self, node: NodeAccount, size: Size) -> list[SharedCard] | Refusal:
        """Return the cards that the node's score was based on, or a Refusal if the pod does not fit."""
        return refusal(node, size) or self._pick(node, size)[0]

    def _pick(self, node: NodeAccount, size: Size) -> tuple[list[SharedCard], tuple[int, int]]:
        # Every card with a better gap than the last is taken. Only those with the last one are a choice.
        *others, last = self.gaps(node.room, size)
        required = [each.card for each in node.cards if each.gap != last and each.gap in others]
        optional = [each.card for each in node.cards if each.gap == last]
        return topology.best_connected(required, optional, size.cards)

    def _rate(self, nodes: Sequence[Hashable], size: Size) -> choices.Choices:
        rooms = self.table.rooms(nodes)
        if self._spreads(size):
            return choices.spread(rooms, size)
        return choices.pack(rooms, size, self._census.mix(self.table))
