"""Preempt on mixed nodes, where the scheduler cannot.

The scheduler counts shares and whole cards separately. When one kind blocks the other, its totals show
room, so it finds no victim and never calls the extender's ``preempt``.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from gpuwright.services.common import events
from gpuwright.services.common.kube import ApiError, Kube, pod_path
from gpuwright.shared import names
from gpuwright.shared.gpu import preemption
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.refusals import Refusal
from gpuwright.shared.gpu.shares import Share

log = logging.getLogger(__name__)

PREEMPTED = "Preempted"
# How long freed cards are kept for the pod. The scheduler tries it again within 10 s of a victim's end.
KEEP_SECONDS = 60.0
# The scheduler waits meanwhile, so only some nodes are weighed, and only the best of them are tried.
_MOST_WEIGHED = 100
_MOST_TRIED = 3


@dataclass
class _Pending:
    """The cards that are kept for a pod, and its victims."""

    booking: Share
    victims: list[str]
    # When one of the victims was last seen.
    waited_until: float


class Preemptor:
    def __init__(self, kube: Kube, ledger: Ledger, policy: Policy) -> None:
        self._kube, self._ledger, self._policy = kube, ledger, policy
        self._pending: dict[str, _Pending] = {}

    def is_waiting(self, uid: str) -> bool:
        """Tell whether pods that were evicted for this one are still ending."""
        return uid in self._pending and any(map(self._ledger.share, self._pending[uid].victims))

    async def make_room(self, uid: str, nodes: Sequence[str]) -> None:
        """Evict pods of lower priority from one of these nodes, which lack nothing but free cards."""
        share = self._ledger.share(uid)
        if share is None or share.node or share.terminating:
            return
        if self.is_waiting(uid):
            await self._evict(self._pending[uid])
            return
        self._give_up(uid)
        candidates = islice((node for node in nodes if self._may_help(node, share)), _MOST_WEIGHED)
        plans = {
            n: preemption.victims(self._ledger, n, (), uid, share.size, share.priority) for n in candidates
        }
        ranked = sorted(filter(plans.get, plans), key=lambda node: preemption.harm(self._ledger, plans[node]))
        for node in ranked[:_MOST_TRIED]:
            try:
                if await self._may_preempt(share):
                    await self._preempt(share, node, plans[node])
                return
            except ApiError as error:
                log.warning("cannot make room for %s/%s on %s: %s", share.namespace, share.name, node, error)

    async def run(self) -> None:
        """Release the cards of pods that do not come back for them."""
        while True:
            await asyncio.sleep(KEEP_SECONDS / 10)
            for uid, pending in list(self._pending.items()):
                if self.is_waiting(uid):
                    pending.waited_until = time.monotonic()
                elif time.monotonic() - pending.waited_until > KEEP_SECONDS:
                    self._give_up(uid)

    def _may_help(self, node: str, share: Share) -> bool:
        cards = self._ledger.account(node).cards
        lower = (other.priority < share.priority for each in cards for other in each.shares)
        return any(each.card.whole for each in cards) and any(lower)

    async def _may_preempt(self, share: Share) -> bool:
        """Ask the API server, because the extender's callers are not authenticated."""
        pod = await self._kube.get(pod_path(share.namespace, share.name))
        return bool(
            pod["metadata"]["uid"] == share.uid
            and pod["spec"].get("preemptionPolicy") != "Never"
            and not pod["spec"].get("nodeName")
            # The scheduler has evicted pods for it already.
            and not pod.get("status", {}).get("nominatedNodeName")
        )

    async def _preempt(self, share: Share, node: str, victims: list[str]) -> None:
        # Nobody is evicted if a disruption budget protects one of them.
        for pod in self._running(victims):
            await events.evict(self._kube, pod, dry_run=True)
        cards = self._policy.place(self._ledger.account_without({share.uid, *victims}, node), share.size)
        if not isinstance(cards, Refusal):
            booking = replace(share, node=node, cards=tuple(card.uuid for card in cards))
            self._ledger.reserve(booking)
            self._pending[share.uid] = pending = _Pending(booking, victims, time.monotonic())
            await self._evict(pending)

    async def _evict(self, pending: _Pending) -> None:
        """Evict the victims that still run. A budget may let them go only one at a time."""
        uid, node = pending.booking.uid, pending.booking.node
        message = f"Preempted by the pod {uid} on {node}, which has a higher priority and needs the GPU."
        for pod in self._running(pending.victims):
            try:
                if await events.evict(self._kube, pod):
                    log.info("evicted %s/%s for the pod %s", pod.namespace, pod.name, uid)
                    name = events.event_name(pod, (pod.uid, uid))
                    await events.warn(
                        self._kube, pod, name, PREEMPTED, message, {"component": names.EXTENDER}
                    )
            except ApiError as error:
                log.warning("cannot preempt %s/%s: %s", pod.namespace, pod.name, error)

    def _running(self, victims: Sequence[str]) -> list[events.PodId]:
        shares = map(self._ledger.share, victims)
        return [
            events.PodId(one.namespace, one.name, one.uid) for one in shares if one and not one.terminating
        ]

    def _give_up(self, uid: str) -> None:
        if pending := self._pending.pop(uid, None):
            self._ledger.release(pending.booking)
