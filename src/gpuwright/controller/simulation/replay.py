"""A simulated scheduler. It takes the policy's best node, and breaks ties with kube-scheduler's scores."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuwright.controller.simulation.trace import CARD_UNITS, Node, Pod
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.sizes import Room, Size

# Indexes into the list of nodes.
_Indexes = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Placed:
    pod: Pod
    node: str
    # None for a pod without a share.
    card: int | None


def sample_size(nodes: int) -> int:
    """Return how many fitting nodes kube-scheduler looks for, unless percentageOfNodesToScore is set."""
    return min(nodes, max(100, nodes * max(5, 50 - nodes // 125) // 100))


def replay(
    nodes: Sequence[Node], pods: Iterable[Pod], policy: Policy, *, sample: bool = False
) -> list[Placed]:
    """Place the pods in order. A pod that fits nowhere is dropped, and no placed pod ever ends."""
    cluster = _Cluster(nodes, policy, sample)
    return list(filter(None, map(cluster.schedule, pods)))


class _Cluster:
    def __init__(self, nodes: Sequence[Node], policy: Policy, sample: bool) -> None:
        self._nodes, self._policy, self._sample = nodes, policy, sample
        self._cards = [[CARD_UNITS] * node.cards for node in nodes]
        self._rooms = [Room((CARD_UNITS,) * node.cards, node.cpu, node.memory) for node in nodes]
        # A number for each state that a node has been in, so that the policy rates equal nodes once.
        self._numbers: dict[Room, int] = {}
        # Each node's total free units, which the scheduler checks, and the free units of its emptiest card.
        self._totals, self._largest = np.zeros((2, len(nodes)), np.int64)
        self._cpu, self._memory, self._states = np.zeros((3, len(nodes)), np.int64)
        for at, room in enumerate(self._rooms):
            self._record(at, room)
        self._all_cpu, self._all_memory = np.maximum(self._cpu, 1), np.maximum(self._memory, 1)
        self._next = 0
        # The scheduler breaks ties at random. A fixed seed makes a replay repeatable.
        self._random = random.Random(0)

    def schedule(self, pod: Pod) -> Placed | None:
        size = pod.size
        if size.units:
            self._policy.learn(size)
        offered = self._offer(pod)
        if not len(offered):
            return None
        if size.units:
            _, firsts, alike = np.unique(self._states[offered], return_index=True, return_inverse=True)
            scores = np.array(self._policy.scores([self._rooms[at] for at in offered[firsts].tolist()], size))
            offered = offered[scores[alike] == scores.max()]
        own = self._default_scores(offered, size)
        return self._bind(pod, self._random.choice(offered[own == own.max()].tolist()))

    def _offer(self, pod: Pod) -> _Indexes:
        """Return the nodes that pass the scheduler's filters and sampling, then the extender's filter."""
        units, cpu, memory = pod.size
        passes = (self._totals >= units) & (self._cpu >= cpu) & (self._memory >= memory)
        if pod.models:
            passes &= np.array([node.model in pod.models for node in self._nodes], bool)
        found = np.flatnonzero(passes)
        if self._sample and len(found) > (wanted := sample_size(len(self._nodes))):
            # Each search starts where the last one stopped.
            found = np.roll(found, -found.searchsorted(self._next))[:wanted]
            self._next = (found[-1] + 1) % len(self._nodes)
        offered: _Indexes = found[self._largest[found] >= units]
        return offered

    def _default_scores(self, offered: _Indexes, size: Size) -> NDArray[np.float64]:
        """Return the sum of kube-scheduler's least-allocated and balanced-allocation scores."""
        cpu = (self._cpu[offered] - size.cpu) / self._all_cpu[offered]
        memory = (self._memory[offered] - size.memory) / self._all_memory[offered]
        scores: NDArray[np.float64] = np.trunc(50 * (cpu + memory)) + np.trunc(100 - 50 * abs(cpu - memory))
        return scores

    def _bind(self, pod: Pod, at: int) -> Placed:
        cards, room, units = self._cards[at], self._rooms[at], pod.size.units
        card, free = None, self._policy.card_free(room, pod.size) if units else None
        if free:
            card = cards.index(free)
            cards[card] -= units
        self._record(at, room.after(pod.size, free or 0))
        return Placed(pod, self._nodes[at].name, card)

    def _record(self, at: int, room: Room) -> None:
        self._rooms[at] = room
        self._states[at] = self._numbers.setdefault(room, len(self._numbers))
        self._totals[at], self._largest[at] = sum(room.cards), max(room.cards, default=0)
        self._cpu[at], self._memory[at] = room.cpu, room.memory
