"""The scheduler's part: offer nodes to the policy, take the top score, and settle ties by its own scores."""

import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuwright.sharing.policy import Policy
from gpuwright.sharing.sizes import Room, Size
from gpuwright.simulation.trace import CARD_UNITS, Node, Pod


@dataclass(frozen=True, slots=True)
class Placed:
    pod: Pod
    node: str
    # None for a pod without a share.
    card: int | None


def sample_size(nodes: int) -> int:
    """How many fitting nodes kube-scheduler looks for, unless percentageOfNodesToScore is set."""
    return min(nodes, max(100, nodes * max(5, 50 - nodes // 125) // 100))


def replay(
    nodes: Sequence[Node], pods: Iterable[Pod], policy: Policy, *, sample: bool = False
) -> list[Placed]:
    """Place the pods in order. One that fits nowhere is dropped, and none leaves."""
    cluster = _Cluster(nodes, policy, sample)
    return list(filter(None, map(cluster.schedule, pods)))


class _Cluster:
    def __init__(self, nodes: Sequence[Node], policy: Policy, sample: bool) -> None:
        self._nodes, self._policy, self._sample = nodes, policy, sample
        self._cards = [[CARD_UNITS] * node.cards for node in nodes]
        self._rooms = [Room((CARD_UNITS,) * node.cards, node.cpu, node.memory) for node in nodes]
        # Each node's free units in all, which is what the scheduler checks, and on its emptiest card.
        self._totals = [CARD_UNITS * node.cards for node in nodes]
        self._largest = [min(total, CARD_UNITS) for total in self._totals]
        self._next = 0
        # The scheduler draws lots between equals. A fixed seed makes a replay repeatable.
        self._lots = random.Random(0)

    def schedule(self, pod: Pod) -> Placed | None:
        size = pod.size
        if size.units:
            self._policy.learn(size)
        offered = self._offer(pod)
        if not offered:
            return None
        if size.units:
            rooms = self._rooms
            scores = self._policy.scores([rooms[at] for at in offered], size)
            top = max(scores)
            offered = [at for at, score in zip(offered, scores, strict=True) if score == top]
        own = [self._default_score(at, size) for at in offered]
        top = max(own)
        return self._bind(
            pod, self._lots.choice([at for at, n in zip(offered, own, strict=True) if n == top])
        )

    def _offer(self, pod: Pod) -> list[int]:
        """The nodes that pass the scheduler's filters, its sampling, and then the extender's filter."""
        units, cpu, memory = pod.size
        count, rooms, largest = len(self._nodes), self._rooms, self._largest
        free = self._totals if self._sample else largest
        found = [
            at
            for at, have in enumerate(free)
            if have >= units and rooms[at].cpu >= cpu and rooms[at].memory >= memory
        ]
        if pod.models:
            found = [at for at in found if self._nodes[at].model in pod.models]
        if not self._sample:
            return found
        if len(found) > (wanted := sample_size(count)):
            # Each search starts where the last one stopped.
            start = bisect_left(found, self._next)
            found = (found[start:] + found[:start])[:wanted]
            self._next = (found[-1] + 1) % count
        return [at for at in found if largest[at] >= units]

    def _default_score(self, at: int, size: Size) -> int:
        """kube-scheduler's least-allocated and balanced-allocation scores, added."""
        node, room = self._nodes[at], self._rooms[at]
        cpu = (room.cpu - size.cpu) / (node.cpu or 1)
        memory = (room.memory - size.memory) / (node.memory or 1)
        return int(50 * (cpu + memory)) + int(100 - 50 * abs(cpu - memory))

    def _bind(self, pod: Pod, at: int) -> Placed:
        cards, room, units = self._cards[at], self._rooms[at], pod.size.units
        card, free = None, self._policy.card_free(room, pod.size) if units else None
        if free:
            card = cards.index(free)
            cards[card] -= units
            self._totals[at], self._largest[at] = sum(cards), max(cards)
        self._rooms[at] = room.after(pod.size, free or 0)
        return Placed(pod, self._nodes[at].name, card)
