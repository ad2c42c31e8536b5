"""Sets the process up for training, describes its arithmetic, and puts everything back afterwards."""

import contextlib
import random
import signal
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from shoal._loop.tensors import hash_tensor


class Arithmetic(NamedTuple):
    """Workers with the same `fingerprint` compute the same bits."""

    fingerprint: int
    description: str
    threads: int
    # The GPU's name, and its UUID with no dashes, if there is one.
    adapter: str | None
    uuid: str | None


def describe_arithmetic(device: torch.device) -> Arithmetic:
    threads = torch.get_num_threads()
    adapter = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    uuid = str(torch.cuda.get_device_properties(device).uuid).replace("-", "") if adapter else None
    description = f"{adapter or 'its CPU'} with PyTorch {torch.__version__}"
    if device.type == "cpu":
        description += f" and threads={threads}"
    # Libraries pick their kernels by the CPU's maker and features, which shows in the last bits of a product.
    values = (torch.arange(64 * 300, dtype=torch.float32, device=device) % 251 / 251).view(64, 300)
    with torch.autocast(device.type, enabled=False):
        probe = hash_tensor((values @ values.T / 100).softmax(1))
    features = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else ""
    return Arithmetic(zlib.crc32(f"{description} {features} {probe}".encode()), description, threads, adapter, uuid)


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    """Restores the global generators afterwards."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            # Asking for another GPU's generator would take memory on that GPU.
            index = torch.cuda.current_device()
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(index), index)
        yield


@contextlib.contextmanager
def training_environment(threads: int) -> Iterator[None]:
    """Sets the number of threads. Afterwards it restores that, and the global generators that training has reseeded."""
    with keeping_generators(), contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        if dynamo := sys.modules.get("torch._dynamo"):
            # After one shorter shard, `torch.compile` would move to kernels for any shape, which round differently.
            stack.enter_context(dynamo.config.patch(automatic_dynamic_shapes=False))
        torch.set_num_threads(threads)
        yield


class DrainSignals:
    """While it is installed, a signal asks the run to release this worker, and a Ctrl-C after that does not wait."""

    def __init__(self, drain: Callable[[], None]) -> None:
        self._drain = drain
        self.received: signal.Signals | None = None

    def _handle(self, number: int, _frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal.Signals(number)
        self._drain()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # Python lets only the main thread install a handler.
            if threading.current_thread() is threading.main_thread():
                numbers = [signal.SIGINT, signal.SIGTERM]
                is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
                if not is_under_nohup:
                    numbers.append(signal.SIGHUP)
                for number in numbers:
                    previous_handler = signal.signal(number, self._handle) or signal.SIG_DFL
                    stack.callback(signal.signal, number, previous_handler)
            yield
