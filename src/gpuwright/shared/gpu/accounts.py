"""One node's account: who holds each card, and what is left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from gpuwright.shared import names
from gpuwright.shared.gpu.amounts import allocatable
from gpuwright.shared.gpu.cards import UNIT_MIB, SharedCard, published_cards
from gpuwright.shared.gpu.offer import expected_units
from gpuwright.shared.gpu.shares import Share
from gpuwright.shared.gpu.sizes import Gap, Room, Size

# Far above any real card. It keeps the policy's arithmetic exact whatever a Node publishes.
_MOST_ROOM = 2**16


class Supply(NamedTuple):
    """What a Node offers to pods."""

    cards: Sequence[SharedCard] = ()
    cpu: int = 0
    memory: int = 0
    model: str = ""
    # Its nvidia.com/gpu, if another device plugin offers them. We do not know which cards its pods get.
    other_gpus: int = 0
    # Whether our device plugin serves it.
    ours: bool = False
    mode: str = ""
    # The memory behind one of its ``other_gpus``.
    other_gpu_mib: int = 0

    @classmethod
    def of(cls, node: dict[str, Any]) -> Self:
        cards, labels = published_cards(node), node["metadata"].get("labels") or {}
        ours = bool(cards) or labels.get(names.SHARE_LABEL) == "true"
        return cls(
            cards,
            allocatable(node, "cpu"),
            allocatable(node, "memory"),
            labels.get(names.MODEL_LABEL, ""),
            0 if ours else allocatable(node, names.WHOLE_GPU),
            ours,
            labels.get(names.MODE_LABEL, ""),
            _labelled_mib(labels),
        )


def _labelled_mib(labels: dict[str, str]) -> int:
    """Return a card's size in whole GiB, as our device plugin would offer it, divided by its time slices."""
    size, slices = labels.get(names.MEMORY_LABEL, "").removesuffix("MiB"), labels.get(names.SLICES_LABEL, "1")
    if not (size.isdecimal() and slices.isdecimal() and int(size) and int(slices)):
        return 0
    return expected_units(int(size), UNIT_MIB) * UNIT_MIB // int(slices)


@dataclass(frozen=True, slots=True)
class CardAccount:
    card: SharedCard
    shares: tuple[Share, ...]
    # What a new pod can safely book: nothing on an unhealthy card, and less while any pod's card is unknown.
    gap: Gap

    @property
    def booked(self) -> int:
        return sum(share.units_of(self.card) for share in self.shares)


@dataclass(frozen=True, slots=True)
class NodeAccount:
    cards: tuple[CardAccount, ...]
    # Pods on the node whose cards are not known, such as those that named the node themselves.
    unplaced: tuple[Share, ...]
    room: Room
    other_gpus: int = 0

    def shares(self) -> list[Share]:
        """Return each pod's claim once."""
        return list(dict.fromkeys([*(share for each in self.cards for share in each.shares), *self.unplaced]))

    def free(self) -> list[int]:
        """Return the units that new pods can get of each card.

        That can be less than its gap. The scheduler subtracts the shares on an unhealthy card from the total
        of the healthy ones, and refuses a pod for which that total is too small.
        """
        spare = -sum(share.size.total for share in self.unplaced)
        for each in self.cards:
            shared = sum(share.size.units for share in each.shares)
            if each.card.healthy:
                spare += max(each.card.units - shared, 0)
            elif not each.card.withheld:
                spare -= shared
        free = [0] * len(self.cards)
        for place in sorted(range(len(free)), key=lambda place: -self.cards[place].gap.units):
            free[place] = max(min(self.cards[place].gap.units, spare), 0)
            spare -= free[place]
        return free

    def totals_allow(self, size: Size) -> bool:
        """Tell whether the node as a whole has enough free. The scheduler checks that before the cards."""
        return size.cards <= self.free_gpus() if size.whole else size.total <= sum(self.free())

    @property
    def gpus(self) -> int:
        """The nvidia.com/gpu that the node has, held or not."""
        return self.other_gpus or sum(each.card.whole for each in self.cards)

    @property
    def booked_gpus(self) -> int:
        return sum(share.size.cards for share in self.shares() if share.size.whole)

    def free_gpus(self) -> int:
        """Return the nvidia.com/gpu that new pods can get. The scheduler's total limits that too."""
        if self.other_gpus:
            return max(self.other_gpus - self.booked_gpus, 0)
        listed = sum(
            any(share.size.whole for share in each.shares)
            if each.card.withheld
            else each.card.healthy and each.card.whole
            for each in self.cards
        )
        return max(min(sum(gap.idle for gap in self.room.gaps), listed - self.booked_gpus), 0)


def balance(supply: Supply, shares: Iterable[Share]) -> NodeAccount:
    """Return a node's account, with each share on its cards."""
    held: dict[str, list[Share]] = {card.uuid: [] for card in supply.cards}
    unplaced: list[Share] = []
    cpu, memory = supply.cpu, supply.memory
    for share in shares:
        named = share.cards or [card.uuid for card in supply.cards if str(card.index) == share.index]
        known = [held[uuid] for uuid in named if uuid in held]
        for holders in known if known and (share.granted or len(known) == share.size.cards) else [unplaced]:
            holders.append(share)
        cpu, memory = cpu - share.size.cpu, memory - share.size.memory

    def account(card: SharedCard) -> CardAccount:
        # A pod whose card is unknown may turn up on any card that is large enough.
        possible = [share for share in unplaced if not share.granted and share.size.units <= card.units]
        own = held[card.uuid]
        room = card.units - sum([share.units_of(card) for share in (*own, *possible)]) if card.healthy else 0
        idle = card.whole and card.healthy and not (own or possible)
        percent = max(card.percent - sum([share.size.percent for share in (*own, *possible)]), 0)
        gap = Gap(min(max(room, 0), _MOST_ROOM), idle, percent, min(card.lease_units, _MOST_ROOM))
        return CardAccount(card, tuple(own), gap)

    accounts = tuple(map(account, supply.cards))
    gaps = tuple(sorted([each.gap for each in accounts]))
    largest = min(max([card.units for card in supply.cards], default=0), _MOST_ROOM)
    room = Room(gaps, max(cpu, 0), max(memory, 0), supply.model, largest)
    return NodeAccount(accounts, tuple(unplaced), room, supply.other_gpus)
