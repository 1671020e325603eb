"""Respond to a pod that uses more than it booked: record an Event and, if enabled, evict the pod."""

import hashlib
import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from gpuwright.services.common.kube import ApiError, Kube, pod_path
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
            await self._post_eviction(use.pod)
        except ApiError as error:
            # 404 and 409 mean that the pod is gone, or that another pod has taken its name.
            if error.status not in (404, 409):
                await self._record_event(
                    use, NOT_EVICTED, f"{_describe_use(use)} Its eviction failed: {error}"
                )
            return False
        del self._since[_key(use)]
        await self._record_event(use, EVICTED, f"{_describe_use(use)} It was evicted.")
        return True

    async def _post_eviction(self, pod: Pod) -> None:
        namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        path = f"{pod_path(namespace, name)}/eviction"
        eviction = {
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        try:
            await self._kube.create(path, {"apiVersion": "policy/v1", **eviction})
        except ApiError as error:
            if error.status != 400:
                raise
            # Kubernetes 1.21 has only this version.
            await self._kube.create(path, {"apiVersion": "policy/v1beta1", **eviction})

    async def _record_event(self, use: PodUse, reason: str, message: str) -> None:
        """Create an Event, at most once in each clock hour.

        Its name is derived from its subject, so a restart does not repeat it.
        """
        if (hour := int(time.time() // REMIND_SECONDS)) != self._hour:
            self._hour, self._raised = hour, set()
        subject = {key: use.pod["metadata"][key] for key in ("namespace", "name", "uid")}
        # The grace period is included, so that a pod is warned again once eviction is turned on.
        about = (*_key(use), reason, hour, self._grace(use))
        name = f"{subject['name'][:200].rstrip('.-')}.{hashlib.sha256(repr(about).encode()).hexdigest()[:16]}"
        if name in self._raised:
            return
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"namespace": subject["namespace"], "name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": names.NODE_AGENT, "host": self._node},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        try:
            await self._kube.create(f"/api/v1/namespaces/{subject['namespace']}/events", event)
        except ApiError as error:
            if error.status != 409:
                log.warning("cannot raise %s for %s: %s", reason, subject["name"], error)
                return
        log.info("%s/%s: %s", subject["namespace"], subject["name"], message)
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
    return f"The pod uses {amount} of GPU {use.card.index} ({use.card.uuid}) and booked {booked}."
