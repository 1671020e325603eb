"""Waits for a DaemonSet's or a Deployment's new pods, and says why they are not ready."""

import time
from collections import defaultdict

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.planning.model import AwaitPods
from gpuwright.shared import progress
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift, pods
from gpuwright.shared.kube.actions import workload_pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.polling import poll
from gpuwright.shared.redact import redact

# Stop waiting once a pod has been missing, unschedulable or unable to pull its image for this long.
_PATIENCE_SECONDS = 120
_CRASHES = 3


def wait(cluster: Cluster, wanted: AwaitPods, timeout: float) -> None:
    stamp, problem = drift.stamp_of(wanted.workload["spec"]["template"]), ""
    last_progress, fewest = time.monotonic(), len(wanted.nodes or [None])

    stuck: list[KubeObject] = []
    pulls: defaultdict[str, pods.PullWatch] = defaultdict(pods.PullWatch)

    def done() -> bool | None:
        nonlocal problem, last_progress, fewest
        current = [pod for pod in workload_pods(cluster, wanted.workload) if drift.stamp_of(pod) == stamp]
        by_place = {pod["spec"].get("nodeName") if wanted.nodes is not None else None: pod for pod in current}
        places = wanted.nodes if wanted.nodes is not None else [None]
        late = {place: by_place.get(place) for place in places if not _is_ready(by_place.get(place))}
        if not late:
            return True
        starting = [pod for pod in late.values() if pod and pulls[pod["metadata"]["name"]].is_starting(pod)]
        if len(late) < fewest or starting:
            last_progress, fewest = time.monotonic(), len(late)
        problem = "\n".join(
            f"  {place or 'its pod'}: {pods.why_not_running(pod) if pod else 'no pod was created'}"
            for place, pod in list(late.items())[:5]
        )
        progress.waiting_for(problem.partition("\n")[0].strip())
        stuck[:] = [pod for pod in late.values() if pod]
        crashing = any(pod and pods.restarts(pod) >= _CRASHES for pod in late.values())
        return False if crashing or time.monotonic() - last_progress > _PATIENCE_SECONDS else None

    if not poll(done, timeout):
        for metadata in (pod["metadata"] for pod in stuck[:1]):
            log = cluster.run("logs", "--namespace", metadata["namespace"], metadata["name"], "--tail=8").out
            problem += f"\nThe last log lines of {metadata['name']}:\n{log.strip()}" * bool(log)
        raise GpuwrightError(f"{drift.title(wanted.workload)} did not become ready:\n{redact(problem)}")


def _is_ready(pod: KubeObject | None) -> bool:
    return pod is not None and pods.is_ready(pod)
