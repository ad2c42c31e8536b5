"""Waits on a condition, with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 90.0


def until(probe: Callable[[], T | None], what: str, every: float = 0.02, patience: float = PATIENCE) -> T:
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + patience
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience:.0f} s for {what}")
        time.sleep(every)
    return found
