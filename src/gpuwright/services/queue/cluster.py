"""The queue's view of the cluster, kept up to date by watches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable

from gpuwright.services.common import team_rules
from gpuwright.services.common.agents import ReadyPods
from gpuwright.services.common.kube import NODES, PODS, Kube
from gpuwright.services.common.mirror import Mirror
from gpuwright.services.queue.history import History
from gpuwright.services.queue.meter import Meter
from gpuwright.services.queue.places import Places
from gpuwright.shared import names
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import labels_of
from gpuwright.shared.teams.ownership import team_of
from gpuwright.shared.teams.quota import Quotas
from gpuwright.shared.teams.rules import Rules

# Kueue takes over a Job that has this label.
_KUEUE = "kueue.x-k8s.io/queue-name"
_JOBS, _OURS = "/apis/batch/v1/jobs", f"{names.JOB_LABEL},!{_KUEUE}"


class View:
    def __init__(self, kube: Kube, history: History, on_pod: Callable[[KubeObject], None]) -> None:
        self.ledger, self.places = Ledger(), Places()
        self.quotas, self.meter = Quotas(self.ledger, Rules()), Meter(history, self.ledger)
        # These are all by UID. ``gpu_pods`` are the live pods with a GPU that belong to no job of ours.
        self.jobs: dict[str, KubeObject] = {}
        self.pods_of_job: defaultdict[str, dict[str, KubeObject]] = defaultdict(dict)
        self.gpu_pods: dict[str, KubeObject] = {}
        self.agents = ReadyPods(names.NODE_AGENT)
        self.changed = asyncio.Event()
        self._job_of_pod: dict[str, str] = {}
        self._on_pod = on_pod
        storage = {"key": "uid", "see": self.places.see_storage, "forget": self.places.forget_storage}
        self.mirrors = (
            Mirror(kube, NODES, key="name", see=self._see_node, forget=self._forget_node),
            Mirror(kube, PODS, key="uid", see=self._see_pod, forget=self._forget_pod),
            Mirror(kube, _JOBS, key="uid", see=self.see_job, forget=self._forget_job, labels=_OURS),
            Mirror(kube, "/api/v1/persistentvolumeclaims", **storage),  # type: ignore[arg-type]
            Mirror(kube, "/api/v1/persistentvolumes", **storage),  # type: ignore[arg-type]
            team_rules.mirror(kube, self.quotas),
        )

    def problem(self) -> str:
        reason = next((mirror.problem for mirror in self.mirrors if mirror.problem), "")
        return reason and f"The queue is not in sync with the cluster: {reason}"

    def _see_node(self, node: KubeObject) -> None:
        self.ledger.see_node(node)
        self.places.see_node(node)

    def _forget_node(self, name: str) -> None:
        self.ledger.forget_node(name)
        self.places.forget_node(name)

    def see_job(self, job: KubeObject) -> None:
        """Take in a Job. The watch can be behind the answer to our own patch."""
        about = job["metadata"]
        about.pop("managedFields", None)
        known = self.jobs.get(about["uid"], job)["metadata"]
        if team_of(about["namespace"]) and about["generation"] >= known["generation"]:
            self.jobs[about["uid"]] = job
            self.changed.set()

    def _forget_job(self, uid: str) -> None:
        self.jobs.pop(uid, None)

    def _see_pod(self, pod: KubeObject) -> None:
        about, labels = pod["metadata"], labels_of(pod)
        about.pop("managedFields", None)
        uid = about["uid"]
        self.ledger.see_pod(pod)
        self.meter.see(pod, time.time())
        self._on_pod(pod)
        self.agents.see(pod)
        held_gpu = self.gpu_pods.pop(uid, None)
        owners = [one["uid"] for one in about.get("ownerReferences", ()) if one["kind"] == "Job"]
        if owners and names.JOB_LABEL in labels and _KUEUE not in labels:
            self._job_of_pod[uid], self.pods_of_job[owners[0]][uid] = owners[0], pod
        elif self.ledger.share(uid):
            self.gpu_pods[uid] = pod
        if held_gpu or uid in self.gpu_pods or uid in self._job_of_pod:
            self.changed.set()

    def _forget_pod(self, uid: str) -> None:
        self.ledger.forget_pod(uid)
        self.meter.forget(uid, time.time())
        self.agents.forget(uid)
        if job := self._job_of_pod.pop(uid, None):
            self.pods_of_job[job].pop(uid, None)
            if not self.pods_of_job[job]:
                del self.pods_of_job[job]
        if job or self.gpu_pods.pop(uid, None):
            self.changed.set()

    def pods_of(self, job: KubeObject) -> list[KubeObject]:
        """Return a job's pods, the oldest first."""
        found = self.pods_of_job.get(job["metadata"]["uid"], {}).values()
        return sorted(found, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def pod_of(self, job_uid: str, uid: str) -> KubeObject | None:
        return self.pods_of_job.get(job_uid, {}).get(uid)
