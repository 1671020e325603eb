"""The queue's writes to Jobs. Each fails with 409 if the Job has changed since it was seen."""

import time
from collections.abc import Mapping

from gpuwright.services.common.kube import Kube, pod_path
from gpuwright.services.queue.cluster import View
from gpuwright.services.queue.logs import Logs
from gpuwright.shared import names
from gpuwright.shared.gpu.requests import has_ended
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of, labels_of
from gpuwright.shared.kube.volumes import HOSTNAME
from gpuwright.shared.teams import jobs


class JobWrites:
    def __init__(self, kube: Kube, view: View, logs: Logs) -> None:
        self._kube, self._view, self._logs = kube, view, logs

    async def patch(self, job: KubeObject, patch: KubeObject, part: str = "") -> KubeObject:
        about = job["metadata"]
        patch = {
            **patch,
            "metadata": {**patch.get("metadata", {}), "resourceVersion": about["resourceVersion"]},
        }
        path = f"/apis/batch/v1/namespaces/{about['namespace']}/jobs/{about['name']}{part}"
        self._view.see_job(changed := await self._kube.patch(path, patch))
        return changed

    async def annotate(self, job: KubeObject, values: Mapping[str, str | None]) -> None:
        if any(annotations_of(job).get(key) != value for key, value in values.items()):
            await self.patch(job, {"metadata": {"annotations": values}})

    async def start(self, job: KubeObject, node: str, borrowed: bool) -> None:
        """Let a waiting job run. ``node`` is empty for a job without a GPU, which the scheduler places."""
        if job.get("status", {}).get("startTime"):  # While it has one, its template cannot be changed.
            job = await self.patch(job, {"status": {"startTime": None}}, "/status")
        hostname = labels_of(self._view.places.nodes[node]).get(HOSTNAME) if node else None
        template = {
            "metadata": {"labels": {names.BORROWED_LABEL: "true" if borrowed else None}},
            "spec": {"nodeSelector": {HOSTNAME: hostname}} if node else {},
        }
        marks = {jobs.ADMITTED: f"{node} {time.time():.0f}", jobs.WANTS_NODE: None, jobs.NOTICE: None}
        await self.patch(
            job, {"metadata": {"annotations": marks}, "spec": {"suspend": False, "template": template}}
        )

    async def send_back(self, job: KubeObject, reason: str) -> None:
        """Return a job to the queue. Kubernetes ends its pod, with the pod's grace period."""
        returns = str(int(annotations_of(job).get(jobs.RETURNS, "0")) + 1)
        notice = f"It went back to the queue, because {reason}."
        # The job controller may see the pod's exit code before the pod is gone. Without the mark that an
        # eviction leaves, it would then fail the job.
        mark = {"type": "DisruptionTarget", "status": "True", "reason": "ReturnedToQueue", "message": notice}
        mark["lastTransitionTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        for about in (pod["metadata"] for pod in self._view.pods_of(job) if not has_ended(pod)):
            path = pod_path(about["namespace"], about["name"])
            await self._kube.patch(f"{path}/status", {"status": {"conditions": [mark]}})
        marks = {jobs.NOTICE: notice, jobs.RETURNS: returns, jobs.ADMITTED: None}
        await self.patch(job, {"metadata": {"annotations": marks}, "spec": {"suspend": True}})
        self._logs.of(job["metadata"]["uid"]).append(f"gpuwright: {notice}\n".encode())
