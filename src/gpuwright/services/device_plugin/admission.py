"""Steer the kubelet's choice of device IDs to the card that was booked for the pod.

The kubelet never says which pod it is asking for. But it admits one pod at a time, container by container,
and its pod-resources API already lists that pod but no later one. So the pod is the one that is listed and
holds nothing yet. A wrong guess only changes which card a pod gets, and that card is then recorded. No card
is overbooked, because the kubelet grants each ID once.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gpuwright.services.common.kube import ApiError
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.cards import UNIT_MIB, card_of, gib
from gpuwright.shared.gpu.requests import ASSUME_TIME, Share, first_ask, share_of

log = logging.getLogger(__name__)

Holdings: TypeAlias = Mapping[tuple[str, str], frozenset[str]]
Pod: TypeAlias = dict[str, Any]

# The kubelet does nothing else while it waits for an answer.
_LIST_SECONDS = 3


@dataclass
class _Turn:
    """The pod that is being admitted. ``share`` is None if it could not be identified."""

    share: Share | None
    card: str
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
        self._turn: _Turn | None = None
        # This node's pods by UID, kept up to date by the caller.
        self.pods: dict[str, Pod] = {}
        # The card of each pod whose admission this process has handled. Empty for a refused pod.
        self.grants: dict[str, str] = {}

    def forget(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self.grants.pop(uid, None)

    async def prefer(self, available: Sequence[str], must_include: Sequence[str], size: int) -> list[str]:
        """Choose ``size`` IDs of one card, including ``must_include``. Raise GpuwrightError if none fit."""
        free = sorted(set(available) - set(must_include))
        room = Counter(map(card_of, free))
        if must_include:
            # An init container's IDs pass to the containers after it.
            if not (self._turn and self._turn.ids.issuperset(must_include)):
                self._turn = _Turn(None, card_of(must_include[0]))
        elif not self._turn_continues(free):
            self._turn = None
            self._turn = await self._begin_turn(room, size)
        assert self._turn
        ids = [*must_include, *(each for each in free if card_of(each) == self._turn.card)][:size]
        if len(ids) < size:
            card, self._turn = self._turn.card, None
            raise GpuwrightError(f"the pod's GPU {card} has no room for another {gib(size, self._unit)} GiB")
        self._turn.ids.update(ids)
        return ids

    def grant(self, ids: Sequence[str]) -> tuple[str, Share | None]:
        """Accept the IDs that the kubelet chose. Return their card and, if it is known, their pod."""
        cards = set(map(card_of, ids))
        if len(cards) != 1:
            raise GpuwrightError(f"a container gets one GPU, but the kubelet chose memory on {len(cards)}")
        (card,) = cards
        share = self._turn.share if self._turn and self._turn.ids.issuperset(ids) else None
        if share:
            self.grants[share.uid] = card
        return card, share

    def _turn_continues(self, free: Sequence[str]) -> bool:
        turn = self._turn
        if not turn or not turn.share or len(turn.ids) >= turn.share.units:
            return False
        # A pod that failed halfway has given its IDs back.
        return turn.ids.isdisjoint(free)

    async def _begin_turn(self, room: Counter[str], size: int) -> _Turn:
        holdings = await self._holdings()
        if holdings is None:
            # The kubelet limits the rate of these calls, and other agents make them too.
            await asyncio.sleep(0.1)
            holdings = await self._holdings() or {}
        pods = list(self.pods.values())
        pod = self._identify(pods, holdings, size)
        watched = {(each["metadata"]["namespace"], each["metadata"]["name"]) for each in pods}
        if pod is None or _started(pod) or holdings.keys() - watched:
            # The kubelet's watch may be ahead of ours.
            try:
                async with asyncio.timeout(_LIST_SECONDS):
                    pods = await self._list_pods()
                pod = self._identify(pods, holdings, size)
            except (ApiError, TimeoutError) as error:
                log.warning("cannot list this node's pods: %s", str(error) or "no answer")
        share = share_of(pod) if pod else None
        units = share.units if share else size
        if share and room[share.card] >= units:
            return _Turn(share, share.card)

        # Any other card has to keep its room for the pods that are booked on it and still in the queue.
        spare = room.copy()
        for other in filter(None, (self._waiting(each, holdings) for each in pods if not _started(each))):
            if other != share:
                spare[other.card] -= other.units
        # An unidentified pod may be one of those itself.
        card = _tightest(spare, units) or (None if share else _tightest(room, units))
        if card is None:
            if share:
                self.grants[share.uid] = ""
            raise GpuwrightError(
                f"no GPU of this node has {gib(units, self._unit)} GiB that is not held or booked"
            )
        who = f"{share.namespace}/{share.name}" if share else "a pod that could not be identified"
        log.warning("%s has no usable booking, and gets %s", who, card)
        return _Turn(share, card)

    def _identify(self, pods: list[Pod], holdings: Holdings, size: int) -> Pod | None:
        candidates = [
            pod
            for pod in pods
            if (share := self._waiting(pod, holdings)) and _key(share) in holdings and first_ask(pod) == size
        ]
        # There are several if the kubelet has just rejected an earlier pod for another reason. Take the last.
        return max(candidates, key=lambda pod: (not _started(pod), _booked_at(pod)), default=None)

    def _waiting(self, pod: Pod, holdings: Holdings) -> Share | None:
        share = share_of(pod)
        return share if share and share.uid not in self.grants and not holdings.get(_key(share)) else None


def _key(share: Share) -> tuple[str, str]:
    return share.namespace, share.name


def _started(pod: Pod) -> bool:
    return "startTime" in pod.get("status", {})


def _booked_at(pod: Pod) -> str:
    # Nanoseconds since 1970 have the same number of digits for centuries, so they sort as text.
    return str((pod["metadata"].get("annotations") or {}).get(ASSUME_TIME, ""))


def _tightest(room: Counter[str], units: int) -> str | None:
    return min((card for card in sorted(room) if room[card] >= units), key=room.__getitem__, default=None)
