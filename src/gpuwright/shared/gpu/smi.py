"""Read nvidia-smi's answers. The controller and the device plugin both go through here."""

import re
from dataclasses import dataclass
from enum import StrEnum

_BASIC_FIELDS = ("index", "uuid", "name", "memory.total", "driver_version", "pci.bus_id")
# Oldest first. Driver 450 added MIG, and 510 the reserve. Before 510, the total did not include the reserve.
_STATE_FIELDS = ("compute_mode", "pstate", "mig.mode.current", "memory.reserved")


def _query(*fields: str) -> tuple[str, ...]:
    return ("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")


QUERY = _query(*_BASIC_FIELDS, *_STATE_FIELDS)
# A driver refuses a whole query for one field that it does not know. These are then tried in turn.
OLDER_QUERIES = (_query(*_BASIC_FIELDS, *_STATE_FIELDS[:3]), _query(*_BASIC_FIELDS, *_STATE_FIELDS[:2]))
# Every driver answers this one. It tells which cards there are, but not their state.
BASIC_QUERY = _query(*_BASIC_FIELDS)
# Without persistence mode, a healthy host with many cards can take half a minute or more.
TIMEOUT_SECONDS = 120
UNKNOWN_FIELD = 2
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
    HANGS = "nvidia-smi did not answer in time"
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
# A model's name may hold commas, so it ends where the memory begins.
_ROW = re.compile(r"(\d+), ([^,]+), (.+?), (\d+|N/A|\[[^],]*\]), ([^,]+), ([^,]+)((?:, [^,]+)*)")
# An integrated GPU has no "GPU-" before its UUID.
_UUID = re.compile(r"GPU-.+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Card:
    """One card. ``memory_mib`` is None where the driver reports none, as on unified-memory parts."""

    index: int
    uuid: str
    name: str
    memory_mib: int | None
    driver_version: str
    bus_id: str
    # The part of its memory that the driver keeps for itself.
    reserved_mib: int = 0
    mig: bool = False
    # None where the driver does not report it.
    compute_mode: str | None = None
    needs_reset: bool = False


@dataclass(frozen=True)
class Reading:
    """The cards that answered, and what went wrong with the rest."""

    cards: tuple[Card, ...]
    fault: Fault | None = None
    evidence: str = ""

    @property
    def problem(self) -> str:
        """The fault and nvidia-smi's own message. Empty if there is no fault."""
        if self.fault is None:
            return ""
        return f"{self.fault} ({self.evidence})" if self.evidence else str(self.fault)


def parse(exit_code: int, output: str) -> Reading:
    """Interpret the result of running one of the queries, with both of its streams in ``output``."""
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
    """Parse one card's row. Return None if it is not a row, has no valid UUID, or is of a lost card."""
    row = _ROW.fullmatch(line)
    if not row or not _UUID.fullmatch(row[2]) or "[GPU is lost]" in line:
        return None
    index, uuid, name, memory, driver_version, bus_id, rest = row.groups()
    state = dict(zip(_STATE_FIELDS, rest.split(", ")[1:], strict=False))
    mode = state.get("compute_mode", "")
    return Card(
        int(index),
        uuid,
        name,
        _number(memory),
        driver_version,
        bus_id,
        reserved_mib=_number(state.get("memory.reserved", "")) or 0,
        mig=state.get("mig.mode.current") == "Enabled",
        compute_mode=mode if mode.isidentifier() else None,
        needs_reset="[GPU requires reset]" in line,
    )


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None
