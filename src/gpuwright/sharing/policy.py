"""Where a pod goes. Pure functions of one node's account, which is also all that scoring a node needs."""

from dataclasses import dataclass

from gpuwright.sharing.cards import SharedCard, gib
from gpuwright.sharing.ledger import NodeAccount


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a node cannot take a pod. The scheduler counts nodes by reason, so a reason names no node."""

    reason: str
    # Whether evicting pods could help.
    resolvable: bool


def place(node: NodeAccount, units: int) -> SharedCard | Refusal:
    """The card with the least room that still holds the pod, which keeps large gaps for large pods."""
    best = None
    for account in node.cards:
        if account.room >= units and (best is None or account.room < best.room):
            best = account
    return best.card if best else _refusal(node, units)


def _refusal(node: NodeAccount, units: int) -> Refusal:
    if not node.cards:
        return Refusal("the node shares no GPU (its device plugin has published no card)", resolvable=False)
    wanted = f"the pod needs {gib(units)} GiB on one GPU"
    large_enough = [account.card for account in node.cards if account.card.units >= units]
    if not large_enough:
        largest = max(account.card.units for account in node.cards)
        return Refusal(f"{wanted} but the largest has {gib(largest)} GiB in all", resolvable=False)
    if not any(card.healthy for card in large_enough):
        return Refusal(f"{wanted} but every GPU that large is unhealthy", resolvable=False)
    room = max(account.room for account in node.cards)
    return Refusal(f"{wanted} but at most {gib(room)} GiB is free on any one", resolvable=True)
