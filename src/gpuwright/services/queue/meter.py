"""Turns the pods that hold GPUs, and the node agents' readings, into usage history."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpuwright.services.queue.history import History, Use
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.requests import has_ended
from gpuwright.shared.gpu.shares import Share, share_of
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.jobs import seconds
from gpuwright.shared.teams.ownership import team_of
from gpuwright.shared.teams.quota import mib_of

# A longer time between two counts is a gap: a pod may have come and gone unseen.
GAP_SECONDS = 45
# Kubernetes cuts its times down to whole seconds, which loses half a second on average.
_CUT_OFF = 0.5

# By a card's UUID, the answer of its node's agent.
Readings = Mapping[str, Mapping[str, Any]]


@dataclass
class _Holding:
    share: Share
    start: float
    end: float | None = None


class Meter:
    """Counts each pod from its bind to its end."""

    def __init__(self, history: History, ledger: Ledger) -> None:
        self._history, self._ledger = history, ledger
        self._holdings: dict[str, _Holding] = {}

    def see(self, pod: KubeObject, now: float) -> None:
        share = share_of({**pod, "status": {**pod.get("status", {}), "phase": "Running"}})
        if share is None or not share.node:
            return
        was_live = share.uid in self._holdings
        holding = self._holdings.setdefault(share.uid, _Holding(share, _bound_at(pod)))
        holding.share = share
        if has_ended(pod) and holding.end is None:
            # The GPU is free for others only now, some seconds after the container's end.
            # The container's end has to do if we were not watching.
            ended = min(_ended_at(pod) or holding.start, now)
            holding.end = now if was_live and now - ended < GAP_SECONDS else ended

    def forget(self, uid: str, now: float) -> None:
        if (holding := self._holdings.get(uid)) and holding.end is None:
            holding.end = now

    def count(self, readings: Readings, now: float) -> None:
        """Store the use since the last count, whichever process made that one."""
        since = self._history.counted_until()
        if since is not None and now <= since:  # The clock was set back.
            return
        is_gap = since is not None and now - since > GAP_SECONDS
        uses = [
            use
            for holding in self._holdings.values()
            for use in self._uses(holding, since or now, now, {} if is_gap else readings)
        ]
        self._history.add(uses, now, is_gap)
        self._holdings = {uid: one for uid, one in self._holdings.items() if one.end is None or one.end > now}

    def _uses(self, holding: _Holding, since: float, now: float, readings: Readings) -> Iterator[Use]:
        share, supply = holding.share, self._ledger.supply(holding.share.node)
        period = max(since, holding.start), min(now, holding.end or now)
        owner = team_of(share.namespace) or "", share.user or f"({share.namespace})"
        indexes = {card.uuid: str(card.index) for card in supply.cards}
        if not share.cards:
            yield Use(*owner, share.node, "", *period, mib_of(share.size, supply))
        for uuid in share.cards:
            reading, mib = readings.get(uuid, {}), mib_of(share.size._replace(cards=1), supply, [uuid])
            used = reading.get("pods", {}).get(f"{share.namespace}/{share.name}")
            yield Use(
                *owner, share.node, indexes.get(uuid, ""), *period, mib, used, reading.get("busy_percent")
            )


def _bound_at(pod: KubeObject) -> float:
    bound = pods.condition(pod, "PodScheduled").get("lastTransitionTime")
    return seconds(bound or pod["metadata"]["creationTimestamp"]) + _CUT_OFF


def _ended_at(pod: KubeObject) -> float | None:
    """Return when the kubelet saw the last container end, or else the time of its last word on the pod."""
    status = pod["status"]
    ends = [
        one["state"].get("terminated", {}).get("finishedAt") for one in status.get("containerStatuses", ())
    ]
    times = [*filter(None, ends)] or [one.get("lastTransitionTime") for one in status.get("conditions", ())]
    return max((seconds(time) + _CUT_OFF for time in times if time), default=None)
