"""A slow link that can undo the overlap of transfer and arithmetic, which Shoal itself has no switch for."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgpack

from harness.forwarder import SLEEP_SLACK_SECONDS, Forwarder

# A frame is the name of its message's variant, and all of its bytes.
Frame = tuple[str, bytes]
# Loopback would otherwise buffer a whole gradient, and no block could overtake another in the sender's queue.
RECEIVE_BUFFER = 1 << 16


def frames(source: BinaryIO) -> Iterator[Frame]:
    while len(head := source.read(12)) == 12:
        length, count, values = struct.unpack("<III", head)
        body = source.read(length + 4 * count * values)
        if len(body) < length:
            return
        message = msgpack.unpackb(body[:length], strict_map_key=False)
        yield message if isinstance(message, str) else next(iter(message)), head + body


def http_head(source: BinaryIO) -> bytes:
    head = b""
    while not head.endswith(b"\r\n\r\n") and (line := source.readline()):
        head += line
    return head


class SlowLink(Forwarder):
    """A forwarder that parses every frame of a worker's link with or without `overlap`, so that both cost the same."""

    def __init__(self, target: str, bytes_per_second: float, blocks: int, overlap: bool) -> None:
        super().__init__(target, bytes_per_second=bytes_per_second)
        self.blocks = blocks
        self.overlap = overlap

    def _serve(self, client: socket.socket) -> None:
        if b"/link?" not in client.recv(1 << 16, socket.MSG_PEEK):
            return super()._serve(client)
        with contextlib.suppress(OSError), client, socket.create_connection(self.target) as upstream:
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
            with client.makefile("rb") as up, upstream.makefile("rb") as down:
                upstream.sendall(http_head(up))
                client.sendall(http_head(down))
                weights = self._whole_weights(self._paced(frames(down)))
                downstream_thread = threading.Thread(target=self._send, args=(weights, client), daemon=True)
                downstream_thread.start()
                self._send(self._paced(self._whole_gradients(frames(up))), upstream)
                downstream_thread.join()

    def _whole_gradients(self, source: Iterable[Frame]) -> Iterator[Frame]:
        """Without overlap, no push is sent until the backward pass has ended."""
        held: list[Frame] = []
        for frame in source:
            held.append(frame)
            if self.overlap or frame[0] == "Answer":
                yield from held
                held.clear()
            elif frame[0] != "Push":
                yield held.pop()

    def _whole_weights(self, source: Iterable[Frame]) -> Iterator[Frame]:
        """Without overlap, the forward pass gets no block until the last has arrived."""
        held: list[Frame] = []
        for frame in source:
            held.append(frame)
            if frame[0] != "Weights":
                yield held.pop()
            elif self.overlap or len(held) == self.blocks:
                yield from held
                held.clear()

    def _paced(self, source: Iterable[Frame]) -> Iterator[Frame]:
        arrival = 0.0
        for frame in source:
            arrival = max(arrival, time.monotonic() - SLEEP_SLACK_SECONDS) + len(frame[1]) / self.bytes_per_second
            if (wait := arrival - time.monotonic()) > 0:
                time.sleep(wait)
            yield frame

    @staticmethod
    def _send(source: Iterable[Frame], sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for _, frame in source:
                sink.sendall(frame)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
