"""Respond to a pod that uses more than it booked: record an Event and, if enabled, evict the pod."""

import logging
import time
from collections.abc import Sequence

from gpuwright.services.common import events
from gpuwright.services.common.kube import ApiError, Kube
from gpuwright.services.node_agent.owners import is_static
from gpuwright.services.node_agent.report import Pod, PodUse
from gpuwright.shared import names
from gpuwright.shared.gpu.requests import priority_of

log = logging.getLogger(__name__)

OVER_SHARE = "GPUShareExceeded"
UNBOOKED = "GPUNotBooked"
EVICTED = "GPUShareEviction"
NOT_EVICTED = "GPUShareEvictionRefused"

# The API server keeps an Event for an hour by default, so one that is still true is raised again by then.
REMIND_SECONDS = 3600
_SYSTEM_PRIORITY = 2_000_000_000


class Overuse:
    """``evict_after`` is how many seconds a pod may stay over its share. With None, nobody is evicted."""

    def __init__(self, kube: Kube, node: str, evict_after: float | None) -> None:
        self._kube, self._node, self._evict_after = kube, node, evict_after
        # Since when each pod has been over its share of a card without a break.
        self._since: dict[tuple[str, str], float] = {}
        # The names of this hour's Events.
        self._raised: set[str] = set()
        self._hour = 0

    async def review(self, uses: Sequence[PodUse], now: float) -> int:
        """Act on one round, at the monotonic time ``now``. Return the number of pods evicted."""
        staying = [use for use in uses if "deletionTimestamp" not in use.pod["metadata"]]
        self._since = {_key(use): self._since.get(_key(use), now) for use in staying if use.over}
        due: dict[str, PodUse] = {}
        for use in staying:
            if use.unbooked or use.over:
                await self._record_event(use, UNBOOKED if use.unbooked else OVER_SHARE, self._warning(use))
            if (grace := self._grace(use)) is not None and now - self._since[_key(use)] >= grace:
                due[use.pod["metadata"]["uid"]] = use
        return sum([await self._evict(use) for use in due.values()])

    def _grace(self, use: PodUse) -> float | None:
        return self._evict_after if use.over and _may_be_evicted(use.pod) else None

    def _warning(self, use: PodUse) -> str:
        grace = self._grace(use)
        return _describe_use(use) + (
            "" if grace is None else f" It is evicted if that lasts for {grace:.0f} s."
        )

    async def _evict(self, use: PodUse) -> bool:
        try:
            if not await events.evict(self._kube, events.PodId.of(use.pod)):
                return False
        except ApiError as error:
            await self._record_event(use, NOT_EVICTED, f"{_describe_use(use)} Its eviction failed: {error}")
            return False
        del self._since[_key(use)]
        await self._record_event(use, EVICTED, f"{_describe_use(use)} It was evicted.")
        return True

    async def _record_event(self, use: PodUse, reason: str, message: str) -> None:
        """Create an Event, at most once in each clock hour."""
        if (hour := int(time.time() // REMIND_SECONDS)) != self._hour:
            self._hour, self._raised = hour, set()
        pod = events.PodId.of(use.pod)
        # The grace period is included, so that a pod is warned again once eviction is turned on.
        name = events.event_name(pod, (*_key(use), reason, hour, self._grace(use)))
        if name in self._raised:
            return
        source = {"component": names.NODE_AGENT, "host": self._node}
        try:
            await events.warn(self._kube, pod, name, reason, message, source)
        except ApiError as error:
            log.warning("cannot raise %s for %s: %s", reason, pod.name, error)
            return
        log.info("%s/%s: %s", pod.namespace, pod.name, message)
        self._raised.add(name)


def _key(use: PodUse) -> tuple[str, str]:
    return use.pod["metadata"]["uid"], use.card.uuid


def _may_be_evicted(pod: Pod) -> bool:
    """Return False for a static, DaemonSet or system-critical pod.

    The first two would be back at once, and the cluster needs the third.
    """
    owners = pod["metadata"].get("ownerReferences") or ()
    in_daemon_set = any(owner.get("kind") == "DaemonSet" for owner in owners)
    return not (is_static(pod) or in_daemon_set or priority_of(pod) >= _SYSTEM_PRIORITY)


def _describe_use(use: PodUse) -> str:
    if use.used_mib is not None:
        amount = f"{use.used_mib} MiB"
    else:
        amount = f"at least {use.at_least_mib} MiB" if use.at_least_mib else "an unknown amount"
    booked = f"{use.booked_mib} MiB" if use.booked_mib else "none of it"
    claim = "has no lease on it, since it bypasses the limit library" if use.unleased else f"booked {booked}"
    return f"The pod uses {amount} of GPU {use.card.index} ({use.card.uuid}) and {claim}."
