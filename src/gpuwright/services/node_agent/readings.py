"""Each card's memory and processes, from nvidia-smi. A figure that it does not report is None, never 0."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from gpuwright.shared.gpu import smi

_FORMAT = "--format=csv,noheader,nounits"
CARDS_QUERY = ("nvidia-smi", "--query-gpu=uuid,index,memory.total,memory.used,utilization.gpu", _FORMAT)
# The process name is left out: its owner chooses it, and could use it to forge rows.
PROCESSES_QUERY = ("nvidia-smi", "--query-compute-apps=gpu_uuid,pid,used_memory", _FORMAT)

_CARD_ROW = re.compile(r"(?m)^(GPU-[\w-]+), (\d+), ([^,\n]+), ([^,\n]+)(?:, ([^,\n]+))?$")
_PROCESS_ROW = re.compile(r"(?m)^(GPU-[\w-]+), ([^,\n]+), ([^,\n]+)$")

Runner = Callable[..., Awaitable[tuple[int, str]]]


@dataclass(frozen=True, slots=True)
class Process:
    pid: int | None
    used_mib: int | None


@dataclass(frozen=True, slots=True)
class CardReading:
    uuid: str
    index: int
    total_mib: int | None = None
    used_mib: int | None = None
    # None where they could not be listed.
    processes: tuple[Process, ...] | None = None
    # The part of the driver's last sample period in which a kernel ran.
    busy_percent: int | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    cards: tuple[CardReading, ...] = ()
    problem: str = ""


async def take_sample(run: Runner, known: list[str]) -> Sample:
    """Read every card. If a lost card makes that query fail, query each ``known`` card separately."""
    sample = await _read(run)
    if not sample.problem.startswith(smi.Fault.LOST_CARD):
        return sample
    cards = {card.uuid: card for card in sample.cards}
    for uuid in dict.fromkeys([*cards, *known]):
        cards |= {card.uuid: card for card in (await _read(run, f"--id={uuid}")).cards}
    return replace(sample, cards=tuple(cards.values()))


async def _read(run: Runner, *selection: str) -> Sample:
    code, output = await run(*CARDS_QUERY, *selection)
    cards = [
        CardReading(uuid, int(index), _number(total), _number(used), busy_percent=_number(busy))
        for uuid, index, total, used, busy in _CARD_ROW.findall(output)
    ]
    if code or not cards or "[GPU is lost]" in output:
        return Sample(tuple(cards), _problem(code, output))
    code, output = await run(*PROCESSES_QUERY, *selection)
    if code or "GPU-" in _PROCESS_ROW.sub("", output):
        return Sample(tuple(cards), _problem(code, output))
    found: dict[str, list[Process]] = {}
    for uuid, pid, used in _PROCESS_ROW.findall(output):
        found.setdefault(uuid, []).append(Process(_number(pid), _number(used)))
    return Sample(tuple(replace(card, processes=tuple(found.get(card.uuid, ()))) for card in cards))


def _problem(code: int, output: str) -> str:
    return smi.parse(code, output).problem


def _number(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() else None
