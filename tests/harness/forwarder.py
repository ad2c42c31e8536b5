"""A port forwarder on loopback, which counts bytes, and can stall a download or alter what a worker sends."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any, BinaryIO, Self

import msgpack

# Given a frame's message and the bytes of its tensors, changes either in place.
Tamper = Callable[[Any, bytearray], None]


class Forwarder:
    def __init__(self, target: str, parameters: int = 0, tamper: Tamper | None = None) -> None:
        host, port = target.rsplit(":", 1)
        self.target, self.parameters, self.tamper = (host, int(port)), parameters, tamper
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.requests: list[bytes] = []
        # What workers have sent on their links and heartbeat links, a chunk at a time.
        self.pushed: list[int] = []
        self.downloads_flow = threading.Event()
        self.downloads_flow.set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.downloads_flow.set()
        with self.listener, contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.listener.accept()[0],), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection(self.target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            head = near.recv(1 << 16)
            self.requests.append(head.split(b"\r\n")[0])
            if b"/file " in head:
                self.downloads_flow.wait()
            far.sendall(head)
            back = threading.Thread(target=self._copy, args=(far, near, []), daemon=True)
            back.start()
            if self.tamper and b"/link?" in head:
                with near.makefile("rb") as frames:
                    self._copy_frames(frames, far, self.tamper)
            self._copy(near, far, self.pushed)
            back.join()

    @staticmethod
    def _copy(source: socket.socket, sink: socket.socket, sizes: list[int]) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                sizes.append(len(chunk))
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _copy_frames(self, source: BinaryIO, sink: socket.socket, tamper: Tamper) -> None:
        while len(head := source.read(8)) == 8:
            length, count = struct.unpack("<II", head)
            message, tensors = msgpack.unpackb(source.read(length)), bytearray(source.read(4 * self.parameters * count))
            tamper(message, tensors)
            packed = msgpack.packb(message)
            sink.sendall(struct.pack("<II", len(packed), count) + packed + tensors)
