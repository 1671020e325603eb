"""A node's shared cards, as the device plugin publishes them on the Node and names them to the kubelet."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

# What one aliyun.com/gpu-mem stands for, unless a setting says otherwise.
UNIT_MIB = 1024
CARDS_ANNOTATION = "gpuwright.io/cards"
_ID_SEPARATOR = "-_-"


@dataclass(frozen=True, slots=True)
class SharedCard:
    index: int
    uuid: str
    model: str
    units: int
    healthy: bool = True
    unit_mib: int = UNIT_MIB
    # Why it is not healthy, as a clause whose subject is the card.
    problem: str = ""
    # A card that is no longer shared stays published while pods hold it, with their units, as not healthy.
    withheld: bool = False
    # Whether a pod can also get it whole, as nvidia.com/gpu.
    whole: bool = False
    # Its path to each card, by index, as `nvidia-smi topo -m` names them.
    links: str = ""
    # What holds new pods to their shares: "library", "driver", or "" for nothing.
    limit: str = ""
    # On an on-demand node, ``units`` is oversubscribed, and this is what the card really has.
    lease_units: int = 0

    @property
    def real_units(self) -> int:
        return self.lease_units or self.units

    @property
    def percent(self) -> int:
        """The compute that pods can book. Only the library makes pods take turns."""
        return 100 if self.limit == "library" else 0

    def offered(self, limit: str, oversubscription: int = 0) -> "SharedCard":
        """Return the card under this limit. With an ``oversubscription``, it is offered on demand."""
        real = self.real_units
        return replace(
            self, limit=limit, units=real * (oversubscription or 1), lease_units=real * bool(oversubscription)
        )

    def device_ids(self) -> list[str]:
        """Return one ID for each unit. The kubelet grants an ID once, so it cannot overbook the card."""
        return [f"{self.uuid}{_ID_SEPARATOR}{unit}" for unit in range(self.units)]


def card_of(device_id: str) -> str:
    """Return the UUID of the card that a device ID is part or all of."""
    return device_id.partition(_ID_SEPARATOR)[0]


def is_whole(device_id: str) -> bool:
    """Tell whether a device ID stands for a whole card. Such an ID is the card's UUID."""
    return _ID_SEPARATOR not in device_id


def gib(units: int, unit_mib: int) -> str:
    """Format a number of units as GiB."""
    return f"{units * unit_mib / 1024:.12g}"


def unit_of(cards: Iterable[SharedCard]) -> int:
    """Return the size of these cards' unit in MiB. The whole cluster uses the same size."""
    return next((card.unit_mib for card in cards), UNIT_MIB)


def to_annotation(cards: Iterable[SharedCard]) -> str:
    def fields(card: SharedCard) -> dict[str, Any]:
        optional = ("problem", "withheld", "whole", "links", "limit", "lease_units")
        return {key: value for key, value in asdict(card).items() if value or key not in optional}

    return json.dumps(list(map(fields, cards)), separators=(",", ":"))


def published_cards(node: dict[str, Any]) -> tuple[SharedCard, ...]:
    """Return the cards that a Node publishes, sorted by index. A damaged annotation gives none."""
    text = (node["metadata"].get("annotations") or {}).get(CARDS_ANNOTATION, "[]")
    try:
        cards = [
            SharedCard(
                int(c["index"]),
                str(c["uuid"]),
                sys.intern(str(c["model"])),
                int(c["units"]),
                c["healthy"] is True,
                int(c.get("unit_mib", UNIT_MIB)),
                str(c.get("problem", "")),
                c.get("withheld") is True,
                c.get("whole") is True,
                sys.intern(str(c.get("links", ""))),
                sys.intern(str(c.get("limit", ""))),
                min(max(int(c.get("lease_units", 0)), 0), int(c["units"])),
            )
            for c in json.loads(text)
        ]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return ()
    # A card that needs a reset may not report its size.
    sized = [card for card in cards if card.units > 0 or (card.units == 0 and card.problem)]
    distinct = {card.uuid: card for card in sized if card.unit_mib > 0}
    return tuple(sorted(distinct.values(), key=lambda card: card.index))
