"""What a pod takes and what a node has left, in the three resources that placement weighs."""

from typing import NamedTuple


class Size(NamedTuple):
    """Units of one card, thousandths of a core, and MiB of main memory."""

    units: int
    cpu: int = 0
    memory: int = 0


class Room(NamedTuple):
    """What is free on a node. Nodes in the same state compare equal, so they share cached results."""

    # The free units of each card, in ascending order.
    cards: tuple[int, ...]
    cpu: int
    memory: int

    def after(self, size: Size, free: int) -> "Room":
        """Return what is left once a pod is on a card that had ``free`` units."""
        cards = list(self.cards)
        if size.units:
            cards[cards.index(free)] -= size.units
            cards.sort()
        return Room(tuple(cards), max(self.cpu - size.cpu, 0), max(self.memory - size.memory, 0))
