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
    # Its compute ratio on each card, or 0 if it names none.
    percent: int = 0
    on_demand: bool = False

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
    percent: int = 0
    # The largest share of an on-demand card. It is 0 for any other card.
    lease_units: int = 0

    def fits(self, size: Size) -> bool:
        if size.whole:
            return self.idle
        is_its_kind = size.units <= self.lease_units if size.on_demand else not self.lease_units
        return is_its_kind and self.units >= size.units and self.percent >= size.percent

    def after(self, size: Size) -> "Gap":
        return Gap(
            0 if size.whole else self.units - size.units, False, self.percent - size.percent, self.lease_units
        )


class Room(NamedTuple):
    """What is free on a node. Nodes in the same state compare equal."""

    # One for each card, in ascending order.
    gaps: tuple[Gap, ...]
    cpu: int
    memory: int
    model: str = ""
    # The units of its largest card.
    card_size: int = 0
