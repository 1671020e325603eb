"""The mix of pod sizes, learnt from the pods seen so far, and how much of a node that mix could use."""

from collections.abc import Sequence
from functools import lru_cache

from gpuwright.sharing.sizes import Room, Size

# Rating a node costs time for each kind, so the rare ones are left out.
_KINDS = 24
# Past this many pods all counts are halved, so that the mix follows a changing workload.
_MEMORY = 8192
_CACHED = 8192
_UNBOUNDED = 1 << 62


class Mix:
    """Kinds of pod, each with its count. It never changes, so it keeps what it has worked out."""

    def __init__(self, kinds: Sequence[tuple[Size, int]] = ()) -> None:
        self.kinds = tuple(kinds)
        self.usable = lru_cache(_CACHED)(self._usable)
        self._by_cards = lru_cache(_CACHED)(self._card_bounds)
        self._by_card = lru_cache(_CACHED)(self._card_bound)
        self._by_host = lru_cache(_CACHED)(self._host_bounds)

    def _usable(self, room: Room) -> int:
        """The free units that each kind could use, times its count. The rest are fragments."""
        pairs = zip(self._by_cards(room.cards), self._by_host(room.cpu, room.memory), strict=True)
        return sum([cards if cards < host else host for cards, host in pairs])

    def _card_bounds(self, cards: tuple[int, ...]) -> list[int]:
        return list(map(sum, zip(self._by_card(0), *map(self._by_card, cards), strict=True)))

    def _card_bound(self, free: int) -> list[int]:
        """For each kind, the units of one card that whole pods would fill."""
        return [count * (free - free % size.units) for size, count in self.kinds]

    def _host_bounds(self, cpu: int, memory: int) -> list[int]:
        """For each kind, the units that the free CPU and memory could keep busy."""
        bounds = []
        for (units, wants_cpu, wants_memory), count in self.kinds:
            by_cpu = count * units * cpu // wants_cpu if wants_cpu else _UNBOUNDED
            by_memory = count * units * memory // wants_memory if wants_memory else _UNBOUNDED
            fits = cpu >= wants_cpu and memory >= wants_memory
            bounds.append((by_cpu if by_cpu < by_memory else by_memory) if fits else 0)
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
        if self._counted > _MEMORY:
            self._sums = {
                kind: (pods // 2, cpu // pods * (pods // 2), memory // pods * (pods // 2))
                for kind, (pods, cpu, memory) in self._sums.items()
                if pods > 1
            }
            self._counted = sum(pods for pods, _, _ in self._sums.values())

    def mix(self) -> Mix:
        """The mix, renewed only once a fifth of the pods are new, since a new one starts with no cache."""
        if self._fresh * 5 > self._counted:
            commonest = sorted(self._sums.items(), key=lambda item: -item[1][0])[:_KINDS]
            self._mix = Mix(
                [(Size(kind[0], cpu // n, memory // n), n) for kind, (n, cpu, memory) in commonest]
            )
            self._fresh = 0
        return self._mix
