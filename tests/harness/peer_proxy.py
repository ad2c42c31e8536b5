"""A proxy on loopback for the link between two workers, which can damage a frame."""

import contextlib
import socket
import threading
from typing import Self


class PeerProxy:
    def __init__(self, target: str) -> None:
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._is_damaging = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def damage_a_block(self) -> None:
        """Changes the number of the next block that the caller sends."""
        self._is_damaging.set()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with contextlib.suppress(OSError), caller, socket.create_connection(self._target) as callee:
            back = threading.Thread(target=self._copy, args=(callee, caller, threading.Event()), daemon=True)
            back.start()
            self._copy(caller, callee, self._is_damaging)
            back.join()

    @staticmethod
    def _copy(source: socket.socket, sink: socket.socket, is_damaging: threading.Event) -> None:
        with contextlib.suppress(OSError):
            while chunk := bytearray(source.recv(1 << 16)):
                if is_damaging.is_set() and (key := chunk.find(b"block")) >= 0 and key + 5 < len(chunk):
                    is_damaging.clear()
                    chunk[key + 5] ^= 1
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
