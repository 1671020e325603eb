"""Whether a node's cards can take a pod, and if not, why."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared import names
from gpuwright.shared.gpu.accounts import NodeAccount
from gpuwright.shared.gpu.cards import SharedCard, gib
from gpuwright.shared.gpu.sizes import Size


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a node cannot take a pod. The scheduler counts nodes by reason, so a reason names no node."""

    reason: str
    # Whether evicting pods could help.
    resolvable: bool


def in_words(size: Size, unit_mib: int, noun: str = "GPU") -> str:
    """Say what a pod needs, such as "4 GiB on each of 2 GPUs"."""
    if size.whole:
        return f"{size.cards} whole {noun}{'s' * (size.cards > 1)}"
    where = f"each of {size.cards} {noun}s" if size.cards > 1 else f"one {noun}"
    compute = f" and {size.percent}% of the compute" * bool(size.percent)
    return f"{gib(size.units, unit_mib)} GiB{compute} on {where}"


def refusal(node: NodeAccount, size: Size) -> Refusal | None:
    """Return why the pod does not fit on the cards that our device plugin offers, or None if it does."""
    fitting = sum([gap.fits(size) for gap in node.room.gaps])
    if fitting >= size.cards:
        return None
    cards = [account.card for account in node.cards if not account.card.withheld]
    if not cards:
        return Refusal("the node shares no GPU (its device plugin has published no card)", resolvable=False)
    if size.whole and not any(card.whole for card in cards):
        return Refusal(f"the node offers shares only, and no {names.WHOLE_GPU}", resolvable=False)
    if size.units and (mismatch := _other_kind(cards[0], size)):
        return Refusal(mismatch, resolvable=False)
    unit = cards[0].unit_mib
    wanted = f"the pod needs {in_words(size, unit)}"
    large_enough = [card for card in cards if card.real_units >= size.units or not card.units]
    healthy = sum(card.healthy for card in large_enough)
    if len(cards) < size.cards:
        cause = f"the node has {len(cards)}"
    elif not large_enough:
        cause = f"the largest has {gib(max(card.real_units for card in cards), unit)} GiB in all"
    elif len(large_enough) < size.cards:
        cause = f"only {_are(len(large_enough))} that large"
    elif not healthy:
        cause = f"every GPU{'' if size.whole else ' that large'} is unhealthy"
    elif healthy < size.cards:
        cause = f"only {_are(healthy)} healthy{'' if size.whole else ' and that large'}"
    elif size.whole:
        return Refusal(f"{wanted} but {_are(fitting)} idle", resolvable=True)
    elif size.cards > 1:
        return Refusal(f"{wanted} but that much is free on {fitting or 'none'}", resolvable=True)
    elif roomy := [gap.percent for gap in node.room.gaps if gap.units >= size.units and size.percent]:
        return Refusal(f"{wanted} but at most {max(roomy)}% is free beside that much memory", resolvable=True)
    else:
        room = gib(node.room.gaps[-1].units, unit)
        return Refusal(f"{wanted} but at most {room} GiB is free on any one", resolvable=True)
    return Refusal(f"{wanted} but {cause}", resolvable=False)


def _other_kind(card: SharedCard, size: Size) -> str:
    """Return why a node with such cards takes no share of this kind, or "" if it does."""
    if size.on_demand and not card.lease_units:
        return f"the pod is on demand, and the node is not in the mode {names.ON_DEMAND_MODE}"
    if card.lease_units and not size.on_demand:
        return f"the node takes only pods with the label {names.ON_DEMAND_LABEL}=true"
    if size.percent and not card.percent:
        return "the pod has a compute ratio, which needs a node with gpuwright_enforcement: library"
    return ""


def too_many_cards(size: Size, nodes: Sequence[NodeAccount]) -> str:
    """Return a clause if the pod needs more cards than any of the nodes has, and otherwise ""."""
    counts = (node.gpus if size.whole else sum(not one.card.withheld for one in node.cards) for node in nodes)
    if not 0 < (most := max(counts, default=0)) < size.cards:
        return ""
    return f"it needs {size.cards} GPUs on one node, but no node has more than {most}"


def _are(count: int) -> str:
    return f"{count} are" if count > 1 else f"{count or 'none'} is"
