"""Read nvidia-smi's answers. The controller and the device plugin both go through here."""

from dataclasses import dataclass
from enum import StrEnum

QUERY = (
    "nvidia-smi",
    "--query-gpu=index,uuid,name,memory.total,driver_version,pci.bus_id",
    "--format=csv,noheader,nounits",
)
TIMEOUT_SECONDS = 20
NOT_FOUND = 127
TIMED_OUT = 124


class Fault(StrEnum):
    """Why nvidia-smi gave no complete list of cards."""

    NOT_INSTALLED = "nvidia-smi is not installed"
    NO_DRIVER = "the NVIDIA kernel driver is not loaded"
    NO_LIBRARY = "the driver's library libnvidia-ml.so is missing"
    MISMATCH = "the driver's library and its loaded kernel module differ in version"
    NO_CARD = "the driver sees no card"
    LOST_CARD = "a card no longer answers"
    HANGS = f"nvidia-smi did not answer within {TIMEOUT_SECONDS} s"
    OTHER = "nvidia-smi failed"


_FAULT_BY_EXIT_CODE = {
    NOT_FOUND: Fault.NOT_INSTALLED,
    TIMED_OUT: Fault.HANGS,
    6: Fault.NO_CARD,
    9: Fault.NO_DRIVER,
    12: Fault.NO_LIBRARY,
    15: Fault.LOST_CARD,
    18: Fault.MISMATCH,
}
# Exit codes vary between driver branches, and these sentences do not.
_FAULT_BY_TEXT = {
    "version mismatch": Fault.MISMATCH,
    "Unable to determine the device handle": Fault.LOST_CARD,
    "GPU is lost": Fault.LOST_CARD,
    "No devices were found": Fault.NO_CARD,
}


@dataclass(frozen=True)
class Card:
    """One card. ``memory_mib`` is None where the driver does not tell, as on unified-memory parts."""

    index: int
    uuid: str
    name: str
    memory_mib: int | None
    driver_version: str
    bus_id: str


@dataclass(frozen=True)
class Reading:
    """The cards that answered, and what went wrong with the rest."""

    cards: tuple[Card, ...]
    fault: Fault | None = None
    evidence: str = ""

    @property
    def problem(self) -> str:
        """The fault with nvidia-smi's own words, or nothing."""
        if self.fault is None:
            return ""
        return f"{self.fault} ({self.evidence})" if self.evidence else str(self.fault)


def parse(exit_code: int, output: str) -> Reading:
    """Interpret the result of running :data:`QUERY`, with both of its streams in ``output``."""
    cards, prose = [], []
    for line in filter(None, map(str.strip, output.splitlines())):
        if card := _parse_row(line):
            cards.append(card)
        else:
            prose.append(line)
    said = " ".join(prose)
    fault = next((fault for text, fault in _FAULT_BY_TEXT.items() if text in said), None)
    if fault is None and any(map(_is_row, prose)):
        fault = Fault.LOST_CARD
    if fault is None and exit_code != 0:
        fault = _FAULT_BY_EXIT_CODE.get(exit_code, Fault.OTHER)
    if fault is None and not cards:
        fault = Fault.OTHER if prose else Fault.NO_CARD
    return Reading(tuple(cards), fault, said[:400])


def _is_row(line: str) -> bool:
    return line.count(",") >= 5 and line.partition(",")[0].strip().isdecimal()


def _parse_row(line: str) -> Card | None:
    """None also for the row of a card that cannot say which it is, or says that it is lost."""
    fields = [field.strip() for field in line.split(",")]
    if not _is_row(line) or not fields[1].startswith("GPU-") or "[GPU is lost]" in fields:
        return None
    index, uuid, *name, memory, driver_version, bus_id = fields
    memory_mib = int(memory) if memory.isdecimal() else None
    return Card(int(index), uuid, ", ".join(name), memory_mib, driver_version, bus_id)
