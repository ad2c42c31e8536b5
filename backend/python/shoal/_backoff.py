"""Paces the client's attempts to reach a server that it has lost."""

import time

from shoal.errors import Refused

# The delay between two attempts is a quarter of the outage so far, within these bounds.
MIN_DELAY_SECONDS = 0.2
MAX_DELAY_SECONDS = 3.0


class Backoff:
    """Sleeps between attempts, and gives up once a single outage has lasted `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._outage_start: float | None = None

    @property
    def is_retrying(self) -> bool:
        return self._outage_start is not None

    def reset(self) -> None:
        """Records that the server has answered."""
        self._outage_start = None

    def sleep_or_raise(self, error: ConnectionError | Refused) -> None:
        """Sleeps until the next attempt is due. Raises if `error` is permanent, or the outage has lasted too long."""
        # A server that is shutting down or full, or a proxy that has lost it, refuses only temporarily.
        if isinstance(error, Refused) and error.status < 500 and error.status != 429:
            raise error
        if self._outage_start is None:
            self._outage_start = time.monotonic()
        elapsed = time.monotonic() - self._outage_start
        if elapsed >= self._timeout:
            raise ConnectionError(f"gave up reconnecting after {self._timeout:g} s: {error}") from error
        time.sleep(min(max(elapsed / 4, MIN_DELAY_SECONDS), MAX_DELAY_SECONDS))
