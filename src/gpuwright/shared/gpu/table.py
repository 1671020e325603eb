"""What is free on every node, as arrays, so that the policy can rate thousands of nodes at once."""

from collections.abc import Collection, Hashable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwright.shared.gpu.sizes import Gap, Room, Size

# Whole numbers, held as floats: those divide faster, and cannot overflow.
Amounts = NDArray[np.float32]
Flags = NDArray[np.bool_]
Indexes = NDArray[np.intp]


class Rooms(NamedTuple):
    """Some nodes' rooms. The last axis is the node. The first four have a row for each card."""

    # A node's gaps are in ascending order, after a 0 for each card that it has fewer than the others.
    free: Amounts
    idle: Flags
    percent: Amounts
    lease_units: Amounts
    cpu: Amounts
    memory: Amounts
    # A place in the table's list of models.
    model: Indexes
    card_size: Amounts

    def take(self, nodes: Indexes) -> "Rooms":
        return Rooms._make(array.take(nodes, axis=-1) for array in self)

    def fitting(self, size: Size) -> Flags:
        """Tell for each card whether the pod could take it, as :meth:`Gap.fits` does."""
        if size.whole:
            return self.idle
        is_its_kind = self.lease_units >= size.units if size.on_demand else self.lease_units == 0
        fitting: Flags = is_its_kind & (self.free >= size.units) & (self.percent >= size.percent)
        return fitting


class Table:
    def __init__(self) -> None:
        # Column 0 is an empty node, which stands for every unknown one.
        self._columns: dict[Hashable, int] = {}
        self._unused: list[int] = []
        self._rooms = Rooms(
            np.zeros((1, 1), np.float32),
            np.zeros((1, 1), bool),
            np.zeros((1, 1), np.float32),
            np.zeros((1, 1), np.float32),
            np.zeros(1, np.float32),
            np.zeros(1, np.float32),
            np.zeros(1, np.intp),
            np.zeros(1, np.float32),
        )
        self._models = {"": 0}

    def put(self, node: Hashable, room: Room) -> None:
        if node not in self._columns:
            if not self._unused:
                count = len(self._rooms.cpu)
                self._unused = list(range(2 * count - 1, count - 1, -1))
                self._rooms = Rooms._make(np.append(one, np.zeros_like(one), axis=-1) for one in self._rooms)
            self._columns[node] = self._unused.pop()
        if (missing := len(room.gaps) - len(self._rooms.free)) > 0:
            rows = ((missing, 0), (0, 0))
            self._rooms = Rooms._make(np.pad(one, rows) if one.ndim == 2 else one for one in self._rooms)
        rooms, at = self._rooms, self._columns[node]
        padding = [Gap(0)] * (len(rooms.free) - len(room.gaps))
        rooms.free[:, at], rooms.idle[:, at], rooms.percent[:, at], rooms.lease_units[:, at] = zip(
            *padding, *room.gaps, strict=True
        )
        rooms.cpu[at], rooms.memory[at], rooms.card_size[at] = room.cpu, room.memory, room.card_size
        rooms.model[at] = self._models.setdefault(room.model, len(self._models))

    def drop(self, node: Hashable) -> None:
        if node in self._columns:
            self.put(node, Room((), 0, 0))
            self._unused.append(self._columns.pop(node))

    def rooms(self, nodes: Sequence[Hashable]) -> Rooms:
        return self._rooms.take(np.fromiter(map(self._columns.get, nodes, repeat(0)), np.intp, len(nodes)))

    @property
    def everything(self) -> Rooms:
        """All the nodes, and some empty ones."""
        return self._rooms

    @property
    def models(self) -> Collection[str]:
        return self._models.keys()
