"""How a node's cards are connected, from `nvidia-smi topo -m`, and which of them work best together."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, islice

from gpuwright.shared.gpu.cards import SharedCard

QUERY = ("nvidia-smi", "topo", "-m")
# Paths over PCIe, slowest first: between NUMA nodes, within one, through the CPU's host bridge, through
# several switches, and through one. Any NVLink is faster, and NV<n> is a bond of n links.
_PCIE = ("SYS", "NODE", "PHB", "PXB", "PIX")
_ROW = re.compile(r"^GPU(\d+)[ \t]+(.*)", re.MULTILINE)
# This covers every choice among 12 cards, and every choice of up to 4 among 16.
_MOST_CHOICES = 2000


def parse(output: str) -> dict[int, str]:
    """Return, by card index, the card's path to each card in the order of indexes, such as "X NV4 SYS"."""
    rows = {int(index): rest.split() for index, rest in _ROW.findall(output)}
    # Columns for network cards and CPUs follow those for the GPUs.
    paths = {index: cells[: len(rows)] for index, cells in rows.items()}
    if sorted(paths) != list(range(len(paths))) or any(row[i : i + 1] != ["X"] for i, row in paths.items()):
        return {}
    return {index: " ".join(row) for index, row in paths.items()}


def best_connected(
    required: Sequence[SharedCard], optional: Sequence[SharedCard], count: int
) -> tuple[list[SharedCard], tuple[int, int]]:
    """Add ``optional`` cards to the ``required`` ones, up to ``count``. Return them, and their quality.

    The slowest path between two of them counts first, and then the sum of all paths. In a tie, the cards
    that are left over keep their best paths.
    """
    cards = [*required, *optional]
    chosen, quality = _choose(tuple((card.index, card.links) for card in cards), len(required), count)
    return sorted((cards[place] for place in chosen), key=lambda card: card.index), quality


@lru_cache(maxsize=1024)
def _choose(
    cards: tuple[tuple[int, str], ...], required: int, count: int
) -> tuple[tuple[int, ...], tuple[int, int]]:
    by_index = [dict(enumerate(map(_speed, links.split()))) for _, links in cards]
    speeds = [[row.get(index, 0) for index, _ in cards] for row in by_index]
    to_optional = [sum(row[required:]) for row in speeds]

    def quality(chosen: Sequence[int]) -> tuple[int, int]:
        paths = [speeds[one][other] for one, other in combinations(chosen, 2)]
        return min(paths, default=0), sum(paths)

    additions = islice(combinations(range(required, len(cards)), count - required), _MOST_CHOICES)
    best = max(
        ((*range(required), *added) for added in additions),
        key=lambda chosen: (quality(chosen), -sum(to_optional[place] for place in chosen)),
    )
    return best, quality(best)


def _speed(path: str) -> int:
    """Rank a path. An unknown one is 0."""
    if bond := re.fullmatch(r"NV([0-9]{1,3})", path):
        return len(_PCIE) + int(bond[1])
    return _PCIE.index(path) + 1 if path in _PCIE else 0
