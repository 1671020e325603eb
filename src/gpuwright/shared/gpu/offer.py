"""Decide how much of a card is shared. The device plugin and the controller both use this decision."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from gpuwright.shared.gpu.smi import Card

# The card of a DGX Station that only drives its screen. NVIDIA's device plugin skips these names too.
DISPLAY_MODELS = ("DGX Display", "NVIDIA DGX Display")


class Cause(StrEnum):
    """Why no pod can book a card. Each value is also the name of a finding of `doctor`."""

    DISPLAY = "display_card"
    EXCLUDED = "excluded_card"
    NEEDS_RESET = "needs_reset"
    MIG = "mig"
    COMPUTE_MODE = "compute_mode"
    UNKNOWN_MEMORY = "unknown_memory"
    TOO_SMALL = "small_card"


@dataclass(frozen=True)
class Obstacle:
    """``problem`` is a clause whose subject is the card. ``fix`` is empty where none is needed or known."""

    cause: Cause
    problem: str
    fix: str = ""


def obstacle(card: Card, unit_mib: int, excluded: Collection[str] = ()) -> Obstacle | None:
    """Find what keeps pods from sharing a card. ``excluded`` holds UUIDs and model names."""
    if card.name in DISPLAY_MODELS:
        return Obstacle(Cause.DISPLAY, "is meant for a display")
    if card.uuid in excluded or card.name in excluded:
        return Obstacle(Cause.EXCLUDED, "is listed in gpuwright_excluded_cards")
    if card.needs_reset:
        fix = f"Drain the node and run `nvidia-smi -i {card.index} --gpu-reset`, or reboot it."
        return Obstacle(Cause.NEEDS_RESET, "needs a reset", fix)
    if card.mig:
        fix = f"MIG instances are not shared. To share the card, run `nvidia-smi -i {card.index} -mig 0`."
        return Obstacle(Cause.MIG, "is in MIG mode", fix)
    if card.compute_mode not in (None, "Default"):
        fix = f"To let several processes use it, run `nvidia-smi -i {card.index} -c DEFAULT`."
        return Obstacle(Cause.COMPUTE_MODE, f"is in the compute mode {card.compute_mode}", fix)
    if card.memory_mib is None:
        return Obstacle(Cause.UNKNOWN_MEMORY, "does not report its memory")
    if not units(card, unit_mib):
        return Obstacle(Cause.TOO_SMALL, f"has less than one unit of {unit_mib} MiB")
    return None


def units(card: Card, unit_mib: int) -> int:
    """Count the whole units that processes can allocate: the card's memory, less the driver's reserve."""
    return max((card.memory_mib or 0) - card.reserved_mib, 0) // unit_mib


def expected_units(memory_mib: int, unit_mib: int) -> int:
    """Return the most units that a card of this size can offer.

    The driver's reserve is not known yet, but is never 0.
    """
    return (memory_mib - 1) // unit_mib


def describe(card: Card, found: Obstacle) -> str:
    """Say in one sentence why a card is not shared."""
    return f"Card {card.index} ({card.name}) {found.problem}, so it is not shared."
