"""What every section is given: the command's options, a folder, and a way to take turns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.speed.cpus import pinned
from bench.speed.shoal import Shoal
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
class Lab:
    options: Options
    folder: Path

    @property
    def cores(self) -> int:
        return len(self.options.cpus)

    def chosen(self, *workloads: Workload) -> list[Workload]:
        return [workload for workload in workloads if workload.name in self.options.workloads]

    @contextmanager
    def serve(self, name: str = "server", cpus: Sequence[int] = ()) -> Iterator[Shoal]:
        """A server with its default configuration, on these CPUs or else on all of the lab's."""
        with ExitStack() as stack:
            with pinned(cpus or self.options.cpus):
                server = stack.enter_context(Server(self.folder / name, program=binary("release")))
            yield Shoal(server, self.options.seconds)

    def alternate(self, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Measures each once a round, so that a machine's slow spells fall on all alike."""
        results: dict[str, list[T]] = {name: [] for name in contenders}
        for _ in range(self.options.rounds):
            for name, measure in contenders.items():
                results[name].append(measure())
        return results
