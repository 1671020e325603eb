"""Who holds how much of each card. Pure bookkeeping: the caller feeds it Nodes and Pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from gpuwright.shared.gpu.cards import SharedCard, published_cards
from gpuwright.shared.gpu.requests import (
    Share,
    has_ended,
    host_allocatable,
    host_request,
    priority_of,
    share_of,
)
from gpuwright.shared.gpu.sizes import Room

# Far above any real card. It keeps the policy's arithmetic exact whatever a Node publishes.
_MOST_ROOM = 2**32


@dataclass(frozen=True, slots=True)
class CardAccount:
    card: SharedCard
    shares: tuple[Share, ...]
    # What a new pod can safely book: nothing on an unhealthy card, and less while any pod's card is unknown.
    room: int

    @property
    def booked(self) -> int:
        return sum(share.units for share in self.shares)


@dataclass(frozen=True, slots=True)
class NodeAccount:
    cards: tuple[CardAccount, ...]
    # Pods on the node whose card is not known, such as those that named the node themselves.
    unplaced: tuple[Share, ...]
    room: Room

    def free(self) -> list[int]:
        """Return the units that new pods can get of each card.

        That can be less than its room. The scheduler subtracts the shares on an unhealthy card from the total
        of the healthy ones, and refuses a pod for which that total is too small.
        """
        listed = [each for each in self.cards if each.card.healthy]
        lost = [each for each in self.cards if not (each.card.healthy or each.card.withheld)]
        spare = sum(max(each.card.units - each.booked, 0) for each in listed)
        spare -= sum(each.booked for each in lost) + sum(share.units for share in self.unplaced)
        free = [0] * len(self.cards)
        for place in sorted(range(len(free)), key=lambda place: -self.cards[place].room):
            free[place] = max(min(self.cards[place].room, spare), 0)
            spare -= free[place]
        return free


class _Ordinary(NamedTuple):
    """A bound pod without a share."""

    cpu: int
    memory: int
    priority: int


def balance(
    cards: Sequence[SharedCard], shares: Iterable[Share], cpu: int = 0, memory: int = 0
) -> NodeAccount:
    """Return a node's account, with each share on its card.

    ``cpu`` and ``memory`` are what the node's other pods leave free.
    """
    held: dict[str, list[Share]] = {card.uuid: [] for card in cards}
    by_index = {str(card.index): card.uuid for card in cards}
    unplaced: list[Share] = []
    for share in shares:
        held.get(share.card or by_index.get(share.index, ""), unplaced).append(share)
        cpu, memory = cpu - share.cpu, memory - share.memory

    def account(card: SharedCard) -> CardAccount:
        # A pod whose card is unknown may turn up on any card that is large enough.
        possible = sum(s.units for s in unplaced if not s.granted and s.units <= card.units)
        room = card.units - possible - sum(share.units for share in held[card.uuid])
        return CardAccount(card, tuple(held[card.uuid]), min(max(room, 0), _MOST_ROOM) if card.healthy else 0)

    accounts = tuple(map(account, cards))
    room = Room(tuple(sorted(each.room for each in accounts)), max(cpu, 0), max(memory, 0))
    return NodeAccount(accounts, tuple(unplaced), room)


class Ledger:
    """The cluster's cards and shares as last seen, and the reservations for binds in progress."""

    def __init__(self) -> None:
        self._cards: dict[str, tuple[SharedCard, ...]] = {}
        self._shares: dict[str, Share] = {}
        self._bound: defaultdict[str, dict[str, Share]] = defaultdict(dict)
        # A pod has several reservations when its bind is retried while an earlier one may still succeed.
        self._reservations: dict[str, list[Share]] = {}
        self._reserved: defaultdict[str, list[Share]] = defaultdict(list)
        self._accounts: dict[str, NodeAccount] = {}
        # The CPU and memory that each node offers.
        self._allocatable: dict[str, tuple[int, int]] = {}
        self._ordinary: defaultdict[str, dict[str, _Ordinary]] = defaultdict(dict)
        self._ordinary_nodes: dict[str, str] = {}

    @classmethod
    def of(cls, nodes: Iterable[dict[str, Any]], pods: Iterable[dict[str, Any]]) -> Self:
        ledger = cls()
        for node in nodes:
            ledger.see_node(node)
        for pod in pods:
            ledger.see_pod(pod)
        return ledger

    def see_node(self, node: dict[str, Any]) -> None:
        name, cards = node["metadata"]["name"], published_cards(node)
        allocatable = host_allocatable(node)
        if (self._cards.get(name), self._allocatable.get(name)) != (cards, allocatable):
            self._cards[name], self._allocatable[name] = cards, allocatable
            self._accounts.pop(name, None)

    def forget_node(self, name: str) -> None:
        self._cards.pop(name, None)
        self._allocatable.pop(name, None)
        self._accounts.pop(name, None)

    def see_pod(self, pod: dict[str, Any]) -> None:
        share = share_of(pod)
        if share is None:
            uid = pod["metadata"].get("uid", "")
            if has_ended(pod) or not (node := pod["spec"].get("nodeName")):
                self.forget_pod(uid)
            elif self._ordinary[node].get(uid) != (seen := _Ordinary(*host_request(pod), priority_of(pod))):
                self.forget_pod(uid)
                self._ordinary[node][uid], self._ordinary_nodes[uid] = seen, node
                self._accounts.pop(node, None)
        elif (known := self._shares.get(share.uid)) != share:
            # A restore of etcd can unbind a pod.
            if share.node or (known and known.node):
                self.forget_pod(share.uid)
            if share.node:
                self._bound[share.node][share.uid] = share
                self._accounts.pop(share.node, None)
            self._shares[share.uid] = share

    def forget_pod(self, uid: str) -> None:
        for reservation in self.reservations(uid):
            self.release(reservation)
        if node := self._ordinary_nodes.pop(uid, None):
            del self._ordinary[node][uid]
            self._accounts.pop(node, None)
        share = self._shares.pop(uid, None)
        if share and share.node:
            self._bound[share.node].pop(uid, None)
            self._accounts.pop(share.node, None)

    def reserve(self, booking: Share) -> None:
        """Hold room for a bind, until the pod is seen bound or gone, or until :meth:`release`."""
        self._reservations.setdefault(booking.uid, []).append(booking)
        self._reserved[booking.node].append(booking)
        self._accounts.pop(booking.node, None)

    def release(self, booking: Share) -> None:
        """Undo one :meth:`reserve`, if it is still held."""
        held = self._reservations.get(booking.uid, [])
        if booking in held:
            held.remove(booking)
            if not held:
                del self._reservations[booking.uid]
            self._reserved[booking.node].remove(booking)
            self._accounts.pop(booking.node, None)

    def reservations(self, uid: str) -> list[Share]:
        return list(self._reservations.get(uid, ()))

    def share(self, uid: str) -> Share | None:
        return self._shares.get(uid)

    def priority(self, uid: str) -> int:
        """Return the priority of a pod, with or without a share, or 0 if the pod is not known."""
        if node := self._ordinary_nodes.get(uid):
            return self._ordinary[node][uid].priority
        return share.priority if (share := self._shares.get(uid)) else 0

    def nodes(self) -> list[str]:
        """Return the nodes that share cards or hold pods that ask for a share."""
        return sorted(name for name, cards in self._cards.items() if cards or self._bound.get(name))

    def account(self, node: str) -> NodeAccount:
        if account := self._accounts.get(node):
            return account
        account = self._balance(node, self._claims(node))
        if node in self._cards:
            self._accounts[node] = account
        return account

    def account_for(self, uid: str, node: str, also: Sequence[Share] = ()) -> NodeAccount:
        """Return the node's account for placing one pod: without its own reservations, and with ``also``."""
        own = self._reservations.get(uid)
        if not also and not (own and any(booking.node == node for booking in own)):
            return self.account(node)
        # The two sources may disagree on a pod's card. It then counts on both, but never twice on one.
        claims = {(s.uid, s.card): s for s in (*also, *self._claims(node)) if s.uid != uid}
        return self._balance(node, claims.values())

    def account_without(self, uids: Collection[str], node: str) -> NodeAccount:
        """Return the node's account as it would be without these pods."""
        return self._balance(node, [share for share in self._claims(node) if share.uid not in uids], uids)

    def _balance(self, node: str, shares: Iterable[Share], without: Collection[str] = ()) -> NodeAccount:
        cpu, memory = self._allocatable.get(node, (0, 0))
        for uid, pod in self._ordinary.get(node, {}).items():
            if uid not in without:
                cpu, memory = cpu - pod.cpu, memory - pod.memory
        return balance(self._cards.get(node, ()), shares, cpu, memory)

    def _claims(self, node: str) -> list[Share]:
        return [*self._bound.get(node, {}).values(), *dict.fromkeys(self._reserved.get(node, ()))]
