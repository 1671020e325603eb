"""Who holds how much of each card. Pure bookkeeping: the caller feeds it Nodes and Pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from gpuwright.shared.gpu.accounts import NodeAccount, Supply, balance
from gpuwright.shared.gpu.amounts import host_request
from gpuwright.shared.gpu.requests import has_ended, priority_of
from gpuwright.shared.gpu.shares import Share, share_of


class _Ordinary(NamedTuple):
    """A bound pod without a GPU."""

    cpu: int
    memory: int
    priority: int


class Ledger:
    """The cluster's cards and shares as last seen, and the reservations for binds in progress."""

    def __init__(self) -> None:
        self._supplies: dict[str, Supply] = {}
        self._shares: dict[str, Share] = {}
        self._bound: defaultdict[str, dict[str, Share]] = defaultdict(dict)
        # A pod has several reservations when its bind is retried while an earlier one may still succeed.
        self._reservations: dict[str, list[Share]] = {}
        self._reserved: defaultdict[str, list[Share]] = defaultdict(list)
        self._accounts: dict[str, NodeAccount] = {}
        self._ours: set[str] = set()
        self._changed: set[str] = set()
        self._ordinary: defaultdict[str, dict[str, _Ordinary]] = defaultdict(dict)
        self._ordinary_nodes: dict[str, str] = {}
        self._by_namespace: defaultdict[str, dict[str, Share]] = defaultdict(dict)

    @classmethod
    def of(cls, nodes: Iterable[dict[str, Any]], pods: Iterable[dict[str, Any]]) -> Self:
        ledger = cls()
        for node in nodes:
            ledger.see_node(node)
        for pod in pods:
            ledger.see_pod(pod)
        return ledger

    def see_node(self, node: dict[str, Any]) -> None:
        name, supply = node["metadata"]["name"], Supply.of(node)
        (self._ours.add if supply.ours else self._ours.discard)(name)
        if self._supplies.get(name) != supply:
            self._supplies[name] = supply
            self._touch(name)

    def forget_node(self, name: str) -> None:
        self._supplies.pop(name, None)
        self._ours.discard(name)
        self._touch(name)

    def see_pod(self, pod: dict[str, Any]) -> None:
        share = share_of(pod)
        if share is None:
            uid = pod["metadata"].get("uid", "")
            if has_ended(pod) or not (node := pod["spec"].get("nodeName")):
                self.forget_pod(uid)
            elif self._ordinary[node].get(uid) != (seen := _Ordinary(*host_request(pod), priority_of(pod))):
                self.forget_pod(uid)
                self._ordinary[node][uid], self._ordinary_nodes[uid] = seen, node
                self._touch(node)
        elif (known := self._shares.get(share.uid)) != share:
            # A restore of etcd can unbind a pod.
            if share.node or (known and known.node):
                self.forget_pod(share.uid)
            if share.node:
                self._bound[share.node][share.uid] = self._by_namespace[share.namespace][share.uid] = share
                self._touch(share.node)
            self._shares[share.uid] = share

    def forget_pod(self, uid: str) -> None:
        for reservation in self.reservations(uid):
            self.release(reservation)
        if node := self._ordinary_nodes.pop(uid, None):
            del self._ordinary[node][uid]
            self._touch(node)
        share = self._shares.pop(uid, None)
        if share and share.node:
            self._bound[share.node].pop(uid, None)
            self._by_namespace[share.namespace].pop(uid, None)
            self._touch(share.node)

    def reserve(self, booking: Share) -> None:
        """Hold room for a bind, until the pod is seen bound or gone, or until :meth:`release`."""
        self._reservations.setdefault(booking.uid, []).append(booking)
        self._reserved[booking.node].append(booking)
        self._touch(booking.node)

    def release(self, booking: Share) -> None:
        """Undo one :meth:`reserve`, if it is still held."""
        held = self._reservations.get(booking.uid, [])
        if booking in held:
            held.remove(booking)
            if not held:
                del self._reservations[booking.uid]
            self._reserved[booking.node].remove(booking)
            self._touch(booking.node)

    def reservations(self, uid: str) -> list[Share]:
        return list(self._reservations.get(uid, ()))

    def share(self, uid: str) -> Share | None:
        return self._shares.get(uid)

    def held_in(self, namespace: str) -> list[Share]:
        """Return the claims of a namespace's pods that are bound, or are being bound."""
        coming = (held[-1] for held in self._reservations.values() if held[-1].namespace == namespace)
        return [*self._by_namespace.get(namespace, {}).values(), *coming]

    def held_on(self, node: str) -> list[Share]:
        """Return the claims of a node's pods that are bound, or are being bound."""
        return [*self._bound.get(node, {}).values(), *dict.fromkeys(self._reserved.get(node, ()))]

    def priority(self, uid: str) -> int:
        """Return the priority of a pod, with or without a GPU, or 0 if the pod is not known."""
        if node := self._ordinary_nodes.get(uid):
            return self._ordinary[node][uid].priority
        return share.priority if (share := self._shares.get(uid)) else 0

    def nodes(self) -> list[str]:
        """Return the nodes that offer GPUs, or hold pods that ask for one."""
        return sorted(
            name
            for name, one in self._supplies.items()
            if one.cards or one.other_gpus or (one.mode and not one.ours) or self._bound.get(name)
        )

    def supply(self, node: str) -> Supply:
        return self._supplies.get(node) or Supply()

    def is_ours(self, node: str) -> bool:
        """Tell whether our device plugin serves the node. If not, its nvidia.com/gpu is another plugin's."""
        return node in self._ours

    def take_changes(self) -> Iterator[str]:
        """Yield each node whose account has changed since the last call."""
        while self._changed:
            yield self._changed.pop()

    def account(self, node: str) -> NodeAccount:
        if account := self._accounts.get(node):
            return account
        account = self._balance(node, self.held_on(node))
        if node in self._supplies:
            self._accounts[node] = account
        return account

    def account_for(self, uid: str, node: str, also: Sequence[Share] = ()) -> NodeAccount:
        """Return the node's account for placing one pod: without its own reservations, and with ``also``."""
        own = self._reservations.get(uid)
        if not also and not (own and any(booking.node == node for booking in own)):
            return self.account(node)
        # The two sources may disagree on a pod's cards. It then counts in both places.
        claims = {(s.uid, s.cards): s for s in (*also, *self.held_on(node)) if s.uid != uid}
        return self._balance(node, claims.values())

    def account_without(self, uids: Collection[str], node: str) -> NodeAccount:
        """Return the node's account as it would be without these pods."""
        return self._balance(node, [share for share in self.held_on(node) if share.uid not in uids], uids)

    def _balance(self, node: str, shares: Iterable[Share], without: Collection[str] = ()) -> NodeAccount:
        supply = self.supply(node)
        cpu, memory = supply.cpu, supply.memory
        for uid, pod in self._ordinary.get(node, {}).items():
            if uid not in without:
                cpu, memory = cpu - pod.cpu, memory - pod.memory
        return balance(supply._replace(cpu=cpu, memory=memory), shares)

    def _touch(self, node: str) -> None:
        self._accounts.pop(node, None)
        self._changed.add(node)
