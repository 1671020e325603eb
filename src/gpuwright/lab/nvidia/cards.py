"""The files that describe a host's cards to the simulated driver and PCI bus."""

import uuid
from enum import StrEnum
from pathlib import Path

from gpuwright.lab.spec import HostSpec
from gpuwright.lab.system import write

STATE = "var/lib/nvidia-simulated"
# Compute capability and PCI device ID, keyed by a part of the model's name. Any other card is a T4.
_CHIPS = {
    "K80": ("3.7", 0x102D),
    "V100": ("7.0", 0x1DB4),
    "A100": ("8.0", 0x20F1),
    "A10": ("8.6", 0x2236),
    "L4": ("8.9", 0x27B8),
    "H100": ("9.0", 0x2331),
    "H200": ("9.0", 0x2335),
    "": ("7.5", 0x1EB8),
}


class DriverFault(StrEnum):
    """Ways to break a host's driver. The card that gets lost, or needs a reset, is the host's last."""

    NO_DRIVER = "no-driver"
    NO_LIBRARY = "no-library"
    MISMATCH = "mismatch"
    LOST_CARD = "lost-card"
    HANG = "hang"
    # Each answer takes 30 seconds, as on a large host without persistence mode.
    SLOW = "slow"
    NEEDS_RESET = "needs-reset"


def write_cards(root: Path, host: HostSpec) -> None:
    """Write the host's simulated cards under ``root``.

    The file ``cards`` has one line for each: minor number, UUID, model, MiB, compute capability, bus id.
    """
    lines = []
    for minor, card in enumerate(host.cards):
        identity = uuid.uuid5(uuid.NAMESPACE_DNS, f"{minor}.{host.name}.lab.test")
        capability, device = next(facts for chip, facts in _CHIPS.items() if chip in card.model)
        bus = f"00000000:{0x3B + minor:02X}:00.0"
        for name, value in {"vendor": "0x10de", "class": "0x030200", "device": f"{device:#06x}"}.items():
            write(root / "etc/lab/pci" / bus[4:].lower() / name, f"{value}\n")
        # libcuda's processes lock these, to take turns on the card.
        for name in ("next", "running"):
            write(root / STATE / f"{name}{minor}", "")
        lines.append(f"{minor}\tGPU-{identity}\t{card.model}\t{card.memory_mib}\t{capability}\t{bus}\n")
    write(root / STATE / "cards", "".join(lines))
    write(root / STATE / "fault", "")
    # Its locks say who has how much of the cards' memory.
    write(root / STATE / "memory", "")
    # What `nvidia-smi -c`, `-mig` and `-pm` have set.
    write(root / STATE / "modes", "")
