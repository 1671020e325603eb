"""Follows the jobs' pods: stores their output, ends a job that cannot go on, and records how each ended."""

import asyncio
import functools
from collections import defaultdict

from gpuwright.services.common.kube import Kube, pod_path
from gpuwright.services.queue import collector
from gpuwright.services.queue.cluster import View
from gpuwright.services.queue.logs import Logs
from gpuwright.services.queue.rounds import attempt
from gpuwright.services.queue.writes import JobWrites
from gpuwright.shared.gpu.requests import has_ended
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of
from gpuwright.shared.teams import jobs

_BAD_SETUP = ("CreateContainerConfigError", "CreateContainerError")


class Endings:
    def __init__(self, kube: Kube, view: View, writes: JobWrites, logs: Logs) -> None:
        self._kube, self._view, self._writes, self._logs = kube, view, writes, logs
        # Both are by the pod's UID.
        self._collecting: dict[str, asyncio.Task[None]] = {}
        self._pulls: defaultdict[str, pods.PullWatch] = defaultdict(pods.PullWatch)

    def is_complete(self, job: KubeObject) -> bool:
        """Tell whether the job has ended, and all its output is stored."""
        return jobs.EXIT_CODE in annotations_of(job) and not self._view.pods_of(job)

    async def run(self) -> None:
        for job in list(self._view.jobs.values()):
            own = self._view.pods_of(job)
            unread = [pod for pod in own if not self._collect(job, pod)]
            if not jobs.is_ending(job):
                await attempt(self._end_if_hopeless(job, own))
            elif jobs.is_finished(job) and not unread:
                await attempt(self._finish(job, own))

    def _collect(self, job: KubeObject, pod: KubeObject) -> bool:
        """Start to store the pod's output. Return True once all of it is stored."""
        job_uid, uid = job["metadata"]["uid"], pod["metadata"]["uid"]
        log = self._logs.of(job_uid)
        if log.marks.get(uid) == collector.DONE:
            return True
        if uid not in self._collecting and (collector.has_output(pod) or has_ended(pod)):
            current = functools.partial(self._view.pod_of, job_uid, uid)
            self._collecting[uid] = task = asyncio.create_task(
                collector.collect(self._kube, log, uid, current)
            )
            task.add_done_callback(lambda _: self._collected(uid))
        return False

    def _collected(self, uid: str) -> None:
        del self._collecting[uid]
        self._view.changed.set()

    async def _end_if_hopeless(self, job: KubeObject, own: list[KubeObject]) -> None:
        """A pod that can never start would hold its GPU for ever. One past its time must not be replaced."""
        for pod in own:
            uid, waiting = pod["metadata"]["uid"], pods.waiting_states(pod)
            self._pulls[uid].see(pod)
            if pod["status"].get("reason") == "DeadlineExceeded":
                code, reason = jobs.outcome(job, pod)
            elif self._pulls[uid].given_up or any(state.get("reason") in _BAD_SETUP for state in waiting):
                said = [
                    f"{state.get('reason')}: {state['message']}" for state in waiting if "message" in state
                ]
                code, reason = 1, f"it could not start: {'; '.join(said)}"
            else:
                if not waiting:
                    del self._pulls[uid]
                continue
            del self._pulls[uid]
            await self._writes.patch(job, jobs.ending_patch({jobs.EXIT_CODE: str(code), jobs.ENDING: reason}))
            return

    async def _finish(self, job: KubeObject, own: list[KubeObject]) -> None:
        """Record the outcome, and delete the pods. Even an ended pod keeps its volumes from being deleted."""
        if jobs.EXIT_CODE not in annotations_of(job):
            code, reason = jobs.outcome(job, own[-1] if own else None)
            await self._writes.annotate(job, {jobs.EXIT_CODE: str(code), jobs.ENDING: reason or None})
        for about in (pod["metadata"] for pod in own if "deletionTimestamp" not in pod["metadata"]):
            await self._kube.delete(pod_path(about["namespace"], about["name"]))
