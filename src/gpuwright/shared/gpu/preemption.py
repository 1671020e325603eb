"""Choose the pods to evict so that enough cards are freed, and not only enough of a node's total."""

from collections import Counter
from collections.abc import Collection, Sequence

from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.refusals import refusal
from gpuwright.shared.gpu.sizes import Size


def victims(
    ledger: Ledger, node: str, proposed: Sequence[str], uid: str, size: Size, priority: int
) -> list[str]:
    """Return the UIDs to evict for the pod ``uid``, highest priority first, or [] if that would not help.

    ``proposed`` are the scheduler's own victims.
    """
    account = ledger.account_for(uid, node)
    for_other_plugin = size.whole and not ledger.is_ours(node)
    if not size.on_gpu or for_other_plugin or not refusal(account, size):
        # The pod lacks something other than one of our cards, which the scheduler knows best.
        return list(proposed)
    plans = {
        card: plan
        for card in range(len(account.cards))
        if (plan := _clear(ledger, node, [card], proposed, uid, size, priority)) is not None
    }
    freed = Counter(map(frozenset, plans.values()))

    def harm_per_card(card: int) -> tuple[float, bool, float, list[str]]:
        """Cards that the same victims free share their harm, and sort next to each other."""
        priority, ours, count = harm(ledger, plans[card], proposed)
        return priority, ours, count / min(freed[frozenset(plans[card])], size.cards), sorted(plans[card])

    cards = sorted(plans, key=harm_per_card)
    if len(cards) < size.cards:
        return []
    return _clear(ledger, node, cards[: size.cards], proposed, uid, size, priority) or []


def harm(ledger: Ledger, plan: Sequence[str], proposed: Sequence[str] = ()) -> tuple[float, bool, int]:
    """Return a sort key that puts the least harmful list of victims first. Terminating pods cost nothing."""
    running = [uid for uid in plan if not ((share := ledger.share(uid)) and share.terminating)]
    highest = max(map(ledger.priority, running), default=float("-inf"))
    # Only the scheduler's own victims were chosen with disruption budgets in mind.
    return highest, not set(running) <= set(proposed), len(running)


def _clear(
    ledger: Ledger,
    node: str,
    cards: Collection[int],
    proposed: Sequence[str],
    uid: str,
    size: Size,
    priority: int,
) -> list[str] | None:
    """Return the pods to evict in order to make room on each of these cards, or None if no list would.

    Start with every pod that may be evicted, then keep each one that can stay, the most important first.
    """
    accounts = ledger.account_for(uid, node).cards
    # The scheduler fails on a victim that it does not know on the node, so reservations are skipped.
    lower = {
        share.uid: None
        for card in cards
        for share in accounts[card].shares
        if share.priority < priority and share.uid not in proposed and ledger.share(share.uid) == share
    }
    gone = sorted([*lower, *proposed], key=lambda victim: -harm(ledger, [victim])[0])

    def left_without(evicted: Sequence[str]) -> tuple[bool, int, int]:
        after = ledger.account_without({uid, *evicted}, node)
        fits = all(after.cards[card].gap.fits(size) for card in cards)
        # Where the ledger sees less CPU or memory than the scheduler did, every victim that frees some goes.
        return fits, min(after.room.cpu, size.cpu), min(after.room.memory, size.memory)

    needed = left_without(gone)
    if not needed[0]:
        return None
    # A pod without a GPU was chosen for a reason that may not show here, such as a host port.
    for spared in [victim for victim in gone if ledger.share(victim)]:
        rest = [victim for victim in gone if victim != spared]
        if left_without(rest) == needed:
            gone = rest
    return sorted(gone, key=lambda victim: -ledger.priority(victim))
