"""One round of the queue: which jobs start, which borrowers give way, and why the others wait.

This is a pure function of the cluster's state. docs/teams.md states its rules.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.teams.board import Board
from gpuwright.shared.teams.order import Entry, Member, Past, fair_order
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.teams.quota import Quotas, mib_of
from gpuwright.shared.teams.rules import TeamRule

# At most one node in this many is kept for waiting jobs.
_NODES_PER_KEPT_NODE = 8

_Request = tuple[Size, frozenset[str]]


class Cause(StrEnum):
    NO_TEAM = "no_team"
    MEMBER_QUOTA = "member_quota"
    TEAM_QUOTA = "team_quota"
    ROOM = "room"
    # No node that takes it now could hold it, even with no job there.
    NO_NODE = "no_node"
    # Its room is found, and the pods there are ending.
    LEAVING = "leaving"


class Start(NamedTuple):
    entry: Entry
    node: str
    borrowed: bool


class Wait(NamedTuple):
    entry: Entry
    cause: Cause
    # What it would count for.
    mib: int
    # The node that is kept or emptied for it, if any.
    node: str = ""
    # Whether it would start if there were one more node.
    wants_node: bool = False


@dataclass
class Decision:
    starts: list[Start] = field(default_factory=list)
    # The UIDs of the borrowers that are now within their quota.
    promotions: list[str] = field(default_factory=list)
    # The UIDs of the borrowers that must give way, each with the entry that needs the room.
    evictions: dict[str, Entry] = field(default_factory=dict)
    # In the order of the queue.
    waits: list[Wait] = field(default_factory=list)
    # The UIDs of the pods that have room now, which their scheduler has yet to use.
    pods_with_room: list[str] = field(default_factory=list)


def decide(
    quotas: Quotas,
    jobs: Sequence[Entry],
    pods: Sequence[Entry],
    started: Mapping[str, float],
    past: Past,
) -> Decision:
    """Decide about the ``jobs`` that wait or borrow. ``pods`` are other pods without a node, oldest first.

    ``started`` has the start time of each running job.
    """
    board = Board(quotas.ledger, started)
    try:
        return _Round(quotas, board, started).run(jobs, pods, past)
    finally:
        board.clear()


class _Tally:
    """MiB by team and by person. What is borrowed counts for the person alone."""

    def __init__(self) -> None:
        self.teams, self.members = Counter[str](), Counter[Member]()

    def add(self, member: Member, mib: int, borrowed: bool = False) -> None:
        self.members[member] += mib
        self.teams[member[0]] += mib * (not borrowed)

    def member_has_room(self, team: TeamRule, member: Member, mib: int) -> bool:
        return team.member_mib is None or not member[1] or self.members[member] + mib <= team.member_mib

    def team_has_room(self, team: TeamRule, member: Member, mib: int) -> bool:
        return self.teams[member[0]] + mib <= team.mib

    def has_room(self, team: TeamRule, member: Member, mib: int) -> bool:
        return self.team_has_room(team, member, mib) and self.member_has_room(team, member, mib)


class _Round:
    def __init__(self, quotas: Quotas, board: Board, started: Mapping[str, float]) -> None:
        self._quotas, self._rules, self._ledger, self._board = quotas, quotas.rules, quotas.ledger, board
        self._decision = Decision()
        # What is held or set aside, and the part of it that no job's end will free.
        self._held, self._lasting = _Tally(), _Tally()
        self._current = Counter[Member]()
        for team in self._rules.teams:
            for share in self._ledger.held_in(namespace_of(team)):
                member, mib = (share.namespace, share.user), quotas.counted(share)
                self._held.add(member, mib, share.borrowed)
                self._current[member] += mib * (not share.borrowed)
                if share.uid not in started:
                    self._lasting.add(member, mib)
        self._all_nodes = frozenset(self._ledger.nodes())
        # Nodes that are kept for a waiting job. Only borrowers start on the first, and none on the second.
        self._kept: set[str] = set()
        self._kept_for_borrowers: set[str] = set()
        # Room only shrinks during a round, so a request that has failed is not tried again.
        self._no_room: set[tuple[Size, frozenset[str], bool]] = set()
        self._worth_waiting: dict[_Request, list[str]] = {}
        self._sizes: dict[_Request, dict[int, frozenset[str]]] = {}

    def run(self, jobs: Sequence[Entry], pods: Sequence[Entry], past: Past) -> Decision:
        for pod in pods:
            self._make_room_for_pod(pod)
        ordered = fair_order(jobs, past, self._current, self._rules, self._mib)
        waits = [wait for entry in ordered if (wait := self._within_quota(entry))]
        waits = [left for wait in waits if (left := self._borrowing(wait))]
        self._decision.waits = list(map(self._with_wish, waits))
        return self._decision

    def _by_size(self, entry: Entry) -> dict[int, frozenset[str]]:
        """Return the entry's nodes by what it counts for there. Whole cards differ in size."""
        request = entry.share.size, entry.nodes
        if request not in self._sizes:
            nodes = entry.nodes or self._all_nodes
            counts = {node: mib_of(entry.share.size, self._ledger.supply(node)) for node in nodes}
            self._sizes[request] = {
                mib: frozenset(node for node in entry.nodes if counts[node] == mib)
                for mib in sorted(set(counts.values()))
            }
        return self._sizes[request]

    def _mib(self, entry: Entry) -> int:
        """Return the least that the entry can count for."""
        return self._quotas.counted(entry.share) if entry.share.node else next(iter(self._by_size(entry)), 0)

    def _could_run(self, entry: Entry) -> list[str]:
        request = entry.share.size, entry.nodes
        if request not in self._worth_waiting:
            self._worth_waiting[request] = list(self._board.worth_waiting_for(*request))
        return self._worth_waiting[request]

    def _claim(self, entry: Entry, team: TeamRule | None, closed: set[str]) -> tuple[str, bool] | None:
        """Take room within the quota, from borrowers if need be. Return its node, and whether it is free."""
        size, board = entry.share.size, self._board
        for mib, nodes in self._by_size(entry).items():
            if team and not self._held.has_room(team, entry.member, mib):
                break
            if (size, nodes, False) in self._no_room:
                continue
            free = board.with_room(size, nodes - closed)
            if found := (free, []) if free else board.after_evictions(size, nodes - closed):
                node, victims = found
                board.take(entry.share, node, victims)
                self._decision.evictions |= dict.fromkeys((victim.uid for victim in victims), entry)
                self._held.add(entry.member, mib)
                return node, bool(free)
            self._no_room.add((size, nodes, False))
        return None

    def _make_room_for_pod(self, pod: Entry) -> None:
        """A workspace, a kernel or a plain pod cannot wait in the queue, so it comes before all jobs."""
        if found := self._claim(pod, self._rules.team_in(pod.share.namespace), set()):
            self._lasting.add(pod.member, self._mib(pod))
            self._decision.pods_with_room += [pod.share.uid] * found[1]

    def _within_quota(self, entry: Entry) -> Wait | None:
        share, member, mib = entry.share, entry.member, self._mib(entry)
        team = self._rules.team_in(share.namespace)
        if share.node:
            stays = share.node not in self._kept and not self._board.is_leaving(share)
            if team and stays and self._held.team_has_room(team, member, mib):
                self._held.teams[share.namespace] += mib
                self._board.promote(share)
                self._decision.promotions.append(share.uid)
            return None
        if team is None:
            return Wait(entry, Cause.NO_TEAM, mib)
        if found := self._claim(entry, team, self._kept):
            if not found[1]:
                return Wait(entry, Cause.LEAVING, mib, found[0])
            self._decision.starts.append(Start(entry, found[0], False))
            return None
        # A job keeps its place only if the end of other jobs is enough to let it start.
        can_start = bool(self._could_run(entry)) and self._lasting.member_has_room(team, member, mib)
        if not self._held.member_has_room(team, member, mib):
            self._held.members[member] += mib * can_start
            return Wait(entry, Cause.MEMBER_QUOTA, mib)
        if not self._held.team_has_room(team, member, mib):
            self._held.teams[share.namespace] += mib * (
                can_start and self._lasting.team_has_room(team, member, mib)
            )
            return Wait(entry, Cause.TEAM_QUOTA, mib)
        if not can_start:
            return Wait(entry, Cause.NO_NODE, mib)
        self._held.add(member, mib)
        return Wait(entry, Cause.ROOM, mib, self._keep_node(entry, self._kept), wants_node=True)

    def _keep_node(self, entry: Entry, kept: set[str]) -> str:
        nodes = [node for node in self._could_run(entry) if node not in kept]
        if not nodes or len(kept) >= max(len(self._all_nodes) // _NODES_PER_KEPT_NODE, 1):
            return ""
        kept.add(node := self._board.soonest_free(nodes))
        return node

    def _borrowing(self, wait: Wait) -> Wait | None:
        """Start a job on idle room, if it may borrow. That includes the nodes that are kept for others."""
        entry, size, member = wait.entry, wait.entry.share.size, wait.entry.member
        team = self._rules.team_in(entry.share.namespace)
        if not (
            team and team.may_borrow and entry.may_borrow and wait.cause in (Cause.TEAM_QUOTA, Cause.ROOM)
        ):
            return wait
        # A job that waits for room has its part of its owner's quota already.
        set_aside = wait.mib if wait.cause == Cause.ROOM else 0
        for mib, nodes in self._by_size(entry).items():
            if (size, nodes, True) in self._no_room:
                continue
            if not (mib == set_aside or self._held.member_has_room(team, member, mib - set_aside)):
                return wait
            if node := self._board.with_room(size, nodes - self._kept_for_borrowers):
                self._board.take(replace(entry.share, borrowed=True), node)
                self._held.members[member] += mib - set_aside
                self._decision.starts.append(Start(entry, node, True))
                return None
            self._no_room.add((size, nodes, True))
        if not self._lasting.team_has_room(team, member, wait.mib):  # It can only ever run by borrowing.
            return wait._replace(node=self._keep_node(entry, self._kept_for_borrowers))
        return wait

    def _with_wish(self, wait: Wait) -> Wait:
        """Mark the further jobs that one more node would let start, as far as their quotas reach."""
        entry, team = wait.entry, self._rules.team_in(wait.entry.share.namespace)
        if team is None or wait.cause not in (Cause.NO_NODE, Cause.TEAM_QUOTA):
            return wait
        borrows = team.may_borrow and entry.may_borrow
        has_room = self._held.member_has_room if borrows else self._held.has_room
        if not has_room(team, entry.member, wait.mib):
            return wait
        self._held.add(entry.member, wait.mib)
        return wait._replace(wants_node=True)
