"""Waits for a condition by asking again and again."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def poll(probe: Callable[[], T | None], timeout: float) -> T | None:
    """Ask until there is an answer or the time is up, less often as the wait grows long."""
    start = time.monotonic()
    while (answer := probe()) is None:
        waited = time.monotonic() - start
        if waited > timeout:
            return None
        time.sleep(min(0.5 + waited / 20, 5))
    return answer
