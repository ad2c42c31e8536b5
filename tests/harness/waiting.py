"""Waits on a condition, with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# No wait in a test takes longer than this many seconds, unless it says so.
TIMEOUT = 90.0


def until(probe: Callable[[], T | None], what: str, every: float = 0.02, timeout: float = TIMEOUT) -> T:
    """Calls `probe` every `every` seconds, and returns its first true result. `what` names it in a TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(every)
    return found
