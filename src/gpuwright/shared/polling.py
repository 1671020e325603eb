"""Waits for a condition by asking again and again."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def poll(probe: Callable[[], T | None], timeout: float) -> T | None:
    """Call ``probe`` until it returns a value, less often as time passes. Return None on timeout."""
    start = time.monotonic()
    while (answer := probe()) is None:
        waited = time.monotonic() - start
        if waited > timeout:
            return None
        time.sleep(min(0.5 + waited / 20, 5))
    return answer
