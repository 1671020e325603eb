"""Find this node's cards with nvidia-smi, and follow their health."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from gpuwright import smi
from gpuwright.sharing.cards import UNIT_MIB, SharedCard

log = logging.getLogger(__name__)

_DRIVER_CARDS = Path("/proc/driver/nvidia/gpus")
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
# What nvidia-smi says once the container's cgroup no longer lets it open the device nodes.
ACCESS_REVOKED = "Failed to initialize NVML: Unknown Error"


class Discovery:
    """The cards that this node shares. One that stops answering stays in the list, as unhealthy."""

    def __init__(self, host_dev: Path, unit_mib: int = UNIT_MIB) -> None:
        self._host_dev, self._unit = host_dev, unit_mib
        self._minors: dict[str, int] = {}
        self._said: set[str] = set()
        self._has_read = False
        self.cards: dict[str, SharedCard] = {}
        # Set and replaced whenever the cards change.
        self.changed = asyncio.Event()
        # Whether the container has lost its access to the cards, which says nothing about their health.
        self.blind = False
        self.problem = "nvidia-smi has not answered yet"

    async def refresh(self, published: Iterable[SharedCard] = ()) -> None:
        """Read the cards. If nvidia-smi reports a fault, those ``published`` before count as lost."""
        reading = smi.parse(*await run_program(*smi.QUERY))
        self.blind = self._has_read and ACCESS_REVOKED in reading.evidence
        if self.blind:
            self._say(["a systemd reload has probably revoked this container's access to the cards"])
            return
        known = {card.uuid: card for card in published if reading.fault} | self.cards
        found = {card.uuid: card for card in reading.cards}
        if reading.fault is smi.Fault.LOST_CARD:
            # One lost card can spoil the answer for all, so ask the others one by one.
            for uuid in known.keys() - found.keys():
                alone = smi.parse(*await run_program(*smi.QUERY, f"--id={uuid}"))
                found |= {card.uuid: card for card in alone.cards}
        if found.keys() - self._minors.keys():
            self._minors |= _minors_from_proc()
        if found.keys() - self._minors.keys():
            self._minors |= _minors_from_xml((await run_program("nvidia-smi", "-q", "-x"))[1])

        cards = {uuid: replace(card, healthy=False) for uuid, card in known.items()}
        for card in found.values():
            if units := (card.memory_mib or 0) // self._unit:
                cards[card.uuid] = SharedCard(card.index, card.uuid, card.name, units, unit_mib=self._unit)
        self._has_read |= bool(found)
        self.problem = "" if self._has_read else reading.problem
        self._say([reading.problem, *map(self._remark, found.values()), *map(_describe, cards.values())])
        if cards != self.cards:
            self.cards = dict(sorted(cards.items(), key=lambda item: item[1].index))
            self.changed.set()
            self.changed = asyncio.Event()

    def device_nodes(self, uuid: str) -> list[str]:
        """The host's device nodes that a container needs for one card."""
        own = [f"nvidia{self._minors[uuid]}"] if uuid in self._minors else []
        return [
            f"/dev/{name}" for name in (*own, *_CONTROL_NODES) if (self._host_dev / name).is_char_device()
        ]

    def _remark(self, card: smi.Card) -> str:
        title = f"card {card.index} ({card.name})"
        if card.memory_mib is None:
            return f"{title} is not shared: the driver does not report its memory, as on unified-memory parts"
        if card.memory_mib < self._unit:
            return f"{title} is not shared: its {card.memory_mib} MiB are less than one unit"
        if card.uuid not in self._minors:
            return f"{title} has no known device node, so a systemd reload can take it from its containers"
        return ""

    def _say(self, lines: list[str]) -> None:
        for line in lines:
            if line and line not in self._said:
                log.info("%s", line)
        self._said = set(lines)


def _describe(card: SharedCard) -> str:
    state = f"offers {card.units} units" if card.healthy else "does not answer and is unhealthy"
    return f"card {card.index} ({card.model}, {card.uuid}) {state}"


async def run_program(*command: str) -> tuple[int, str]:
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
    except OSError as error:
        return smi.NOT_FOUND, f"{error.strerror}: is nvidia the default container runtime of this node?"
    try:
        async with asyncio.timeout(smi.TIMEOUT_SECONDS):
            output, _ = await process.communicate()
        return await process.wait(), output.decode(errors="replace")
    except TimeoutError:
        return smi.TIMED_OUT, ""
    finally:
        if process.returncode is None:
            # A process that is stuck in the driver may never end.
            with suppress(ProcessLookupError, TimeoutError):
                process.kill()
                async with asyncio.timeout(1):
                    await process.wait()


def _minors_from_proc() -> dict[str, int]:
    minors = {}
    for path in _DRIVER_CARDS.glob("*/information"):
        with suppress(OSError, KeyError, ValueError):
            lines = (line.partition(":") for line in path.read_text().splitlines())
            fields = {name: value.strip() for name, _, value in lines}
            minors[fields["GPU UUID"]] = int(fields["Device Minor"])
    return minors


def _minors_from_xml(report: str) -> dict[str, int]:
    try:
        cards = ElementTree.fromstring(report).findall("gpu")
    except ElementTree.ParseError:
        return {}
    pairs = ((card.findtext("uuid", "").strip(), card.findtext("minor_number", "").strip()) for card in cards)
    return {uuid: int(minor) for uuid, minor in pairs if minor.isdecimal()}
