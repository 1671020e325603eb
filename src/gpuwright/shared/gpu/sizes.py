"""What a pod takes and what a node has left, in the resources that placement weighs."""

from typing import NamedTuple


class Size(NamedTuple):
    """What a pod asks for. ``cpu`` is in thousandths of a core, and ``memory`` in MiB of main memory."""

    # The share of each card. It is 0 for whole cards.
    units: int
    cpu: int = 0
    memory: int = 0
    cards: int = 1
    whole: bool = False
    # The values of the Node's model label that the pod accepts. Empty means any.
    models: frozenset[str] = frozenset()

    @property
    def on_gpu(self) -> bool:
        return bool(self.units) or self.whole

    @property
    def total(self) -> int:
        """The pod's aliyun.com/gpu-mem."""
        return self.units * self.cards


class Gap(NamedTuple):
    """What is free on one card. ``idle`` means that nobody holds it, and that a pod can get it whole."""

    units: int
    idle: bool = False

    def fits(self, size: Size) -> bool:
        return self.idle if size.whole else self.units >= size.units

    def after(self, size: Size) -> "Gap":
        return Gap(0 if size.whole else self.units - size.units)


class Room(NamedTuple):
    """What is free on a node. Nodes in the same state compare equal."""

    # One for each card, in ascending order.
    gaps: tuple[Gap, ...]
    cpu: int
    memory: int
    model: str = ""
    # The units of its largest card.
    card_size: int = 0
