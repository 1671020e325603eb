"""Find this node's cards with nvidia-smi, and follow their health."""

import asyncio
import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from gpuwright.shared.gpu import offer, smi, topology
from gpuwright.shared.gpu.cards import UNIT_MIB, SharedCard

log = logging.getLogger(__name__)

_DRIVER_CARDS = Path("/proc/driver/nvidia/gpus")
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
# What nvidia-smi says once the container's cgroup no longer lets it open the device nodes.
ACCESS_REVOKED = "Failed to initialize NVML: Unknown Error"
# A busy host is sometimes slow. The kubelet would fail a pod that arrives while its card counts as unhealthy.
TIMEOUTS_IN_A_ROW = 3


class Discovery:
    """The cards that this node shares. One that stops answering stays in the list, as unhealthy."""

    def __init__(
        self,
        host_dev: Path,
        unit_mib: int = UNIT_MIB,
        excluded: Collection[str] = (),
        timeout: float = smi.TIMEOUT_SECONDS,
    ) -> None:
        self._host_dev, self._unit, self._excluded = host_dev, unit_mib, excluded
        self._run = partial(run_program, timeout=timeout)
        self._minors: dict[str, int] = {}
        # The cards that answered when the topology was read, and each one's paths by its index.
        self._linked: set[str] = set()
        self._links: dict[int, str] = {}
        self._logged: set[str] = set()
        self._has_read = False
        self._timeouts = 0
        self.cards: dict[str, SharedCard] = {}
        # The cards that answer but are not shared, each with no units.
        self.withheld: dict[str, SharedCard] = {}
        # Whether the container has lost its access to the cards, which says nothing about their health.
        self.access_revoked = False
        self.problem = "nvidia-smi has not answered yet"

    async def refresh(self, published: Iterable[SharedCard] = ()) -> None:
        """Read the cards. After an nvidia-smi fault, a ``published`` card that is missing counts as lost."""
        reading = await self._read()
        self.access_revoked = self._has_read and ACCESS_REVOKED in reading.evidence
        if self.access_revoked:
            self._log_new(["a systemd reload has probably revoked this container's access to the cards"])
            return
        self._timeouts = self._timeouts + 1 if reading.fault is smi.Fault.HANGS else 0
        if self._has_read and 0 < self._timeouts < TIMEOUTS_IN_A_ROW:
            log.warning("%s, so the cards stay as they were last read", reading.problem)
            return
        before = {card.uuid: card for card in published if not card.withheld}
        known = (before if reading.fault else {}) | self.cards
        found = {card.uuid: card for card in reading.cards}
        if reading.fault is smi.Fault.LOST_CARD:
            # One lost card can make the query fail for all cards, so query the others one by one.
            for uuid in known.keys() - found.keys():
                found |= {card.uuid: card for card in (await self._read(f"--id={uuid}")).cards}
        if found.keys() - self._minors.keys():
            self._minors |= _minors_from_proc()
        if found.keys() - self._minors.keys():
            self._minors |= _minors_from_xml((await self._run("nvidia-smi", "-q", "-x"))[1])
        if len(found) > 1 and found.keys() != self._linked:
            self._linked, self._links = set(found), topology.parse((await self._run(*topology.QUERY))[1])

        lost = {uuid: replace(card, healthy=False, problem="does not answer") for uuid, card in known.items()}
        answering = {uuid: self._as_shared(card, (before | known).get(uuid)) for uuid, card in found.items()}
        cards = sorted((self.withheld | lost | answering).values(), key=lambda card: card.index)
        self.cards = {card.uuid: card for card in cards if not card.withheld}
        self.withheld = {card.uuid: card for card in cards if card.withheld}
        self._has_read |= bool(found)
        self.problem = "" if self._has_read else reading.problem
        self._log_new([reading.problem, *map(self._describe, cards)])

    async def _read(self, *selection: str) -> smi.Reading:
        for query in (smi.QUERY, *smi.OLDER_QUERIES):
            code, output = await self._run(*query, *selection)
            if code != smi.UNKNOWN_FIELD:
                break
        return smi.parse(code, output)

    def _as_shared(self, card: smi.Card, earlier: SharedCard | None) -> SharedCard:
        units = offer.units(card, self._unit)
        links = self._links.get(card.index, "")
        shared = SharedCard(card.index, card.uuid, card.name, units, unit_mib=self._unit, links=links)
        obstacle = offer.obstacle(card, self._unit, self._excluded)
        if obstacle is None:
            return shared
        if obstacle.cause is offer.Cause.NEEDS_RESET:
            # In this state the driver may give neither the size nor the reserve.
            last = earlier if earlier and earlier.unit_mib == self._unit else shared
            return replace(last, index=card.index, healthy=False, problem=obstacle.problem)
        return replace(shared, units=0, healthy=False, problem=obstacle.problem, withheld=True)

    def device_nodes(self, uuid: str) -> list[str]:
        """Return the host's device nodes that a container needs for one card."""
        own = [f"nvidia{self._minors[uuid]}"] if uuid in self._minors else []
        return [
            f"/dev/{name}" for name in (*own, *_CONTROL_NODES) if (self._host_dev / name).is_char_device()
        ]

    def _describe(self, card: SharedCard) -> str:
        title = f"card {card.index} ({card.model}, {card.uuid})"
        if not card.healthy:
            return f"{title} {card.problem}, so it is {'not shared' if card.withheld else 'unhealthy'}"
        offers = f"{title} offers {card.units} units"
        if card.uuid not in self._minors:
            return f"{offers}. It has no known device node, so a systemd reload can take it from containers"
        return offers

    def _log_new(self, lines: list[str]) -> None:
        for line in lines:
            if line and line not in self._logged:
                log.info("%s", line)
        self._logged = set(lines)


async def run_program(*command: str, timeout: float = smi.TIMEOUT_SECONDS) -> tuple[int, str]:
    """Run a command. Return its exit code and its output, with stderr included."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
    except OSError as error:
        return smi.NOT_FOUND, f"{error.strerror}: is nvidia the default container runtime of this node?"
    try:
        async with asyncio.timeout(timeout):
            output, _ = await process.communicate()
        return await process.wait(), output.decode(errors="replace")
    except TimeoutError:
        return smi.TIMED_OUT, f"no answer within {timeout:g} s"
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
