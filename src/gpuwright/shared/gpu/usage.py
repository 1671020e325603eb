"""Who holds each card, for ``gpuwright inspect``: the extender's ledger, built from Nodes and Pods."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gpuwright.shared import names
from gpuwright.shared.gpu.accounts import CardAccount
from gpuwright.shared.gpu.cards import UNIT_MIB, SharedCard, unit_of
from gpuwright.shared.gpu.closed import why_closed
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.shares import Share


@dataclass(frozen=True)
class PodUsage:
    namespace: str
    name: str
    # What it holds of the card. If its cards are not known, its share in all.
    units: int
    # The number of its cards, and whether it holds them whole, as nvidia.com/gpu.
    cards: int = 1
    whole: bool = False
    # What holds it to its share: "library", "driver", or "" for nothing.
    limit: str = ""
    # Its compute ratio, or 0 if it names none.
    percent: int = 0
    # What it really uses of the card, if the node agent has said.
    used_mib: int | None = None
    # The person who owns it, if anyone does, and whether it runs outside its team's quota.
    user: str = ""
    borrowed: bool = False


@dataclass(frozen=True)
class CardUsage:
    index: int
    uuid: str
    model: str
    total: int
    booked: int
    # What a new pod can book now. It is 0 on an unhealthy card, and on a node that takes no new pod.
    free: int
    healthy: bool
    pods: list[PodUsage]
    # What a pod could book here if it may run on the node, such as one that tolerates its taints.
    room: int = 0
    # Why the card is not healthy.
    problem: str = ""
    # Whether it is no longer shared, and listed only for the pods that still hold it.
    withheld: bool = False
    # On an on-demand node, ``total`` is oversubscribed, and this is what the card really has.
    lease_units: int = 0
    # The compute that pods with a ratio can still book.
    percent_free: int = 0
    # What all processes really use of it, if the node agent has said.
    used_mib: int | None = None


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
    # The Node's label gpuwright.io/mode, if it has one.
    mode: str = ""
    # Its nvidia.com/gpu: whole cards, or time slices. On a mixed node, a card with a share is not free.
    gpus: int = 0
    gpus_booked: int = 0
    gpus_free: int = 0
    # The pods of another device plugin, which does not say what cards they hold.
    other_pods: list[PodUsage] = field(default_factory=list)
    # What holds new pods to their shares.
    limit: str = ""

    @property
    def total(self) -> int:
        return sum(card.total for card in self.cards)

    @property
    def booked(self) -> int:
        return sum(card.booked for card in self.cards) + sum(pod.units for pod in self.unplaced)

    @property
    def free(self) -> int:
        return sum(card.free for card in self.cards)


def cluster_usage(
    nodes: list[dict[str, Any]], pods: list[dict[str, Any]], tolerated: Collection[str] = ()
) -> list[NodeUsage]:
    """Return the usage of every node that offers GPUs, sorted by name, from Node and Pod objects.

    ``tolerated`` holds the taints that do not close a node, as in gpuwright_tolerations.
    """
    nodes = [node for node in nodes if names.PARKED not in (node["metadata"].get("labels") or {})]
    ledger = Ledger.of(nodes, pods)
    by_name = {node["metadata"]["name"]: node for node in nodes}
    return [
        node_usage(ledger, name, _address(by_name[name]), why_closed(by_name[name], tolerated))
        for name in ledger.nodes()
    ]


def node_usage(ledger: Ledger, name: str, address: str = "", closed: str = "") -> NodeUsage:
    account = ledger.account(name)
    free = [0 if closed else units for units in account.free()]
    cards, unit = list(map(_card_usage, account.cards, free)), unit_of(one.card for one in account.cards)
    others = [share for share in account.unplaced if share.size.whole and not ledger.is_ours(name)]
    return NodeUsage(
        name,
        address,
        cards,
        _pods(share for share in account.unplaced if share not in others),
        unit,
        closed,
        mode=ledger.supply(name).mode,
        gpus=account.gpus,
        gpus_booked=account.booked_gpus,
        gpus_free=0 if closed else account.free_gpus(),
        other_pods=_pods(others),
        limit=next((one.card.limit for one in account.cards), ""),
    )


def with_use(node: NodeUsage, use: Mapping[str, Any]) -> NodeUsage:
    """Add the node agent's answer: for each card's UUID, ``used_mib``, and that of ``pods`` by full name."""

    def measured(card: CardUsage) -> CardUsage:
        own = use.get(card.uuid, {})
        by_pod = own.get("pods", {})
        pods = [replace(pod, used_mib=by_pod.get(f"{pod.namespace}/{pod.name}")) for pod in card.pods]
        return replace(card, used_mib=own.get("used_mib"), pods=pods)

    return replace(node, cards=list(map(measured, node.cards)))


def usage_json(usages: Sequence[NodeUsage]) -> dict[str, Any]:
    """Return the usage as plain data. Every amount is in units of ``unit_mib``."""
    return {
        "unit_mib": next((node.unit_mib for node in usages if node.cards), UNIT_MIB),
        "total": sum(node.total for node in usages),
        "booked": sum(node.booked for node in usages),
        "free": sum(node.free for node in usages),
        "nodes": [
            {**asdict(node), "total": node.total, "booked": node.booked, "free": node.free} for node in usages
        ],
    }


def other_plugin_summary(node: NodeUsage) -> str:
    """Say how much is booked on a node that another device plugin serves."""
    return f"{node.gpus_booked}/{node.gpus} {names.WHOLE_GPU}" + f" ({node.mode})" * bool(node.mode)


def restrictions(usages: Iterable[NodeUsage]) -> Iterator[str]:
    """Yield one sentence for each node and card whose unbooked memory no new pod can get."""
    for node in usages:
        if node.closed:
            yield f"{node.name} {node.closed}, so nothing on it is free."
        for card in node.cards:
            if not card.healthy:
                problem = card.problem or "is unhealthy"
                yield f"GPU {card.index} of {node.name} {problem}, so it takes no new pod."
                if card.booked and not card.withheld and any(other.room for other in node.cards):
                    yield "Until its pods end, the scheduler counts them against the node's other cards."


def _card_usage(account: CardAccount, free: int) -> CardUsage:
    card, booked = account.card, account.booked
    pods = _pods(account.shares, card)
    return CardUsage(
        card.index,
        card.uuid,
        card.model,
        card.units,
        booked,
        free,
        card.healthy,
        pods,
        account.gap.units,
        card.problem,
        card.withheld,
        card.lease_units,
        account.gap.percent,
    )


def _pods(shares: Iterable[Share], card: SharedCard | None = None) -> list[PodUsage]:
    ordered = sorted(shares, key=lambda share: (share.namespace, share.name))
    return [
        PodUsage(
            one.namespace,
            one.name,
            one.units_of(card) if card else size.total,
            size.cards,
            size.whole,
            one.limit,
            size.percent,
            user=one.user,
            borrowed=one.borrowed,
        )
        for one in ordered
        for size in [one.size]
    ]


def _address(node: dict[str, Any]) -> str:
    addresses = node.get("status", {}).get("addresses") or ()
    return next((str(entry["address"]) for entry in addresses if entry["type"] == "InternalIP"), "")
