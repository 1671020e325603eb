"""Which machines to start and to park, and why. Nothing here reads a clock or a cluster."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwright.controller.autoscale import holds
from gpuwright.controller.autoscale.board import Attempt, Board
from gpuwright.controller.autoscale.members import Member, members_of, why_unusable
from gpuwright.controller.autoscale.pools import Pool
from gpuwright.controller.autoscale.records import Record
from gpuwright.controller.autoscale.snapshot import Snapshot
from gpuwright.shared import names
from gpuwright.shared.gpu.requests import priority_of
from gpuwright.shared.kube import matching, pod_facts, pods
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.teams.quota import OVER_QUOTA

# The first three are about a machine, and the others about a pod that waits.
Action = Literal["start", "park", "keep", "expect", "refuse"]


@dataclass(frozen=True)
class Decision:
    action: Action
    host: str | None
    pod: str | None
    reason: str

    def __str__(self) -> str:
        subject = self.pod if self.action in ("expect", "refuse") else self.host
        return f"{self.action} {subject}: {self.reason}"


@dataclass(frozen=True)
class Outcome:
    decisions: list[Decision]
    # Store these before any job starts. A record's phase says which job the machine needs.
    records: dict[str, Record]


def decide(pools: Sequence[Pool], snapshot: Snapshot, records: Mapping[str, Record], now: float) -> Outcome:
    turn = _Round(pools, snapshot, records, now)
    turn.start_required_machines()
    turn.place_waiting_pods()
    turn.shrink()
    return Outcome(turn.decisions, {member.name: member.record for member in turn.members})


def _format_time(moment: float) -> str:
    return time.strftime("%H:%M:%S UTC", time.gmtime(moment))


class _Round:
    def __init__(
        self, pools: Sequence[Pool], snapshot: Snapshot, records: Mapping[str, Record], now: float
    ) -> None:
        self.pools, self.snapshot, self.now = pools, snapshot, now
        self.members = members_of(pools, snapshot, records)
        self.decisions: list[Decision] = []
        # Why a Node is needed, though it may be empty now.
        self.awaited: dict[str, str] = {}
        self.by_node_name = {member.node_name: member for member in self.members}
        self.outside = [node for node in snapshot.nodes if node["metadata"]["name"] not in self.by_node_name]
        # verify's pods are gone by the time that a new Node opens, so they take no room.
        lasting = [pod for pod in snapshot.pods if pod_facts.component_of(pod) != "verify"]
        self.board = Board(
            [*self.outside, *(member.expected.node for member in self.members)],
            [*lasting, *(pod for member in self.members for pod in member.expected.pods)],
            matching.Ties(snapshot.claims, snapshot.volumes),
            pools[0].members[0].settings.placement,
        )
        self._usable_outside = [node["metadata"]["name"] for node in self.outside if not why_unusable(node)]

    def _node_names(self, status: str) -> list[str]:
        return [member.node_name for member in self.members if member.status == status]

    def _count(self, pool: Pool, *statuses: str) -> int:
        return sum(member.pool is pool and member.status in statuses for member in self.members)

    def _off_members(self, pool: Pool | None = None) -> list[Member]:
        """Return the machines that are off, in the order to start them.

        The fewest failures come first, then parked machines before new ones, then the least GPU memory.
        """
        found = [one for one in self.members if one.status == "off" and (pool is None or one.pool is pool)]
        return sorted(
            found,
            key=lambda one: (one.record.failures, one.node is None, sum(one.target.settings.pool_cards)),
        )

    def _start_blocker(self, member: Member) -> str | None:
        """Return why a machine that is off must not be started, or None if it may be."""
        pool, record = member.pool, member.record
        if member.name in pool.outside_limit:
            return f"{member.name} is outside --limit"
        if record.start_after > self.now:
            until = _format_time(record.start_after)
            return f"{member.name} failed to start, and is left alone until {until} ({record.error})"
        if member.start_unfinished:
            return None
        if member.node and member.node["spec"].get("unschedulable"):
            return f"{member.name} is cordoned"
        if self._count(pool, "running", "starting", "parking", "unusable") >= pool.maximum:
            return f"it is at its maximum of {pool.maximum}"
        return None

    def _start(self, member: Member, reason: str, pod: KubeObject | None = None) -> None:
        member.status, member.record = "starting", member.record.but(phase="starting", idle_since=None)
        self.decisions.append(Decision("start", member.name, pod_facts.name_of(pod) if pod else None, reason))

    def start_required_machines(self) -> None:
        """Start the machines that are needed even if no pod is pending.

        These have an unfinished start or a bound pod, or their pool is below its minimum.
        """
        for member in self._off_members():
            bound = next(filter(pod_facts.is_demand, self.snapshot.pods_on(member.node_name)), None)
            if member.start_unfinished and not self._start_blocker(member):
                self._start(member, f"its Node has the taint {names.PARKED} without the label")
            elif bound and not self._start_blocker(member):
                self._start(member, f"{pod_facts.name_of(bound)} is bound to it", bound)
        for pool in self.pools:
            for member in self._off_members(pool):
                too_few = self._count(pool, "running", "starting") < pool.minimum
                if too_few and not self._start_blocker(member):
                    self._start(member, f"the pool {pool.name} is below its minimum of {pool.minimum}")

    def place_waiting_pods(self) -> None:
        """Place the pending pods, in the scheduler's order.

        Once a pod is refused, its replicas are refused for the same reason and are not tried.
        """
        waiting = sorted(
            filter(pod_facts.is_demand, [*self.snapshot.pods_on(""), *self.snapshot.queued]),
            key=lambda pod: (
                -priority_of(pod),
                pod["metadata"].get("creationTimestamp", ""),
                pod_facts.name_of(pod),
            ),
        )
        refused: dict[str, str] = {}
        for pod in waiting:
            key = _replica_key(pod)
            if reason := refused.get(key) or self._place(pod):
                refused[key] = reason
                self.decisions.append(Decision("refuse", None, pod_facts.name_of(pod), reason))

    def _place(self, pod: KubeObject) -> str | None:
        """Find a node for the pod and return None, or return why no machine is started for it."""
        attempt, title = Attempt(self.board, pod), pod_facts.name_of(pod)
        scheduled = pods.condition(pod, "PodScheduled")
        if "unbound immediate PersistentVolumeClaims" in scheduled.get("message", ""):
            return "it waits for a volume, which no machine would bring"
        if OVER_QUOTA in scheduled.get("message", ""):
            return "it is over its quota, which no machine would change"
        if (nominated := pod["status"].get("nominatedNodeName")) in self.board.nodes:
            place, reason = nominated, "it is next in line on {}"
        elif place := attempt.best([*self._usable_outside, *self._node_names("running")]):
            reason = "{} has room for it, so the scheduler has yet to retry, or another rule holds it back"
        elif place := attempt.best(self._node_names("starting")):
            reason = "it fits on {}, which is starting"
        elif scheduled.get("reason") != "Unschedulable":
            return "no scheduler has given up on it yet"
        elif not pod_facts.wants_gpu(pod) and any(map(attempt.may_use, self.outside)):
            return "it asks for no GPU, and may run outside the pools"
        else:
            for member in self._off_members():
                if not attempt.obstacle(member.node_name) and not self._start_blocker(member):
                    attempt.take(member.node_name)
                    self._start(
                        member, f"{title} fits on it, and on no node that is running or starting", pod
                    )
                    return None
            return "; ".join(f"pool {pool.name}: {self._why_not(pool, attempt)}" for pool in self.pools)
        attempt.take(place)
        self.awaited.setdefault(place, f"{title} is waiting, and fits on it")
        host = self.by_node_name[place].name if place in self.by_node_name else None
        self.decisions.append(Decision("expect", host, title, reason.format(place)))
        return None

    def _why_not(self, pool: Pool, attempt: Attempt) -> str:
        """Return why the pool's suitable machines cannot be used, or else why none is suitable."""
        own = [member for member in self.members if member.pool is pool]
        obstacles = {member.name: attempt.obstacle(member.node_name) for member in own}
        reasons = [
            self._start_blocker(one)
            if one.status == "off"
            else f"{one.name} would do, but {self._state(one)}"
            for one in own
            if not obstacles[one.name]
        ]
        off_members = self._off_members(pool)
        reasons = reasons or [obstacles[member.name] for member in off_members or own]
        distinct = list(dict.fromkeys(filter(None, reasons)))
        return ", or ".join(distinct[:3]) + " (and it has no machine left to start)" * (not off_members)

    @staticmethod
    def _state(member: Member) -> str:
        unusable = member.status == "unusable" and member.node and why_unusable(member.node)
        return unusable or f"it is {'being parked' if member.status == 'parking' else member.status}"

    def shrink(self) -> None:
        """Park the machines that are not needed, longest idle first.

        In a tie, the machine that is last in the inventory goes first.
        """
        started = {decision.host for decision in self.decisions if decision.action == "start"}
        backwards = self.members[::-1]
        for member in sorted(backwards, key=lambda one: one.record.idle_since or self.now):
            record = member.record
            if member.name in started or member.name in member.pool.outside_limit:
                continue
            if member.status == "off":
                if record.phase == "stranded" and record.stop_after <= self.now:
                    member.record = record.but(phase="abandoning")
                    self.decisions.append(
                        Decision("park", member.name, None, "it could not be stopped before")
                    )
            elif reason := self._reason_to_keep(member):
                self.decisions.append(Decision("keep", member.name, None, reason))
            else:
                since = _format_time(member.record.idle_since or self.now)
                member.status, member.record = "parking", member.record.but(phase="parking")
                self.decisions.append(
                    Decision("park", member.name, None, f"nothing has needed it since {since}")
                )

    def _reason_to_keep(self, member: Member) -> str | None:
        node, record, pool = member.node, member.record, member.pool
        member.record = record.but(idle_since=None)
        if node is None or member.status != "running":
            return self._state(member)
        if need := holds.reason_to_keep(node, self.snapshot) or self.awaited.get(member.node_name):
            return need
        since = self.now if record.idle_since is None else min(record.idle_since, self.now)
        member.record = record.but(idle_since=since)
        if self._count(pool, "running") <= pool.minimum:
            return f"the pool {pool.name} is at its minimum of {pool.minimum}"
        if (due := since + member.target.settings.pool_quiet_seconds) > self.now:
            return f"it is idle, and its quiet period ends at {_format_time(due)}"
        if record.stop_after > self.now:
            return (
                f"parking it failed, and is tried again at {_format_time(record.stop_after)} ({record.error})"
            )
        if self.snapshot.locked:
            return "a gpuwright run holds the cluster's lock"
        return holds.blocking_budget(node, self.snapshot) or self._relocate_pods(member, node)

    def _relocate_pods(self, member: Member, node: KubeObject) -> str | None:
        """Book another node for each pod that would be evicted.

        If a pod fits on none, return that as the reason to keep the machine.
        """
        others = [
            *self._usable_outside,
            *(place for place in self._node_names("running") if place != member.node_name),
        ]
        for pod in holds.pods_to_evict(node, self.snapshot):
            attempt = Attempt(self.board, pod)
            if not (place := attempt.best(others)):
                return f"no other node could take {pod_facts.name_of(pod)}"
            attempt.take(place)
            self.awaited.setdefault(place, f"{pod_facts.name_of(pod)} would move to it")
        return None


def _replica_key(pod: KubeObject) -> str:
    """Return a key that is equal for replicas, which differ only in the name of their token's volume."""
    spec = {key: value for key, value in pod["spec"].items() if key not in ("volumes", "containers")}
    asks = [(one.get("resources"), one.get("ports")) for one in pod["spec"]["containers"]]
    volumes = pod["spec"].get("volumes") or ()
    claims = [
        one.get("persistentVolumeClaim") or ("ephemeral" in one and pod_facts.name_of(pod)) for one in volumes
    ]
    state = pods.condition(pod, "PodScheduled").get("reason"), pod["status"].get("nominatedNodeName")
    return json.dumps(
        [pod["metadata"]["namespace"], pod_facts.labels_of(pod), spec, asks, claims, state], sort_keys=True
    )
