"""What it costs to put a pod on each node's cards, worked out for all the nodes at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwright.shared.gpu.mix import Mix
from gpuwright.shared.gpu.sizes import Gap, Size
from gpuwright.shared.gpu.table import Amounts, Flags, Indexes, Rooms

# Arrays for this many nodes stay in the processor's cache.
_BATCH = 512


class Choices(NamedTuple):
    """The ways to place a pod. A node has one for each distinct gap that fits, or one for several cards."""

    # Each choice's place in the list of nodes.
    node: Indexes
    # A column for each choice, and a row for each thing that counts, the most important first. Lower is
    # better. The rows are the cost, then the card's gap, then the node's free units.
    keys: NDArray[np.float64]

    def best(self) -> list[int]:
        """Return the nodes that have the best choice."""
        places: list[int] = self.node[self._winners()].tolist()
        return places

    def gap(self) -> Gap:
        """Return the gap of the best choice."""
        units, idle = divmod(int(self.keys[1, self._winners()[0]]), 2)
        return Gap(units, bool(idle))

    def scores(self, nodes: int, top: int) -> list[int]:
        """Score the nodes: ``top`` for the best, one less for the next, down to 1, and 0 if no card fits."""
        order = np.lexsort(self.keys[::-1])
        order = order[np.sort(np.unique(self.node[order], return_index=True)[1])]
        ordered = self.keys[:, order]
        ranks = np.zeros(len(order), int)
        ranks[1:] = (ordered[:, 1:] != ordered[:, :-1]).any(axis=0).cumsum()
        scores = np.zeros(nodes, int)
        scores[self.node[order]] = np.maximum(top - ranks, 1)
        listed: list[int] = scores.tolist()
        return listed

    def _winners(self) -> Indexes:
        left = np.arange(len(self.node))
        for row in self.keys:
            if len(left) > 1:
                values = row[left]
                left = left[values == values.min()]
        return left


def spread(rooms: Rooms, size: Size) -> Choices:
    """Choose the cards with the most room. In a tie, prefer the emptiest node."""
    fitting = rooms.fitting(size)[::-1]
    taken = (fitting & (fitting.cumsum(axis=0) <= size.cards))[::-1]
    nodes = np.flatnonzero(taken.sum(axis=0) == size.cards)
    free = (rooms.free * taken).sum(axis=0)[nodes]
    return Choices(nodes, np.array((-free, free, -rooms.free.sum(axis=0)[nodes]), np.float64))


def pack(rooms: Rooms, size: Size, mix: Mix) -> Choices:
    """Choose the cards where the pod least reduces what the usual mix of pods could use of the node.

    Between equal costs the tighter card wins, and then the fuller node, which keeps large gaps whole.
    """
    gaps = rooms.free * 2 + rooms.idle
    taken = rooms.fitting(size).copy()
    if size.cards == 1:
        taken[1:] &= (gaps[1:] != gaps[:-1]) | ~taken[:-1]
    else:
        # The tightest cards that fit.
        counts = taken.cumsum(axis=0)
        taken &= (counts <= size.cards) & (counts[-1] >= size.cards)
    if not taken.any():
        return Choices(np.zeros(0, np.intp), np.zeros((3, 0)))
    nodes, cards = (array.reshape(-1, size.cards).T for array in taken.T.nonzero())
    keys = np.empty((3, nodes.shape[1]))
    keys[1], keys[2] = gaps[cards, nodes].sum(axis=0), rooms.free.sum(axis=0)[nodes[0]]
    costing = _Costing(rooms, size, mix, gaps)
    for start in range(0, nodes.shape[1], _BATCH):
        batch = slice(start, start + _BATCH)
        keys[0, batch] = costing.costs(nodes[0, batch], cards[:, batch])
    return Choices(nodes[0], keys)


class _Costing:
    def __init__(self, rooms: Rooms, size: Size, mix: Mix, gaps: Amounts) -> None:
        self._rooms, self._size, self._mix = rooms, size, mix
        # Many cards have the same gap, so each gap is rated once.
        codes = gaps.astype(np.intp)
        present: Flags = np.bincount(codes.ravel()) > 0
        self._gap_of = (present.cumsum() - 1)[codes]
        free, idle = np.divmod(np.flatnonzero(present), 2)
        left = np.maximum(free - (free if size.whole else size.units), 0)
        both = mix.on_cards(np.concatenate((free, left)).astype(np.float32), np.concatenate((idle, 0 * idle)))
        self._before = both[:, : len(free)]
        self._change = both[:, len(free) :] - self._before

    def costs(self, nodes: Indexes, cards: Indexes) -> NDArray[np.float64]:
        """Return the cost of each choice. ``cards`` has a column of the cards that it takes of its node."""
        rooms, size, mix = self._rooms, self._size, self._mix
        cpu, memory = rooms.cpu[nodes], rooms.memory[nodes]
        on_cards = self._before.take(self._gap_of[:, nodes], axis=1).sum(axis=1)
        lost = mix.on_nodes(on_cards, cpu, memory)
        on_cards += self._change.take(self._gap_of[cards, nodes], axis=1).sum(axis=1)
        lost -= mix.on_nodes(on_cards, np.maximum(cpu - size.cpu, 0), np.maximum(memory - size.memory, 0))
        lost *= mix.weights.take(rooms.model[nodes], axis=1)
        costs: NDArray[np.float64] = lost.sum(axis=0, dtype=np.float64)
        return costs
