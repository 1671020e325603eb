"""Who holds each card, for ``gpuwright inspect``: the extender's own ledger, fed from two lists."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpuwright import names
from gpuwright.sharing.cards import UNIT_MIB, unit_of
from gpuwright.sharing.closed import why_closed
from gpuwright.sharing.ledger import CardAccount, Ledger
from gpuwright.sharing.requests import Share


@dataclass(frozen=True)
class PodUsage:
    namespace: str
    name: str
    units: int


@dataclass(frozen=True)
class CardUsage:
    index: int
    uuid: str
    model: str
    total: int
    booked: int
    free: int
    healthy: bool
    pods: list[PodUsage]
    # What a pod could book here if it may run on the node, such as one that tolerates its taints.
    room: int = 0
    # Why the card is not healthy.
    problem: str = ""


@dataclass(frozen=True)
class NodeUsage:
    name: str
    address: str
    cards: list[CardUsage]
    # Pods on the node whose card is not known yet.
    unplaced: list[PodUsage]
    unit_mib: int = UNIT_MIB
    # Why the node takes no new pod, if it does not.
    closed: str = ""

    @property
    def total(self) -> int:
        return sum(card.total for card in self.cards)

    @property
    def booked(self) -> int:
        return sum(card.booked for card in self.cards) + sum(pod.units for pod in self.unplaced)


def cluster_usage(nodes: list[dict[str, Any]], pods: list[dict[str, Any]]) -> list[NodeUsage]:
    """The usage of every node that shares cards, by name, from the API's Node and Pod objects."""
    nodes = [node for node in nodes if names.PARKED not in (node["metadata"].get("labels") or {})]
    ledger = Ledger.of(nodes, pods)
    by_name = {node["metadata"]["name"]: node for node in nodes}
    return [
        node_usage(ledger, name, _address(by_name[name]), why_closed(by_name[name]))
        for name in ledger.nodes()
    ]


def node_usage(ledger: Ledger, name: str, address: str = "", closed: str = "") -> NodeUsage:
    account = ledger.account(name)
    cards, unit = list(map(_card_usage, account.cards)), unit_of(one.card for one in account.cards)
    return NodeUsage(name, address, cards, _pods(account.unplaced), unit, closed)


def usage_json(usages: Sequence[NodeUsage]) -> dict[str, Any]:
    """The same as plain data. Every amount is in units of ``unit_mib``."""
    return {
        "unit_mib": usages[0].unit_mib if usages else UNIT_MIB,
        "total": sum(node.total for node in usages),
        "booked": sum(node.booked for node in usages),
        "nodes": [{**asdict(node), "total": node.total, "booked": node.booked} for node in usages],
    }


def _card_usage(account: CardAccount) -> CardUsage:
    card, booked = account.card, account.booked
    free = max(card.units - booked, 0)
    pods = _pods(account.shares)
    return CardUsage(
        card.index,
        card.uuid,
        card.model,
        card.units,
        booked,
        free,
        card.healthy,
        pods,
        account.room,
        card.problem,
    )


def _pods(shares: Iterable[Share]) -> list[PodUsage]:
    ordered = sorted(shares, key=lambda share: (share.namespace, share.name))
    return [PodUsage(share.namespace, share.name, share.units) for share in ordered]


def _address(node: dict[str, Any]) -> str:
    addresses = node.get("status", {}).get("addresses") or ()
    return next((str(entry["address"]) for entry in addresses if entry["type"] == "InternalIP"), "")
