"""Book cards and bind the pod in one call.

Safe with concurrent binds, and after another extender's binds.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuwright.services.common.kube import ApiError, Kube, pod_path
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.cards import SharedCard
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.refusals import Refusal
from gpuwright.shared.gpu.shares import ASSUME_TIME, Share, card_annotations, share_of
from gpuwright.shared.teams.quota import Asker, Quotas

log = logging.getLogger(__name__)

# The API server abandons a request after 60 s. A bind that is not stored by this time never will be.
SETTLE_SECONDS = 90.0
# Shorter than the time in which leadership can pass to another scheduler and come back.
TRUST_SECONDS = 2.0
# With the bind's other calls, about as long as the scheduler waits.
_LIST_SECONDS = 20.0
# In a burst, Bindings go out together this often. The API server and etcd then need less time for each.
_BATCH_SECONDS = 0.25
# Answers that prove that nothing was written. 409 is not one: a Binding reports storage errors as conflicts.
_REJECTED = frozenset({400, 401, 403, 404, 422, 429})


class Binder:
    def __init__(self, kube: Kube, ledger: Ledger, policy: Policy, quotas: Quotas) -> None:
        self._kube, self._ledger, self._policy, self._quotas = kube, ledger, policy, quotas
        self._sent: deque[tuple[float, Share]] = deque()
        # When the latest series of requests without a pause began, and when its last request came.
        self._run_began = self._last_asked = -math.inf
        self._listing = asyncio.Lock()

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        """Bind a pod to a node and to its cards, or raise a GpuwrightError that says why not."""
        now = time.monotonic()
        if now - self._last_asked > TRUST_SECONDS:
            self._run_began = now
        in_burst, self._last_asked = now - self._last_asked < _BATCH_SECONDS, now
        share = self._ledger.share(uid) or await self._fetch(namespace, name, uid)
        if share is None:  # The scheduler also sends pods that ask for 0.
            await self._send(namespace, name, uid, node, {})
            return
        if (share.namespace, share.name) != (namespace, name):
            raise GpuwrightError(f"{namespace}/{name} is not the pod with UID {uid}")
        self._require_quota(share, node)  # Here too, since the pod holds quota while its node is listed.
        # Another device plugin chooses the cards itself.
        is_ours = not share.size.whole or self._ledger.is_ours(node)
        unseen = await self._shares_on(node, share) if is_ours and not self._caught_up() else []

        # Nothing is awaited from here to the reservation, so no other bind can take the same room or quota.
        share = self._ledger.share(uid) or share
        if share.node:
            if share.node != node:
                raise GpuwrightError(f"{namespace}/{name} is already bound to {share.node}")
            return
        self._require_quota(share, node)
        cards = self._policy.place(self._ledger.account_for(uid, node, unseen), share.size) if is_ours else []
        if isinstance(cards, Refusal):
            raise GpuwrightError(f"{node}: {cards.reason}")
        booking = self._reserve(share, node, cards)
        self._sent.append((time.monotonic(), booking))

        annotations = {names.QUOTA_CHECKED: "true"} if self._quotas.rules.team_in(namespace) else {}
        if cards:
            annotations |= card_annotations(cards, share.size, assigned=False)
            annotations |= {names.BOOKED_CARD: ",".join(booking.cards), ASSUME_TIME: str(time.time_ns())}
        if in_burst:
            await asyncio.sleep(-time.monotonic() % _BATCH_SECONDS)
        try:
            await self._send(namespace, name, uid, node, annotations)
        except ApiError as error:
            if error.status in _REJECTED or (error.status == 409 and await self._is_gone(booking)):
                self._ledger.release(booking)
            raise
        log.info("bound %s/%s to %s, cards %s", namespace, name, node, [card.index for card in cards])

    def _require_quota(self, share: Share, node: str) -> None:
        refusals = self._quotas.refusals(Asker.of_share(share), share.size, [node], share.uid)
        if refusals and not share.node:
            raise GpuwrightError(refusals[node])

    async def run(self) -> None:
        """Release the reservations of binds that never took effect, since no watch event will do that."""
        while True:
            await asyncio.sleep(SETTLE_SECONDS / 10)
            while self._sent and time.monotonic() - self._sent[0][0] > SETTLE_SECONDS:
                _, booking = self._sent.popleft()
                if booking not in self._ledger.reservations(booking.uid):
                    continue
                if await self._may_be_bound(booking):
                    self._sent.append((time.monotonic(), booking))
                elif all(later != booking for _, later in self._sent):
                    while booking in self._ledger.reservations(booking.uid):
                        self._ledger.release(booking)

    def _caught_up(self) -> bool:
        """Tell whether the watch is known to have delivered every bind that another extender made.

        The proof is that the watch has delivered one of this extender's own binds, sent a moment ago or in
        the current series of requests. That is enough, because events come in order and only the leading
        scheduler binds. After a failover or a pause there is no such proof.
        """
        horizon = time.monotonic() - TRUST_SECONDS
        if self._last_asked >= horizon:
            horizon = min(horizon, self._run_began)
        for sent_at, booking in reversed(self._sent):
            if sent_at < horizon:
                break
            seen = self._ledger.share(booking.uid)
            if seen and (seen.node, seen.cards) == (booking.node, booking.cards):
                return True
        return False

    def _reserve(self, share: Share, node: str, cards: Sequence[SharedCard]) -> Share:
        booking = replace(share, node=node, cards=tuple(card.uuid for card in cards), index="", granted=False)
        self._ledger.reserve(booking)
        return booking

    async def _shares_on(self, node: str, waiting: Share) -> list[Share]:
        """List the node's shares from the API server, since the watch may be behind.

        Meanwhile the room for ``waiting`` is reserved, so that no other pod is offered it.
        """
        cards = self._policy.place(self._ledger.account_for(waiting.uid, node), waiting.size)
        held = None if waiting.node or isinstance(cards, Refusal) else self._reserve(waiting, node, cards)
        try:
            # A list may make the API server read every pod from etcd, and many at once overload it. So
            # they run one at a time, and the rest are skipped once the watch delivers one of our binds.
            async with asyncio.timeout(_LIST_SECONDS), self._listing:
                if self._caught_up():
                    return []
                return list(filter(None, map(share_of, await self._kube.pods_on(node))))
        except TimeoutError:
            raise GpuwrightError(f"the API server did not list the pods of {node} in time") from None
        finally:
            if held:
                self._ledger.release(held)

    async def _fetch(self, namespace: str, name: str, uid: str) -> Share | None:
        pod = await self._kube.get(pod_path(namespace, name))
        if pod["metadata"]["uid"] != uid:
            raise GpuwrightError(f"{namespace}/{name} is not the pod with UID {uid}")
        return share_of(pod)

    async def _is_gone(self, booking: Share) -> bool:
        """Tell whether the pod is known to be deleted. A new pod may have taken its name."""
        try:
            pod = await self._kube.get(pod_path(booking.namespace, booking.name))
        except ApiError as error:
            return error.status == 404
        return bool(pod["metadata"]["uid"] != booking.uid)

    async def _may_be_bound(self, booking: Share) -> bool:
        try:
            share = share_of(await self._kube.get(pod_path(booking.namespace, booking.name)))
        except ApiError as error:
            return error.status != 404
        return share is not None and (share.uid, share.node) == (booking.uid, booking.node)

    async def _send(
        self, namespace: str, name: str, uid: str, node: str, annotations: dict[str, str]
    ) -> None:
        # The API server copies the annotations to the pod in the write that binds it, if the UID matches.
        binding: dict[str, Any] = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": namespace, "name": name, "uid": uid, "annotations": annotations},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        await self._kube.create(f"{pod_path(namespace, name)}/binding", binding)
