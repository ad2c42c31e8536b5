"""A slow link that can undo the overlap of transfer and arithmetic, which Shoal itself has no switch for."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgpack

from harness.forwarder import OVERSLEEP, Forwarder

# A message's variant, and its whole frame.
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
    """It reads every frame of a worker's link whether it holds any back or not, so both ways cost it the same."""

    def __init__(self, target: str, bytes_a_second: float, blocks: int, overlap: bool) -> None:
        super().__init__(target, bytes_a_second=bytes_a_second)
        self.blocks, self.overlap = blocks, overlap

    def _serve(self, near: socket.socket) -> None:
        if b"/link?" not in near.recv(1 << 16, socket.MSG_PEEK):
            return super()._serve(near)
        with contextlib.suppress(OSError), near, socket.create_connection(self.target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
            with near.makefile("rb") as up, far.makefile("rb") as down:
                far.sendall(http_head(up))
                near.sendall(http_head(down))
                weights = self._whole_weights(self._paced(frames(down)))
                back = threading.Thread(target=self._send, args=(weights, near), daemon=True)
                back.start()
                self._send(self._paced(self._whole_gradients(frames(up))), far)
                back.join()

    def _whole_gradients(self, source: Iterable[Frame]) -> Iterator[Frame]:
        """Without overlap, no push sets out until the backward pass has ended."""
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
            arrival = max(arrival, time.monotonic() - OVERSLEEP) + len(frame[1]) / self.bytes_a_second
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
