"""Whose turn it is on one card. Pure bookkeeping: the caller supplies the time and sends the messages.

One pod launches at a time. The turn goes to the pod with the least time used, divided by its ratio.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

Process = TypeVar("Process", bound=Hashable)

# A turn lasts at least this long, unless its pod goes idle.
TURN_SECONDS = 0.05
# A process that has not given the turn back by then no longer holds the others up.
LATE_SECONDS = 2.0
# The least that a pod without a ratio gets.
LEAST_PERCENT = 5


class Order(bytes, Enum):
    """What a process is told. limiter/messages.h has the other end."""

    GO = b"G"
    OTHERS_WAIT = b"W"
    STOP = b"S"


@dataclass
class _Running:
    pod: str
    told: Order = Order.GO
    told_at: float = 0


class Turns(Generic[Process]):
    def __init__(self) -> None:
        self._waiting: dict[Process, str] = {}
        self._running: dict[Process, _Running] = {}
        # Each pod's seconds, divided by its ratio.
        self._used: dict[str, float] = {}
        # The least that any busy pod has used. A pod that comes back starts there, so idleness earns nothing.
        self._floor = 0.0
        self._turn_began = self._now = 0.0
        self._charged: set[str] = set()

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def ask(self, process: Process, pod: str) -> None:
        self._running.pop(process, None)
        self._waiting[process] = pod

    def leave(self, process: Process) -> None:
        """Note that a process has given its turn back, or has ended."""
        self._waiting.pop(process, None)
        self._running.pop(process, None)

    def advance(self, now: float, ratios: Mapping[str, int]) -> list[tuple[Process, Order]]:
        """Return the orders to send. ``ratios`` are those of the card's pods that have one.

        Call this after each change, and every few milliseconds while a process waits.
        """
        self._charge(now, ratios)
        orders = list(self._decide() if ratios else self._start(set(self._waiting.values())))
        self._charged = self._holders()
        return orders

    def _on_time(self) -> list[_Running]:
        return [
            one
            for one in self._running.values()
            if one.told is not Order.STOP or self._now - one.told_at < LATE_SECONDS
        ]

    def _holders(self) -> set[str]:
        return {one.pod for one in self._on_time()}

    def _charge(self, now: float, ratios: Mapping[str, int]) -> None:
        elapsed, self._now = now - self._now, now
        earlier = self._charged | {pod for pod in self._waiting.values() if pod in self._used}
        rest = (100 - sum(ratios.values())) / max(len(earlier - ratios.keys()), 1)
        for pod in self._charged:
            self._used[pod] += elapsed / ratios.get(pod, max(rest, LEAST_PERCENT))
        self._floor = max(self._floor, min(map(self._used.__getitem__, earlier), default=0))
        busy = {*self._holders(), *self._waiting.values()}
        debts = {pod: used for pod, used in self._used.items() if used > self._floor and ratios}
        self._used = dict.fromkeys(busy, self._floor) | debts

    def _decide(self) -> Iterator[tuple[Process, Order]]:
        holders = self._holders()
        # Several have run freely if a pod with a ratio has just come.
        if len(holders) > 1 or any(one.told is Order.STOP for one in self._on_time()):
            yield from self._tell(Order.STOP)
            return
        if not holders and self._waiting:
            holders, self._turn_began = {min(self._waiting.values(), key=self._used.__getitem__)}, self._now
        yield from self._start(holders)
        if rivals := [self._used[pod] for pod in self._waiting.values()]:
            is_over = self._now - self._turn_began >= TURN_SECONDS and min(rivals) < self._used[holders.pop()]
            yield from self._tell(Order.STOP if is_over else Order.OTHERS_WAIT)

    def _start(self, pods: set[str]) -> Iterator[tuple[Process, Order]]:
        for process in [process for process, pod in self._waiting.items() if pod in pods]:
            self._running[process] = _Running(self._waiting.pop(process))
            yield process, Order.GO

    def _tell(self, order: Order) -> Iterator[tuple[Process, Order]]:
        for process, one in self._running.items():
            if one.told not in (order, Order.STOP):
                one.told, one.told_at = order, self._now
                yield process, order
