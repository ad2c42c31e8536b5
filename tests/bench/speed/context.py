"""What every section is given: the command's options, a folder, and a way to measure contenders in turn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.speed.cpus import pinned
from bench.speed.meter import SpeedMeter
from bench.speed.workloads import Workload
from harness.server import Server, binary

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: float
    cpus: Sequence[int]
    workloads: Sequence[str]
    peers: bool


@dataclass(frozen=True)
class Context:
    options: Options
    folder: Path

    @property
    def cores(self) -> int:
        return len(self.options.cpus)

    def selected(self, *workloads: Workload) -> list[Workload]:
        return [workload for workload in workloads if workload.name in self.options.workloads]

    @contextmanager
    def serve(self, name: str = "server", cpus: Sequence[int] = ()) -> Iterator[SpeedMeter]:
        """Starts a server with its default configuration, on these CPUs or else on all that the benchmark may use."""
        with ExitStack() as stack:
            with pinned(cpus or self.options.cpus):
                server = stack.enter_context(Server(self.folder / name, program=binary("release")))
            yield SpeedMeter(server, self.options.seconds)

    def alternate(self, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Measures each once a round, so that a period in which the machine is slow affects them all."""
        results: dict[str, list[T]] = {name: [] for name in contenders}
        for _ in range(self.options.rounds):
            for name, measure in contenders.items():
                results[name].append(measure())
        return results
