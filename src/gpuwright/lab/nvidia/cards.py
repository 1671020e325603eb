"""The files from which the simulated driver answers."""

import uuid
from enum import StrEnum
from pathlib import Path

from gpuwright.lab.spec import HostSpec
from gpuwright.lab.system import write

STATE = "var/lib/nvidia-simulated"
_COMPUTE_CAPABILITY = {"V100": "7.0", "A100": "8.0", "A10": "8.6", "L4": "8.9", "H100": "9.0", "H200": "9.0"}


class DriverFault(StrEnum):
    """Ways to break a host's driver. The card that gets lost is the host's last."""

    NO_DRIVER = "no-driver"
    NO_LIBRARY = "no-library"
    MISMATCH = "mismatch"
    LOST_CARD = "lost-card"
    HANG = "hang"


def write_cards(root: Path, host: HostSpec) -> None:
    """One line a card: minor number, UUID, model, MiB, compute capability, bus id."""
    lines = []
    for minor, card in enumerate(host.cards):
        identity = uuid.uuid5(uuid.NAMESPACE_DNS, f"{minor}.{host.name}.lab.test")
        capability = next((value for chip, value in _COMPUTE_CAPABILITY.items() if chip in card.model), "7.5")
        bus = f"00000000:{0x3B + minor:02X}:00.0"
        lines.append(f"{minor}\tGPU-{identity}\t{card.model}\t{card.memory_mib}\t{capability}\t{bus}\n")
    write(root / STATE / "cards", "".join(lines))
    write(root / STATE / "fault", "")
