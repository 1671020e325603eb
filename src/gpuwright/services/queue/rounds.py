"""Gathers what one round of the queue needs, and carries its decision out."""

import logging
import time
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from gpuwright.services.common.kube import ApiError, Kube, pod_path
from gpuwright.services.queue.cluster import View
from gpuwright.services.queue.writes import JobWrites
from gpuwright.shared import names
from gpuwright.shared.gpu.requests import has_ended, request_fault
from gpuwright.shared.gpu.shares import Share, share_of
from gpuwright.shared.kube import pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of, is_demand, labels_of
from gpuwright.shared.teams import jobs
from gpuwright.shared.teams.board import cards_for
from gpuwright.shared.teams.order import Entry, Member, Past
from gpuwright.shared.teams.ownership import user_of
from gpuwright.shared.teams.queue import Decision, Start, decide
from gpuwright.shared.teams.quota import OVER_QUOTA

log = logging.getLogger(__name__)

# How long a pod may leave the room that was found for it unused. A rule that we do not know holds it back.
PLACING_SECONDS = 30
# How long a job then stays away from that node.
AVOIDING_SECONDS = 120


@dataclass
class _Input:
    entries: list[Entry] = field(default_factory=list)
    # These two are by the UID of a claim: that of the job's pod, or of the job until its pod is bound.
    started: dict[str, float] = field(default_factory=dict)
    jobs: dict[str, KubeObject] = field(default_factory=dict)
    # The claims of jobs that were started, and whose pods are not bound yet.
    coming: list[Share] = field(default_factory=list)
    starts: dict[Member, list[tuple[float, float]]] = field(default_factory=dict)
    without_gpu: list[KubeObject] = field(default_factory=list)


async def attempt(write: Awaitable[object]) -> None:
    """Make one write. If it fails, a later round sees the same need again."""
    try:
        await write
    except (ApiError, OSError) as error:
        if getattr(error, "status", None) not in (404, 409):
            log.warning("%s", error)


class Rounds:
    def __init__(self, kube: Kube, view: View, writes: JobWrites) -> None:
        self._kube, self._view, self._writes = kube, view, writes
        self.decision = Decision()
        # By UID: since when a started job has had no bound pod, and since when another pod has had room.
        self._unplaced: dict[str, float] = {}
        self._with_room: dict[str, float] = {}
        # By a job's UID and a node: until when.
        self._avoided: dict[tuple[str, str], float] = {}

    async def run(self, recent: Mapping[Member, float]) -> None:
        view, now, given = self._view, time.time(), _Input()
        self._avoided = {key: until for key, until in self._avoided.items() if until > now}
        try:
            for job in view.jobs.values():
                self._take_in(job, given)
            others = list(self._waiting_pods(now))
            self.decision = decision = decide(
                view.quotas, given.entries, others, given.started, Past(now, recent, given.starts)
            )
        finally:
            for booking in given.coming:
                view.ledger.release(booking)
        self._unplaced = {one.uid: self._unplaced.get(one.uid, now) for one in given.coming}
        newly = [uid for uid in decision.pods_with_room if uid not in self._with_room]
        self._with_room = {
            uid: since
            for uid, since in (dict.fromkeys(newly, now) | self._with_room).items()
            if uid in decision.pods_with_room or (uid in view.gpu_pods and now - since > PLACING_SECONDS)
        }
        for write in self._writes_for(decision, given, newly, now):
            await attempt(write)

    def _take_in(self, job: KubeObject, given: _Input) -> None:
        view, uid, marks = self._view, job["metadata"]["uid"], annotations_of(job)
        node, _, admitted = marks.get(jobs.ADMITTED, "").partition(" ")
        start, submitted = float(admitted or 0), jobs.seconds(job["metadata"]["creationTimestamp"])
        given.starts.setdefault((job["metadata"]["namespace"], user_of(job) or ""), []).append(
            (submitted, start)
        )
        live = [pod for pod in view.pods_of(job) if not has_ended(pod)]
        if job["spec"].get("suspend") or jobs.is_ending(job):
            for pod in live:  # The job controller is about to delete them.
                view.ledger.see_pod({**pod, "metadata": {"deletionTimestamp": "", **pod["metadata"]}})
            if jobs.is_waiting(job) and not live and not job.get("status", {}).get("active"):
                self._take_in_waiting(job, given)
            return
        bound = [share for pod in live if (share := view.ledger.share(pod["metadata"]["uid"])) and share.node]
        for share in bound:
            given.started[share.uid], given.jobs[share.uid] = start, job
            given.entries += [Entry(share, submitted, frozenset())] * share.borrowed
        is_over = not live and any(view.pods_of(job))
        if node and not (bound or is_over) and (share := share_of(pod := jobs.pod_of(job))):
            cards = cards_for(view.ledger.account(node), share.size) or ()
            booking = replace(share, node=node, cards=cards, borrowed=names.BORROWED_LABEL in labels_of(pod))
            view.ledger.reserve(booking)
            given.coming.append(booking)
            given.started[uid], given.jobs[uid] = start, job

    def _take_in_waiting(self, job: KubeObject, given: _Input) -> None:
        about, pod = job["metadata"], jobs.pod_of(job)
        if (share := share_of(pod)) is None:
            given.without_gpu.append(job)
            return
        nodes = frozenset() if request_fault(pod) else self._view.places.open_to(pod)
        if avoided := {node for uid, node in self._avoided if uid == about["uid"]}:
            nodes -= avoided
        may_borrow = jobs.NEVER_BORROW not in annotations_of(job)
        given.entries.append(Entry(share, jobs.seconds(about["creationTimestamp"]), nodes, may_borrow))
        given.jobs[share.uid] = job

    def _waiting_pods(self, now: float) -> Iterator[Entry]:
        view = self._view
        waiting = [
            pod for pod in view.gpu_pods.values() if not pod["spec"].get("nodeName") and is_demand(pod)
        ]
        for pod in sorted(waiting, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            uid = pod["metadata"]["uid"]
            share, is_stuck = view.ledger.share(uid), now - self._with_room.get(uid, now) > PLACING_SECONDS
            if share and share.priority >= 0 and not (is_stuck or request_fault(pod)):
                yield Entry(share, 0, view.places.open_to(pod))

    def _writes_for(
        self, decision: Decision, given: _Input, newly_with_room: list[str], now: float
    ) -> Iterator[Awaitable[object]]:
        for uid, needy in decision.evictions.items():
            whose = f" of {needy.share.user}" * bool(needy.share.user)
            reason = f"its GPU was borrowed, and {needy.share.name}{whose} needs it"
            yield self._writes.send_back(given.jobs[uid], reason)
        for uid in decision.promotions:
            yield self._patch_pod(uid, {"labels": {names.BORROWED_LABEL: None}})
        for uid in newly_with_room:  # A changed quota is no reason for the scheduler to try a pod again.
            if OVER_QUOTA in pods.condition(self._view.gpu_pods.get(uid, {}), "PodScheduled").get(
                "message", ""
            ):
                yield self._patch_pod(uid, {"annotations": {"gpuwright.io/touched": str(now)}})
        for entry, node, borrowed in _one_per_node(decision.starts, {one.node for one in given.coming}):
            yield self._writes.start(given.jobs[entry.share.uid], node, borrowed)
        for job in given.without_gpu:
            yield self._writes.start(job, "", False)
        for booking in (one for one in given.coming if one.uid not in decision.evictions):
            job = given.jobs[booking.uid]
            if booking.node not in self._view.places.open_to(jobs.pod_of(job)):
                yield self._writes.send_back(job, f"{booking.node} takes no new pods")
            elif now - self._unplaced[booking.uid] > PLACING_SECONDS:
                yield self._give_up_node(job, booking.node, now)
        for wait in decision.waits:
            wish = {jobs.WANTS_NODE: "true" if wait.wants_node else None}
            yield self._writes.annotate(given.jobs[wait.entry.share.uid], wish)

    async def _patch_pod(self, uid: str, metadata: KubeObject) -> None:
        if share := self._view.ledger.share(uid):
            await self._kube.patch(
                pod_path(share.namespace, share.name), {"metadata": {**metadata, "uid": uid}}
            )

    async def _give_up_node(self, job: KubeObject, node: str, now: float) -> None:
        live = [pod for pod in self._view.pods_of(job) if not has_ended(pod)]
        verdict = pods.condition(live[-1], "PodScheduled") if live else {}
        if live and verdict.get("reason") != "Unschedulable":
            return  # The scheduler or the extender is down, so no other node would be better.
        self._avoided[job["metadata"]["uid"], node] = now + AVOIDING_SECONDS
        cause = verdict.get("message", "Kubernetes made no pod. `gpuwright why` says why").rstrip(".")
        await self._writes.send_back(job, f"it could not start on {node}: {cause}")


def _one_per_node(starts: list[Start], busy: set[str]) -> Iterator[Start]:
    """Yield at most one start for each node. The extender may choose other cards than the round assumed."""
    for start in starts:
        if start.node not in busy:
            busy.add(start.node)
            yield start
