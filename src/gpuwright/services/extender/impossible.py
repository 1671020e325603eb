"""Give an Event to each pod whose request no node can grant.

The extender's filter cannot do this alone. The scheduler does not call it when no node's total is enough.
"""

import asyncio
import logging
from typing import Any

from gpuwright.services.common import events
from gpuwright.services.common.kube import ApiError, Kube
from gpuwright.shared import names
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.refusals import too_many_cards
from gpuwright.shared.gpu.requests import request_fault
from gpuwright.shared.gpu.shares import Share

log = logging.getLogger(__name__)

IMPOSSIBLE = "GPURequestImpossible"
# Lets the nodes be listed first, and a burst of pods share one look at them.
GATHER_SECONDS = 1.0


class Impossible:
    def __init__(self, kube: Kube, ledger: Ledger) -> None:
        self._kube, self._ledger = kube, ledger
        # The pods to look at, by UID, each with the fault in its request if it has one.
        self._due: dict[str, str] = {}

    def see(self, pod: dict[str, Any], share: Share) -> None:
        """Note a pod once the scheduler has failed to place it."""
        tried = not share.node and pod.get("status", {}).get("conditions")
        if tried and ((fault := request_fault(pod)) or share.size.cards > 1):
            self._due[share.uid] = fault

    async def run(self) -> None:
        while True:
            await asyncio.sleep(GATHER_SECONDS)
            due, self._due = self._due, {}
            accounts = [self._ledger.account(node) for node in self._ledger.nodes()] if due else []
            for uid, fault in due.items():
                share = self._ledger.share(uid)
                if share and not share.node and (cause := fault or too_many_cards(share.size, accounts)):
                    await self._warn(events.PodId(share.namespace, share.name, uid), cause)

    async def _warn(self, pod: events.PodId, cause: str) -> None:
        name, message = events.event_name(pod, (pod.uid, cause)), f"The pod cannot be placed: {cause}."
        try:
            await events.warn(self._kube, pod, name, IMPOSSIBLE, message, {"component": names.EXTENDER})
        except ApiError as error:
            log.warning("cannot raise %s for %s: %s", IMPOSSIBLE, pod.name, error)
