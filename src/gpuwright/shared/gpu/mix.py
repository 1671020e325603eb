"""The mix of pod sizes, learnt from the pods seen so far, and how many such pods a node could still take."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.gpu.table import Amounts, Flags, Rooms, Table

# Rating a node costs time for each kind, so the rare ones are left out.
_KINDS = 32
# Past this many pods all counts are halved, so that the mix follows a changing workload.
_MAX_COUNTED = 8192
# The part of its worth that a slot keeps when CPU or memory is short for it. A leaner pod may still use it.
KEPT_WHEN_SHORT = 0.2
# A node's slots are counted in whole steps of this many to a slot, so that equal costs compare equal.
_STEPS = 256


class Kind(NamedTuple):
    size: Size
    # The number of its pods, by the models that they accept.
    pods: Mapping[frozenset[str], int]


class Mix:
    """Kinds of pod, and how many slots a node has for each. A slot is what one pod takes of one card.

    Every array has a row for each kind.
    """

    def __init__(self, kinds: Sequence[Kind], table: Table) -> None:
        self.kinds = tuple(kinds)
        sizes = np.array([kind.size[:5] for kind in kinds], np.float32).reshape(-1, 5, 1)
        units, self._cpu, self._memory, self._cards, whole = sizes.swapaxes(0, 1)
        self._whole, self._several = np.flatnonzero(whole), np.flatnonzero(self._cards > 1)
        self._units = np.where(whole, np.float32("inf"), units)
        # What one slot is worth, with a column for each of the table's models.
        self.weights = self._weigh(table)

    def on_cards(self, free: Amounts, idle: Flags) -> Amounts:
        """Return each card's slots."""
        slots: Amounts = np.floor(free / self._units)
        slots[self._whole] = idle
        # A pod on several cards takes one slot of each.
        slots[self._several] = np.minimum(slots[self._several], 1)
        return slots

    def on_nodes(self, on_cards: Amounts, cpu: Amounts, memory: Amounts) -> Amounts:
        """Return each node's slots in _STEPS, from the sum over its cards and its free CPU and memory."""
        with np.errstate(divide="ignore", invalid="ignore"):
            # fmin leaves out a resource that the kind does not request.
            pods: Amounts = np.fmin(cpu / self._cpu, memory / self._memory)
        fits = ~(pods < 1)
        if len(self._several):
            on_cards = np.floor(on_cards / self._cards) * self._cards
            pods *= self._cards
        slots: Amounts = np.fmin(on_cards, pods)
        slots *= (1 - KEPT_WHEN_SHORT) * _STEPS
        slots += on_cards * (KEPT_WHEN_SHORT * _STEPS)
        np.rint(slots, out=slots)
        slots *= fits
        return slots

    def _weigh(self, table: Table) -> Amounts:
        """Weigh each kind's slots by its number of pods, and by how scarce its slots and its models are."""
        rooms, models = table.everything, table.models
        on_cards = reduce(np.add, map(self.on_cards, rooms.free, rooms.idle))
        free = np.bincount(rooms.model, rooms.free.sum(axis=0), len(models))
        # What all cards of a model would offer if only their free memory counted, and what they do offer.
        unbroken = free / self._units
        unbroken[self._whole] = np.bincount(rooms.model, _in_cards(rooms), len(models))
        weights = np.zeros((len(self.kinds), len(models)), np.float32)
        for row, (kind, slots) in enumerate(
            zip(self.kinds, self.on_nodes(on_cards, rooms.cpu, rooms.memory) / _STEPS, strict=True)
        ):
            left = np.bincount(rooms.model, slots, len(models))
            for wanted, count in kind.pods.items():
                accepted = np.array([model in wanted or not wanted for model in models])
                scarce_slots = (unbroken[row, accepted].sum() + 1) / (left[accepted].sum() + 1)
                scarce_models = (free.sum() + 1) / (free[accepted].sum() + 1)
                weights[row, accepted] += count * scarce_slots * scarce_models
        # A large card has more slots for shares, but is worth no more than a small one. Otherwise it would be
        # spared until pods without a GPU, which prefer empty nodes, had taken its node's CPU.
        sizes = np.ones(len(models), np.float32)
        np.maximum.at(sizes, rooms.model, rooms.card_size)
        usual = rooms.card_size.sum() / max(np.count_nonzero(rooms.card_size), 1)
        weights[np.isfinite(self._units[:, 0])] *= usual / sizes
        return weights


def _in_cards(rooms: Rooms) -> Amounts:
    """Return each node's free units, counted in cards of the size of its largest."""
    cards: Amounts = rooms.free.sum(axis=0) / np.maximum(rooms.card_size, 1)
    return cards


class _Tally:
    """The pods of one kind, and their CPU and memory in all."""

    def __init__(self) -> None:
        self.by_models = Counter[frozenset[str]]()
        self.pods = self.cpu = self.memory = 0

    def halve(self) -> None:
        self.by_models = +Counter({models: pods // 2 for models, pods in self.by_models.items()})
        left = self.by_models.total()
        self.cpu, self.memory = self.cpu // self.pods * left, self.memory // self.pods * left
        self.pods = left


class Census:
    """Counts pods by kind: the same request for GPUs, and CPU and memory within the same power of eight."""

    def __init__(self) -> None:
        self._tallies: dict[Size, _Tally] = {}
        self._counted = self._fresh = 0
        self._mix = Mix((), Table())

    def count(self, size: Size) -> None:
        # Pods on several cards are too few to tell apart by more than their cards.
        cpu, memory = (
            (one.bit_length() - 1) // 3 if size.cards == 1 else 0 for one in (size.cpu, size.memory)
        )
        kind = Size(size.units, cpu, memory, size.cards, size.whole)
        tally = self._tallies.get(kind) or self._tallies.setdefault(kind, _Tally())
        tally.by_models[size.models] += 1
        tally.pods, tally.cpu, tally.memory = tally.pods + 1, tally.cpu + size.cpu, tally.memory + size.memory
        self._counted += 1
        self._fresh += 1
        if self._counted > _MAX_COUNTED:
            for tally in self._tallies.values():
                tally.halve()
            self._tallies = {kind: tally for kind, tally in self._tallies.items() if tally.pods}
            self._counted = sum(tally.pods for tally in self._tallies.values())

    def mix(self, table: Table) -> Mix:
        """Return the mix, for the nodes in the table.

        It is updated only once a fifth of the pods are new, so it seldom changes between a score and a bind.
        """
        if self._fresh * 5 > self._counted or self._mix.weights.shape[1] != len(table.models):
            kinds = [
                Kind(kind._replace(cpu=one.cpu // one.pods, memory=one.memory // one.pods), one.by_models)
                for kind, one in sorted(self._tallies.items(), key=lambda item: -item[1].pods)[:_KINDS]
            ]
            self._mix, self._fresh = Mix(kinds, table), 0
        return self._mix
