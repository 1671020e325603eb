"""The nodes during one round of the queue: where a pod fits now, and where it could once others have gone."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuwright.shared.gpu.accounts import NodeAccount
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.shares import Share
from gpuwright.shared.gpu.sizes import Size


def cards_for(account: NodeAccount, size: Size) -> tuple[str, ...] | None:
    """Return the fullest cards that take the pod, or None if it does not fit on the node."""
    if size.cpu > account.room.cpu or size.memory > account.room.memory:
        return None
    if not account.cards:
        return () if size.whole and account.totals_allow(size) else None
    fitting = [each for each in account.cards if each.gap.fits(size)]
    if len(fitting) < size.cards or not account.totals_allow(size):
        return None
    return tuple(each.card.uuid for each in sorted(fitting, key=lambda each: each.gap)[: size.cards])


class Board:
    """``started`` has the start time of each running job, by its claim's UID.

    What the round hands out is reserved in the ledger, until :meth:`clear`.
    """

    def __init__(self, ledger: Ledger, started: Mapping[str, float]) -> None:
        self._ledger, self._started = ledger, started
        self._taken: list[Share] = []
        # The borrowers that this round evicts, and those that it brings within their quota.
        self._evicted: set[str] = set()
        self._promoted: set[str] = set()
        self._accounts: dict[str, dict[str, NodeAccount]] = {}

    def clear(self) -> None:
        for booking in self._taken:
            self._ledger.release(booking)

    def is_leaving(self, share: Share) -> bool:
        return share.terminating or share.uid in self._evicted

    def _must_yield(self, share: Share) -> bool:
        borrows = share.borrowed and share.uid in self._started and share.uid not in self._promoted
        return borrows or self.is_leaving(share)

    def _will_end(self, share: Share) -> bool:
        return share.uid in self._started or self.is_leaving(share)

    def _without(self, node: str, gone: Callable[[Share], bool]) -> NodeAccount:
        known = self._accounts.setdefault(node, {})
        if gone.__name__ not in known:
            uids = {share.uid for share in self._ledger.held_on(node) if gone(share)}
            account = self._ledger.account_without(uids, node) if uids else self._ledger.account(node)
            known[gone.__name__] = account
        return known[gone.__name__]

    def with_room(self, size: Size, nodes: Collection[str]) -> str | None:
        """Return the fullest node where the pod fits now."""
        accounts = {node: self._ledger.account(node) for node in nodes}
        fitting = [
            (
                min((gap.units for gap in account.room.gaps if gap.fits(size)), default=0),
                sum(gap.units for gap in account.room.gaps),
                node,
            )
            for node, account in accounts.items()
            if cards_for(account, size) is not None
        ]
        return min(fitting)[-1] if fitting else None

    def after_evictions(self, size: Size, nodes: Collection[str]) -> tuple[str, list[Share]] | None:
        """Return the node where the pod fits once the fewest borrowers have gone, with those borrowers.

        Among equals, the least work is lost. The list is empty if enough pods are leaving already.
        """
        options = [
            (node, self._victims(size, node))
            for node in nodes
            if cards_for(self._without(node, self._must_yield), size) is not None
        ]
        return min(
            options,
            key=lambda one: (len(one[1]), -sum(self._started[share.uid] for share in one[1]), one[0]),
            default=None,
        )

    def _victims(self, size: Size, node: str) -> list[Share]:
        """Start with every borrower gone, and spare each that the pod does not need, the oldest first."""
        here = [share for share in self._ledger.held_on(node) if self._must_yield(share)]
        gone, victims = {share.uid for share in here}, []
        for share in sorted((one for one in here if not self.is_leaving(one)), key=self._start_of):
            if cards_for(self._ledger.account_without(gone - {share.uid}, node), size) is None:
                victims.append(share)
            else:
                gone.remove(share.uid)
        return victims

    def _start_of(self, share: Share) -> float:
        return self._started[share.uid]

    def worth_waiting_for(self, size: Size, nodes: Collection[str]) -> Iterator[str]:
        """Yield the nodes where the pod would fit if every job there ended."""
        return (node for node in nodes if cards_for(self._without(node, self._will_end), size) is not None)

    def soonest_free(self, nodes: Sequence[str]) -> str:
        """Return the node with the fewest jobs to wait for. It stays so while no new job starts there."""

        def in_the_way(node: str) -> tuple[int, str]:
            here = self._ledger.held_on(node)
            return sum(self._will_end(share) and not self._must_yield(share) for share in here), node

        return min(nodes, key=in_the_way)

    def take(self, share: Share, node: str, victims: Sequence[Share] = ()) -> None:
        """Reserve room for a pod that fits on the node now, or once the victims and other pods have left."""
        self._evicted.update(victim.uid for victim in victims)
        self._accounts.pop(node, None)
        cards = cards_for(self._ledger.account(node), share.size)
        if cards is None:
            cards = cards_for(self._without(node, self.is_leaving), share.size)
        self._taken.append(booking := replace(share, node=node, cards=cards or ()))
        self._ledger.reserve(booking)
        self._accounts.pop(node, None)

    def promote(self, share: Share) -> None:
        self._promoted.add(share.uid)
        self._accounts.pop(share.node, None)
