"""Evicts a team's new pod that got its GPU without the extender, if that takes the team over its quota.

A pod gets past the extender if it names its own node, or a scheduler that does not ask us.
"""

import time

from gpuwright.services.common import events
from gpuwright.services.common.kube import Kube
from gpuwright.services.queue.cluster import View
from gpuwright.services.queue.rounds import attempt
from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of, is_leaving
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.teams.quota import Asker

OVER_QUOTA = "GPUQuotaExceeded"


class Trespass:
    """Judges each pod once. Those that ran before this service began to watch are left alone."""

    def __init__(self, kube: Kube, view: View) -> None:
        self._kube, self._view, self._began = kube, view, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._judged: set[str] = set()

    async def run(self) -> None:
        view = self._view
        self._judged &= view.gpu_pods.keys()
        new = [
            pod
            for uid, pod in view.gpu_pods.items()
            if uid not in self._judged and pod["spec"].get("nodeName")
        ]
        for pod in sorted(new, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True):
            await attempt(self._judge(pod))

    async def _judge(self, pod: KubeObject) -> None:
        who, quotas = events.PodId.of(pod), self._view.quotas
        is_old = pod["metadata"]["creationTimestamp"] < self._began
        share = quotas.ledger.share(who.uid)
        is_exempt = is_old or is_leaving(pod) or names.QUOTA_CHECKED in annotations_of(pod)
        mib = quotas.counted(share) if share and not is_exempt else 0
        if reason := quotas.refusal(Asker(who.namespace, user_of(pod) or ""), mib, who.uid):
            message = f"The pod was placed without gpuwright's extender, and is {reason}."
            name, source = events.event_name(who, who.uid), {"component": names.QUEUE}
            await events.warn(self._kube, who, name, OVER_QUOTA, message, source)
            await events.evict(self._kube, who)
        self._judged.add(who.uid)
