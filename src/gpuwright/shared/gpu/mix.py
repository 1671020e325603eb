"""The mix of pod sizes, learnt from the pods seen so far, and how much of a node that mix could use."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuwright.shared.gpu.sizes import Size

# Whole numbers, held as floats: those are exact below 2**53, divide faster, and cannot overflow.
Amounts = NDArray[np.float64]

# Rating a node costs time for each kind, so the rare ones are left out.
_KINDS = 24
# Past this many pods all counts are halved, so that the mix follows a changing workload.
_MAX_COUNTED = 8192


class Mix:
    """Kinds of pod, each with its count.

    A kind can use the lesser of two bounds on a node: what the cards allow, and what the CPU and memory
    allow. Each bound has a row for each kind and a column for each card or node, in units times the count.
    """

    def __init__(self, kinds: Sequence[tuple[Size, int]] = ()) -> None:
        self.kinds = tuple(kinds)
        columns = np.array([(*size, count) for size, count in kinds], np.float64).reshape(-1, 4, 1)
        self._units, self._cpu, self._memory, counts = columns.swapaxes(0, 1)
        self._weights = self._units * counts

    def card_bounds(self, free: Amounts) -> Amounts:
        """Return the units of each card that whole pods would fill."""
        bounds: Amounts = np.floor(free / self._units) * self._weights
        return bounds

    def host_bounds(self, cpu: Amounts, memory: Amounts) -> Amounts:
        """Return the units that each node's free CPU and memory could keep busy."""
        bounds = np.full((len(self.kinds), len(cpu)), np.inf)
        for free, wanted in ((cpu, self._cpu), (memory, self._memory)):
            bound = self._weights * free
            bound /= np.maximum(wanted, 1)
            bound *= free >= wanted
            bound[wanted[:, 0] == 0] = np.inf
            np.minimum(bounds, bound, out=bounds)
        np.floor(bounds, out=bounds)
        return bounds


class Census:
    """Counts pods by kind: the same share, and CPU and memory within the same power of two."""

    def __init__(self) -> None:
        # For each kind: the number of pods, and their CPU and memory in all.
        self._sums: dict[tuple[int, int, int], tuple[int, int, int]] = {}
        self._counted = self._fresh = 0
        self._mix = Mix()

    def count(self, size: Size) -> None:
        kind = (size.units, size.cpu.bit_length(), size.memory.bit_length())
        pods, cpu, memory = self._sums.get(kind, (0, 0, 0))
        self._sums[kind] = (pods + 1, cpu + size.cpu, memory + size.memory)
        self._counted += 1
        self._fresh += 1
        if self._counted > _MAX_COUNTED:
            self._sums = {
                kind: (pods // 2, cpu // pods * (pods // 2), memory // pods * (pods // 2))
                for kind, (pods, cpu, memory) in self._sums.items()
                if pods > 1
            }
            self._counted = sum(pods for pods, _, _ in self._sums.values())

    def mix(self) -> Mix:
        """Return the mix.

        It is updated only once a fifth of the pods are new, so it seldom changes between a score and a bind.
        """
        if self._fresh * 5 > self._counted:
            commonest = sorted(self._sums.items(), key=lambda item: -item[1][0])[:_KINDS]
            self._mix = Mix(
                [(Size(kind[0], cpu // n, memory // n), n) for kind, (n, cpu, memory) in commonest]
            )
            self._fresh = 0
        return self._mix
