"""A pod's best card on each node, worked out for all the nodes at once. Nothing is kept between pods."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwright.shared.gpu.mix import Amounts, Mix
from gpuwright.shared.gpu.sizes import Room, Size


class Choices(NamedTuple):
    """``fits`` has an entry for each node, and the others one for each node that fits. Lower is better."""

    fits: NDArray[np.bool_]
    cost: Amounts
    # Between equal costs the tighter card wins, and then the fuller node, which keeps large gaps whole.
    card_free: Amounts
    node_cost: Amounts

    def scores(self, top: int) -> list[int]:
        """Score the nodes: ``top`` for the best, one less for the next, down to 1, and 0 if no card fits."""
        keys = np.array((self.node_cost, self.card_free, self.cost))
        order = np.lexsort(keys)
        ordered = keys[:, order]
        ranks = np.zeros(len(order), int)
        ranks[order[1:]] = (ordered[:, 1:] != ordered[:, :-1]).any(axis=0).cumsum()
        scores = np.zeros(len(self.fits), int)
        scores[self.fits] = np.maximum(top - ranks, 1)
        listed: list[int] = scores.tolist()
        return listed


class _Nodes:
    """The nodes with a card that fits the pod, as arrays.

    All cards are in one array, node after node, and each node's are sorted by free units.
    """

    def __init__(self, rooms: Sequence[Room], units: int) -> None:
        fitting = [room.cards[-1] >= units if room.cards else False for room in rooms]
        self.fits = np.array(fitting, bool)
        kept = list(compress(rooms, fitting))
        cards = [room.cards for room in kept]
        self.counts = np.fromiter(map(len, cards), int)
        self.starts = self.counts.cumsum() - self.counts
        self.free = np.fromiter(chain.from_iterable(cards), np.float64, self.counts.sum())
        self.totals = np.add.reduceat(self.free, self.starts)
        self.cpu = np.array([room.cpu for room in kept], np.float64)
        self.memory = np.array([room.memory for room in kept], np.float64)


def spread(rooms: Sequence[Room], size: Size) -> Choices:
    """Choose the card with the most room. In a tie, prefer the emptiest node."""
    nodes = _Nodes(rooms, size.units)
    most = nodes.free[nodes.starts + nodes.counts - 1]
    return Choices(nodes.fits, -most, most, -nodes.totals)


def pack(rooms: Sequence[Room], size: Size, mix: Mix) -> Choices:
    """Choose the card where the pod least reduces what the usual mix of pods could use of the node."""
    nodes = _Nodes(rooms, size.units)
    units, cpu, memory = map(float, size)
    # Of a node's cards with the same free amount, only one is a candidate.
    distinct = np.ones(len(nodes.free), bool)
    distinct[1:] = nodes.free[1:] != nodes.free[:-1]
    distinct[nodes.starts] = True
    candidates = distinct & (nodes.free >= units)
    free = nodes.free[candidates]
    owners = np.arange(len(nodes.counts)).repeat(nodes.counts)[candidates]

    # Many cards have the same free amount, so each amount is rated once.
    amounts, amount_of = np.unique(nodes.free, return_inverse=True)
    by_card = mix.card_bounds(amounts)
    by_cards = np.add.reduceat(by_card.take(amount_of, axis=1), nodes.starts, axis=1)
    before = np.minimum(by_cards, mix.host_bounds(nodes.cpu, nodes.memory)).sum(axis=0)
    after = (mix.card_bounds(amounts - units) - by_card).take(amount_of[candidates], axis=1)
    after += by_cards.take(owners, axis=1)
    by_host = mix.host_bounds(np.maximum(nodes.cpu - cpu, 0), np.maximum(nodes.memory - memory, 0))
    costs = before[owners] - np.minimum(after, by_host.take(owners, axis=1), out=after).sum(axis=0)

    firsts = owners.searchsorted(np.arange(len(nodes.counts)))
    least = np.minimum.reduceat(costs, firsts)
    tightest = np.minimum.reduceat(np.where(costs == least[owners], free, np.inf), firsts)
    return Choices(nodes.fits, least, tightest, nodes.totals)
