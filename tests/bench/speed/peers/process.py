"""Both ends of the protocol between the benchmark and a peer's processes.

A peer stays alive from round to round. It reads a number of steps, takes them, and prints how long that took.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray

from bench.speed.cpus import pinned

WARM_UP_SECONDS = 0.5
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu", "OMP_PROC_BIND": "true"}


def shuffled(rows: int, batch: int) -> Iterator[NDArray[np.int64]]:
    """Yields the rows of each whole batch, epoch after epoch. They are the same in every process."""
    rng = np.random.default_rng(0)
    while True:
        yield from rng.permutation(rows)[: rows - rows % batch].reshape(-1, batch)


def serve_requests(train: Callable[[int], int]) -> None:
    """Runs in the peer. `train` takes at least the given number of steps, and returns how many samples they had."""
    for line in sys.stdin:
        started = time.perf_counter()
        samples = train(int(line))
        print(samples, time.perf_counter() - started, flush=True)


class Peer:
    """A peer's processes. They are stopped between measurements, so that their spinning threads slow no one else."""

    def __init__(self, processes: Sequence[subprocess.Popen[str]], batch: int) -> None:
        self.processes = processes
        self.batch = batch
        # The first steps compile.
        self._timed_steps(3)
        self.last_speed = self._timed_steps(10)

    def speed(self, seconds: float) -> float:
        """Returns samples a second, after a warm-up that also shows how many steps will fill the time."""
        for length in (WARM_UP_SECONDS, seconds):
            self.last_speed = self._timed_steps(int(length * self.last_speed / self.batch) + 1)
        return self.last_speed

    def _timed_steps(self, steps: int) -> float:
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            print(steps, file=process.stdin, flush=True)
        speeds = [self._read(process) for process in self.processes]
        for process in self.processes:
            process.send_signal(signal.SIGSTOP)
        return min(speeds)

    @staticmethod
    def _read(process: subprocess.Popen[str]) -> float:
        assert process.stdout
        if not (line := process.stdout.readline()):
            raise RuntimeError(f"a peer exited: {process.args!r}")
        samples, seconds = map(float, line.split())
        return samples / seconds


@contextmanager
def start_peer(module: str, arguments: Sequence[Sequence[str]], cpus: Sequence[int], batch: int) -> Iterator[Peer]:
    """Starts a process of this package's module for each list of arguments. They divide the CPUs between them."""
    with ExitStack() as stack:
        processes = []
        for rank, each in enumerate(arguments):
            with pinned(cpus[rank :: len(arguments)]):
                process = subprocess.Popen(
                    [sys.executable, "-m", f"{__package__}.{module}", *each],
                    env=os.environ | ENVIRONMENT,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield Peer(processes, batch)
