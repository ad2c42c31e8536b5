"""Shoal's steady speed, on real runs through a server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from bench.speed.workloads import Data, Workload
from harness.run import ENDED, Json, Run
from harness.server import Server
from harness.waiting import until

WARM_UP = 1.0
FEWEST_STEPS = 3
ENDLESS = 100_000


def workers(count: int, provider: str = "thread") -> Json:
    return {"workers": {"count": count, "provider": provider, "threads": 1}}


def by_hand(count: int) -> Json:
    """The run waits for this many workers."""
    return {"workers": {"min": count, "provider": "manual", "threads": 1}}


class Shoal:
    def __init__(self, server: Server, seconds: float) -> None:
        self.server, self.seconds = server, seconds
        self.datasets: dict[Data, str] = {}

    @contextmanager
    def training(self, workload: Workload, changes: Json | None = None) -> Iterator[Run]:
        """A run that goes on until the block ends, and is then deleted."""
        if workload.data not in self.datasets:
            self.datasets[workload.data] = self.server.upload(*workload.data.files())
        spec = workload.spec | {"dataset": self.datasets[workload.data], "epochs": ENDLESS}
        with self.ending(self.server.create(spec | (changes or {}))) as run:
            yield run

    @contextmanager
    def ending(self, run: Run) -> Iterator[Run]:
        yield run
        run.call("POST", "stop")
        until(lambda: run.view(wait=5)["state"] in ENDED, "the end")
        for worker in self.server.by_hand:
            with worker:
                worker.kill()
        self.server.by_hand.clear()
        self.server.call("DELETE", run.path)

    def speed(self, workload: Workload, changes: Json | None = None) -> float:
        with self.training(workload, changes) as run:
            return self.steady(run)

    def steady(self, run: Run, warm_up: float = WARM_UP) -> float:
        """Samples a second, from the times of the stored steps. The server is asked nothing while they are taken."""
        run.until(lambda view: view["step"] > 0 and not run.workers("pending"), "every worker, and a step")
        time.sleep(warm_up)
        first = run.view()["step"] + 1
        time.sleep(self.seconds)
        last = run.until_step(first + FEWEST_STEPS)["step"]
        # A pause keeps the run from adding to its history faster than that is read.
        run.call("POST", "pause")
        run.until_state("paused")
        steps = [step for step in run.items("steps", after=first - 1) if first <= step["step"] <= last]
        elapsed = datetime.fromisoformat(steps[-1]["time"]) - datetime.fromisoformat(steps[0]["time"])
        return float(sum(step["rows"] for step in steps[1:])) / elapsed.total_seconds()
