"""A simulated scheduler. It takes the policy's best node, and breaks ties with kube-scheduler's scores."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuwright.controller.simulation.trace import Node, Pod
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.sizes import Gap, Room, Size

# Indexes into the list of nodes.
_Indexes = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Placed:
    pod: Pod
    node: str
    # The indexes of its cards, and the units that it takes of them in all.
    cards: tuple[int, ...]
    units: int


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
        # Each node's gaps, by the index of the card. Every node offers both shares and whole cards.
        self._gaps = [[Gap(node.units, idle=True)] * node.cards for node in nodes]
        self._rooms = [Room((), 0, 0)] * len(nodes)
        # A number for each state that a node has been in, so that the policy rates equal nodes once.
        self._numbers: dict[Room, int] = {}
        self._models = np.array([node.model for node in nodes])
        # What the scheduler counts as free. It keeps separate totals for shares and for whole cards.
        self._units = np.array([node.cards * node.units for node in nodes], np.int64)
        self._whole = np.array([node.cards for node in nodes], np.int64)
        self._cpu, self._memory, self._states = np.zeros((3, len(nodes)), np.int64)
        for at, node in enumerate(nodes):
            self._record(at, node.cpu, node.memory)
        self._all_cpu, self._all_memory = np.maximum(self._cpu, 1), np.maximum(self._memory, 1)
        self._next = 0
        # The scheduler breaks ties at random. A fixed seed makes a replay repeatable.
        self._random = random.Random(0)

    def schedule(self, pod: Pod) -> Placed | None:
        size = pod.size
        offered = self._offer(size)
        if size.on_gpu:
            self._policy.learn(size)
            _, firsts, alike = np.unique(self._states[offered], return_index=True, return_inverse=True)
            offered = offered[np.isin(alike, self._policy.best(offered[firsts].tolist(), size))]
        if not len(offered):
            return None
        own = self._default_scores(offered, size)
        return self._bind(pod, self._random.choice(offered[own == own.max()].tolist()))

    def _offer(self, size: Size) -> _Indexes:
        """Return the nodes that pass the scheduler's filters and sampling."""
        passes = (self._cpu >= size.cpu) & (self._memory >= size.memory)
        passes &= self._whole >= size.cards if size.whole else self._units >= size.total
        if size.models:
            passes &= np.isin(self._models, list(size.models))
        found = np.flatnonzero(passes)
        if self._sample and len(found) > (wanted := sample_size(len(self._nodes))):
            # Each search starts where the last one stopped.
            found = np.roll(found, -found.searchsorted(self._next))[:wanted]
            self._next = (found[-1] + 1) % len(self._nodes)
        return found

    def _default_scores(self, offered: _Indexes, size: Size) -> NDArray[np.float64]:
        """Return the sum of kube-scheduler's least-allocated and balanced-allocation scores."""
        cpu = (self._cpu[offered] - size.cpu) / self._all_cpu[offered]
        memory = (self._memory[offered] - size.memory) / self._all_memory[offered]
        scores: NDArray[np.float64] = np.trunc(50 * (cpu + memory)) + np.trunc(100 - 50 * abs(cpu - memory))
        return scores

    def _bind(self, pod: Pod, at: int) -> Placed:
        gaps, room, size = self._gaps[at], self._rooms[at], pod.size
        cards: list[int] = []
        for gap in self._policy.gaps(room, size) if size.on_gpu else ():
            cards.append(next(card for card, its in enumerate(gaps) if its == gap and card not in cards))
        units = sum(gaps[card].units if size.whole else size.units for card in cards)
        for card in cards:
            gaps[card] = gaps[card].after(size)
        self._units[at] -= size.total
        self._whole[at] -= size.cards * size.whole
        self._record(at, room.cpu - size.cpu, room.memory - size.memory)
        return Placed(pod, self._nodes[at].name, tuple(sorted(cards)), units)

    def _record(self, at: int, cpu: int, memory: int) -> None:
        node = self._nodes[at]
        self._rooms[at] = room = Room(tuple(sorted(self._gaps[at])), cpu, memory, node.model, node.units)
        self._states[at] = self._numbers.setdefault(room, len(self._numbers))
        self._cpu[at], self._memory[at] = cpu, memory
        self._policy.table.put(at, room)
