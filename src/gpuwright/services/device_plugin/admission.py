"""Steer the kubelet's choice of device IDs to the cards that were booked for the pod.

The kubelet never says which pod it is asking for. But it admits one pod at a time, container by container,
and its pod-resources API already lists that pod but no later one. So the pod is the one that is listed and
holds nothing yet. A wrong guess only changes which cards a pod gets, and those cards are then recorded.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from gpuwright.services.common.kube import ApiError
from gpuwright.services.device_plugin.holders import Holders, Holdings, Pod, has_started
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu import topology
from gpuwright.shared.gpu.cards import UNIT_MIB, SharedCard, card_of, gib
from gpuwright.shared.gpu.refusals import in_words
from gpuwright.shared.gpu.requests import request_fault
from gpuwright.shared.gpu.shares import Share, share_of
from gpuwright.shared.gpu.sizes import Size

log = logging.getLogger(__name__)

# The kubelet does nothing else while it waits for an answer.
_LIST_SECONDS = 3
# The kubelet limits the rate of calls to its pod-resources API, and other agents make them too.
_PAUSES = (0, 0.1, 0.4)


@dataclass
class Turn:
    """The pod that is being admitted. ``share`` is None if it could not be identified."""

    share: Share | None
    size: Size
    cards: tuple[str, ...]
    ids: set[str] = field(default_factory=set)


class Admission:
    def __init__(
        self,
        holdings: Callable[[], Awaitable[Holdings | None]],
        list_pods: Callable[[], Awaitable[list[Pod]]],
        unit_mib: int = UNIT_MIB,
    ) -> None:
        self._unit = unit_mib
        self._holdings, self._list_pods = holdings, list_pods
        self._turn: Turn | None = None
        # Kept up to date by the caller: the node's pods by UID, its cards, and whether it lists any whole.
        self.pods: dict[str, Pod] = {}
        self.cards: Sequence[SharedCard] = ()
        self.mixed = False
        # The cards of each pod whose admission this process has handled. There are none for a refused pod.
        self.grants: dict[str, tuple[str, ...]] = {}

    def forget(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self.grants.pop(uid, None)

    async def prefer(self, free: Sequence[str], reused: Sequence[str], count: int, whole: bool) -> list[str]:
        """Choose ``count`` IDs for a container. Raise GpuwrightError if the pod's cards lack them.

        ``reused`` are the IDs that pass from the pod's init containers to this one.
        """
        turn, self._turn = self._turn, None
        if not (turn and turn.size.whole == whole and _continues(turn, free, reused)):
            if reused:
                raise GpuwrightError("the device plugin restarted while the pod was being admitted")
            turn = await self._begin_turn(Counter(map(card_of, free)), count, whole)
        ids, left = list(reused), sorted(free, reverse=True)
        by_card = {card: [each for each in left if card_of(each) == card] for card in turn.cards}
        # The pod as a whole stays even, whichever of an init container's IDs the kubelet reuses.
        taken = Counter(map(card_of, turn.ids))
        while len(ids) < count:
            card = min(turn.cards, key=taken.__getitem__)
            if not by_card[card]:
                more = "container" if whole else f"{gib(count // len(turn.cards), self._unit)} GiB"
                raise GpuwrightError(f"the pod's GPU {card} has no room for another {more}")
            ids.append(by_card[card].pop())
            taken[card] += 1
        turn.ids.update(ids)
        self._turn = turn
        return ids

    def grant(self, ids: Sequence[str]) -> Turn:
        """Accept the IDs that the kubelet chose, if they are those that :meth:`prefer` gave."""
        turn = self._turn
        if not (turn and turn.ids.issuperset(ids)):
            raise GpuwrightError(
                "the kubelet chose devices that the device plugin did not choose for the pod"
            )
        if turn.share:
            self.grants[turn.share.uid] = turn.cards
        return turn

    async def _begin_turn(self, room: Counter[str], count: int, whole: bool) -> Turn:
        asked = Size(0, cards=count, whole=True) if whole else Size(count)
        holders = Holders(list(self.pods.values()), await self._ask_kubelet(), self.grants)
        pod = holders.being_admitted(asked)
        if (
            pod is None
            or has_started(pod)
            or holders.has_unknown_pods()
            or not _as_booked(pod, holders, room)
        ):
            # The kubelet's watch may be ahead of ours.
            holders = await self._listed_again(holders)
            pod = holders.being_admitted(asked)
        share = share_of(pod) if pod else None
        if pod and share and _as_booked(pod, holders, room):
            return Turn(share, share.size, share.cards)
        try:
            if pod and (fault := request_fault(pod)):
                raise GpuwrightError(fault)
            size = share.size if share else asked
            cards = self._without_booking(share, size, holders, room)
        except GpuwrightError:
            if share:
                self.grants[share.uid] = ()
            raise
        who = f"{share.namespace}/{share.name}" if share else "a pod that could not be identified"
        log.warning("%s has no usable booking, and gets %s", who, ", ".join(cards))
        return Turn(share, size, cards)

    async def _ask_kubelet(self) -> Holdings:
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if (holdings := await self._holdings()) is not None:
                return holdings
        if self.mixed:
            raise GpuwrightError(
                f"the kubelet does not say which cards are held, as shares or {names.WHOLE_GPU}"
            )
        return {}

    async def _listed_again(self, holders: Holders) -> Holders:
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                return Holders(await self._list_pods(), holders.holdings, self.grants)
        except (ApiError, TimeoutError) as error:
            problem = f"cannot list this node's pods: {str(error) or 'no answer'}"
            if not self.pods:
                # Only the API server knows of a whole card that an init container holds.
                raise GpuwrightError(problem) from None
            log.warning("%s", problem)
            return holders

    def _without_booking(
        self, share: Share | None, size: Size, holders: Holders, room: Counter[str]
    ) -> tuple[str, ...]:
        """Choose the tightest cards that keep their room for the booked pods that are still in the queue."""
        room = holders.usable(room, size, share)
        spare = room.copy()
        for other in holders.queued():
            for card in other.cards if other != share else ():
                spare[card] -= _ids_of_a_card(other.size) if other.size.whole == size.whole else room[card]
        # An unidentified pod may be one of those in the queue itself.
        for left in (spare,) if share else (spare, room):
            fitting = [card for card in self.cards if left[card.uuid] >= _ids_of_a_card(size)]
            if len(fitting) >= size.cards:
                limit = sorted(left[card.uuid] for card in fitting)[size.cards - 1]
                tighter = [card for card in fitting if left[card.uuid] < limit]
                equal = [card for card in fitting if left[card.uuid] == limit]
                return tuple(card.uuid for card in topology.best_connected(tighter, equal, size.cards)[0])
        raise GpuwrightError(
            f"the pod needs {in_words(size, self._unit)}, but too much of the node is held or booked"
        )


def _continues(turn: Turn, free: Sequence[str], reused: Sequence[str]) -> bool:
    """Tell whether the kubelet asks for another container of the same pod."""
    if reused:
        return turn.ids.issuperset(reused)
    # A pod that failed halfway has given its IDs back.
    wanted = _ids_of_a_card(turn.size) * turn.size.cards
    return turn.share is not None and len(turn.ids) < wanted and turn.ids.isdisjoint(free)


def _as_booked(pod: Pod, holders: Holders, room: Counter[str]) -> bool:
    """Tell whether the pod has a booking, and can get all of it."""
    share = share_of(pod)
    if not (share and len(share.cards) == share.size.cards) or request_fault(pod, share.size.cards):
        return False
    usable = holders.usable(room, share.size, share)
    return all(usable[card] >= _ids_of_a_card(share.size) for card in share.cards)


def _ids_of_a_card(size: Size) -> int:
    return size.units or 1
