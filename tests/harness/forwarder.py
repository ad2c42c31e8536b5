"""A port forwarder on loopback. It counts bytes, and can throttle them, stall a download or alter a frame."""

import contextlib
import math
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Any, BinaryIO, Self

import msgpack

# It is given each frame that a worker or parameter server sends, as its message and the bytes of its tensors, and may
# change either in place. It may also return further messages, which are sent after that frame.
Tamper = Callable[[Any, bytearray], list[Any] | None]
# A throttled link makes up for a sleep that ran over by at most this much.
SLEEP_SLACK_SECONDS = 0.0005


class Forwarder:
    def __init__(self, target: str, tamper: Tamper | None = None, bytes_per_second: float = math.inf) -> None:
        host, port = target.rsplit(":", 1)
        self.target = (host, int(port))
        self.tamper = tamper
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.bytes_per_second = bytes_per_second
        # The first line of each connection.
        self.requests: list[bytes] = []
        # The size of each chunk that workers have sent on their links and heartbeat links.
        self.pushed: list[int] = []
        # A test clears this to stall new downloads of data sets.
        self.downloads_allowed = threading.Event()
        self.downloads_allowed.set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.downloads_allowed.set()
        with self.listener, contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self.target) as upstream:
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            head = client.recv(1 << 16)
            self.requests.append(head.split(b"\r\n")[0])
            if b"/file " in head:
                self.downloads_allowed.wait()
            upstream.sendall(head)
            downstream_thread = threading.Thread(target=self._copy, args=(upstream, client, []), daemon=True)
            downstream_thread.start()
            if self.tamper and (b"link?" in head or b"/slice?" in head):
                with client.makefile("rb") as frames:
                    self._copy_frames(frames, upstream, self.tamper)
            self._copy(client, upstream, self.pushed)
            downstream_thread.join()

    def _copy(self, source: socket.socket, sink: socket.socket, sizes: list[int]) -> None:
        """Copies all of `source`. Each direction of each connection has the whole rate, as on a full-duplex link."""
        arrival = 0.0
        with contextlib.suppress(OSError):
            while chunk := source.recv(int(min(1 << 17, self.bytes_per_second / 10))):
                sizes.append(len(chunk))
                arrival = max(arrival, time.monotonic() - SLEEP_SLACK_SECONDS) + len(chunk) / self.bytes_per_second
                if (wait := arrival - time.monotonic()) > 0:
                    time.sleep(wait)
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _copy_frames(self, source: BinaryIO, sink: socket.socket, tamper: Tamper) -> None:
        while len(head := source.read(12)) == 12:
            length, count, values = struct.unpack("<III", head)
            message = msgpack.unpackb(source.read(length))
            tensors = bytearray(source.read(4 * values * count))
            extra_messages = tamper(message, tensors) or []
            packed = msgpack.packb(message)
            values = len(tensors) // max(4 * count, 1)
            sink.sendall(struct.pack("<III", len(packed), count, values) + packed + tensors)
            for packed in map(msgpack.packb, extra_messages):
                sink.sendall(struct.pack("<III", len(packed), 0, 0) + packed)
