"""Turn the scheduler's victims, which free enough of a node's total, into ones that free one card."""

from collections.abc import Sequence

from gpuwright.shared.gpu import policy
from gpuwright.shared.gpu.ledger import CardAccount, Ledger
from gpuwright.shared.gpu.sizes import Size


def victims(
    ledger: Ledger, node: str, proposed: Sequence[str], uid: str, size: Size, priority: int
) -> list[str]:
    """Return the UIDs to evict for the pod ``uid``, highest priority first, or [] if no card can be freed."""
    account = ledger.account_for(uid, node)
    if not size.units or not policy.refusal(account, size.units):
        # The pod lacks something other than a card, which the scheduler knows best.
        return list(proposed)
    plans = [_clear(ledger, node, card, proposed, uid, size, priority) for card in account.cards]

    def harm(plan: list[str]) -> tuple[int, bool, int]:
        # Only the scheduler's own victims were chosen with disruption budgets in mind.
        return ledger.priority(plan[0]), not set(plan) <= set(proposed), len(plan)

    return min(filter(None, plans), key=harm, default=[])


def _clear(
    ledger: Ledger, node: str, card: CardAccount, proposed: Sequence[str], uid: str, size: Size, priority: int
) -> list[str]:
    """Return the pods to evict in order to make room on one card.

    Start with every pod that may be evicted, then keep each one that can stay, the most important first.
    """
    # The scheduler fails on a victim that it does not know on the node, so reservations are skipped.
    lower = [
        share.uid
        for share in card.shares
        if share.priority < priority and share.uid not in proposed and ledger.share(share.uid) == share
    ]
    gone = sorted([*lower, *proposed], key=lambda victim: -ledger.priority(victim))

    def room_without(evicted: Sequence[str]) -> Size:
        after = ledger.account_without({uid, *evicted}, node)
        units = next(each.room for each in after.cards if each.card == card.card)
        return Size(units, after.room.cpu, after.room.memory)

    most = room_without(gone)
    if most.units < size.units:
        return []
    # Where the ledger sees less CPU or memory than the scheduler did, evict every victim that frees some.
    needed = Size(*map(min, size, most))
    # A pod without a share was chosen for a reason that may not show here, such as a host port.
    for spared in [victim for victim in gone if ledger.share(victim)]:
        rest = [victim for victim in gone if victim != spared]
        if all(have >= need for have, need in zip(room_without(rest), needed, strict=True)):
            gone = rest
    return gone
