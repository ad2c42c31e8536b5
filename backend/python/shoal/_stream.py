"""Reads the events of one WebSocket connection to a run's stream."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.client import ClientConnection

from shoal.errors import Refused

# After this many seconds without an event the server is pinged, and it has as long again to answer.
PING_AFTER_SECONDS = 10.0


def receive_events(socket: ClientConnection, on_alive: Callable[[], None]) -> Iterator[dict[str, Any]]:
    """Yields events until the run's last. Raises ConnectionError if the stream ends in a way that a retry may mend.

    `on_alive` is called at each event, and whenever the stream has stayed open through an idle period.

    The library's own keepalive must be off. When the reader pauses, the pong waits behind unread events, and the
    library would conclude that the server is gone.
    """
    pong: threading.Event | None = None
    while True:
        try:
            message = socket.recv(timeout=PING_AFTER_SECONDS)
        except TimeoutError:
            if pong and not pong.is_set():
                raise ConnectionError("the server does not answer a ping") from None
            on_alive()
            # If the socket has just closed, the next read gives its last events, and then the reason.
            with contextlib.suppress(ConnectionClosed):
                pong = socket.ping()
            continue
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == CloseCode.NORMAL_CLOSURE:
                return
            if closed.rcvd and closed.rcvd.code == CloseCode.POLICY_VIOLATION:
                raise Refused(401, closed.rcvd.reason or "the token has expired or was revoked") from None
            raise ConnectionError(str(closed)) from closed
        pong = None
        on_alive()
        yield json.loads(message)
