"""Keep track of the running tasks, so that a long wait can say what it is waiting for."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gpuwright.shared.redact import redact

# The pause between two lines of a log doubles from the first value up to the second.
FIRST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 300.0
_TASKS_IN_A_LINE = 3
_DETAIL_CHARACTERS = 300


@dataclass(eq=False)
class Task:
    description: str
    detail: str = ""

    def __str__(self) -> str:
        detail = redact(" ".join(self.detail.split()))[:_DETAIL_CHARACTERS]
        return f"{self.description}: {detail}" if detail else self.description


_current: ContextVar[Task] = ContextVar("task")


def current() -> Task:
    """Return this thread's task, to pass to other threads. If there is none, return an unused one."""
    return _current.get(Task(""))


def waiting_for(detail: str) -> None:
    """Say what this thread's task is waiting for now."""
    current().detail = detail


class Tracker:
    """The tasks that are running."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []

    @contextmanager
    def task(self, description: str) -> Iterator[Task]:
        task = Task(description)
        token = _current.set(task)
        self.tasks.append(task)
        try:
            yield task
        finally:
            self.tasks.remove(task)
            _current.reset(token)

    def status(self) -> str:
        tasks = list(self.tasks)
        more = len(tasks) - _TASKS_IN_A_LINE
        return "; ".join([*map(str, tasks[:_TASKS_IN_A_LINE]), *[f"and {more} more"] * (more > 0)])

    @contextmanager
    def logging(self, write: Callable[[str], object]) -> Iterator[None]:
        """Write a line about the tasks now and then, for as long as the block runs."""
        ended, start = threading.Event(), time.monotonic()

        def report() -> None:
            pause = FIRST_PAUSE_SECONDS
            while not ended.wait(pause):
                if status := self.status():
                    write(f"[{time.monotonic() - start:4.0f} s] {status} ...")
                    pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


@contextmanager
def logged(description: str, write: Callable[[str], object]) -> Iterator[None]:
    """Run one task, and write a line now and then if it takes long."""
    tracker = Tracker()
    with tracker.logging(write), tracker.task(description):
        yield
