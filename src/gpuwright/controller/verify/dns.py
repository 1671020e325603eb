"""Waits for the cluster's DNS. CoreDNS does not tolerate a new Node's taint, so it may start last."""

import time
from collections import defaultdict

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.verify.model import Failed
from gpuwright.shared import progress
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll

# Stop waiting once no DNS pod has been ready or starting for this long.
_PATIENCE_SECONDS = 120


def require(cluster: Cluster, timeout: float) -> None:
    """Wait for one ready DNS pod. Return at once if no pod has the usual label."""
    found: list[KubeObject] = []
    pulls: defaultdict[str, pods.PullWatch] = defaultdict(pods.PullWatch)
    last_progress = time.monotonic()

    def ready() -> bool | None:
        nonlocal last_progress
        found[:] = cluster.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")
        if not found or any(map(pods.is_ready, found)):
            return True
        progress.waiting_for(f"CoreDNS: {pods.why_not_running(found[0])}")
        if any(pulls[pod["metadata"]["name"]].is_starting(pod) for pod in found):
            last_progress = time.monotonic()
        return False if time.monotonic() - last_progress > _PATIENCE_SECONDS else None

    if not poll(ready, timeout):
        raise Failed("dns", f"CoreDNS has no ready pod: {pods.why_not_running(found[0])}")
