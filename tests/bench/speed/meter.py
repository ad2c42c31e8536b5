"""Measures Shoal's steady speed, on real runs through a server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from bench.speed.workloads import Data, Workload
from harness.run import ENDED, Json, Run
from harness.server import Server
from harness.waiting import until

WARM_UP_SECONDS = 1.0
MIN_STEPS = 3
ENDLESS_EPOCHS = 100_000


def workers(count: int, provider: str = "thread") -> Json:
    return {"workers": {"count": count, "provider": provider, "threads": 1}}


def manual_workers(count: int) -> Json:
    """Returns the part of a spec that makes the run wait for this many manual workers."""
    return {"workers": {"min": count, "provider": "manual", "threads": 1}}


class SpeedMeter:
    """Trains workloads on one server. Each measurement lasts `seconds`."""

    def __init__(self, server: Server, seconds: float) -> None:
        self.server = server
        self.seconds = seconds
        self.datasets: dict[Data, str] = {}

    @contextmanager
    def training(self, workload: Workload, changes: Json | None = None) -> Iterator[Run]:
        """Yields a run that goes on until the block ends, and is then deleted."""
        if workload.data not in self.datasets:
            self.datasets[workload.data] = self.server.upload(*workload.data.files())
        spec = workload.spec | {"dataset": self.datasets[workload.data], "epochs": ENDLESS_EPOCHS}
        with self.deleted_afterwards(self.server.create(spec | (changes or {}))) as run:
            yield run

    @contextmanager
    def deleted_afterwards(self, run: Run) -> Iterator[Run]:
        yield run
        run.call("POST", "stop")
        until(lambda: run.view(wait=5)["state"] in ENDED, "the end")
        for worker in self.server.manual_processes:
            with worker:
                worker.kill()
        self.server.manual_processes.clear()
        self.server.call("DELETE", run.path)

    def speed(self, workload: Workload, changes: Json | None = None) -> float:
        with self.training(workload, changes) as run:
            return self.steady_speed(run)

    def steady_speed(self, run: Run, warm_up: float = WARM_UP_SECONDS) -> float:
        """Returns samples a second, from the stored steps' times. The server is asked nothing while they are taken."""
        run.until(lambda view: view["step"] > 0 and not run.workers("pending"), "every worker, and a step")
        time.sleep(warm_up)
        # The steps of a burst are stored at one time, and a view's step is the last of a burst.
        first = run.view()["step"]
        time.sleep(self.seconds)
        last = run.until_step(first + MIN_STEPS)["step"]
        # A pause keeps the run from adding to its history faster than that is read.
        run.call("POST", "pause")
        run.until_state("paused")
        steps = [step for step in run.items("steps", after=first - 1) if first <= step["step"] <= last]
        elapsed = datetime.fromisoformat(steps[-1]["time"]) - datetime.fromisoformat(steps[0]["time"])
        return float(sum(step["rows"] for step in steps[1:])) / elapsed.total_seconds()
