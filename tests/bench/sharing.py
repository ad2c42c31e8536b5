"""Plays one trace of runs of mixed sizes and priorities on eight slots, and reports the waits and the slots' use."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from harness.data import blobs_csv
from harness.run import ENDED, Json, Run
from harness.server import Server, binary
from harness.team import bearer, create_token, lend
from harness.waiting import until

SLOTS = 8
OWNERS = ("a", "b", "c")
# A run takes this many steps a second for each worker that it has, as if each slot were a machine of its own.
STEPS_PER_WORKER_SECOND = 20
SAMPLE_SECONDS = 0.05


@dataclass
class Job:
    arrival: float
    owner: str
    priority: int
    workers: int
    steps: int


def make_trace(runs: int, seed: int) -> list[Job]:
    """The runs ask for about 1.1 times what the slots can give while they arrive. One in five is urgent."""
    chance = random.Random(seed)
    jobs, arrival = [], 0.0
    for _ in range(runs):
        workers = chance.choice((1, 2, 3, 4, 6, 8))
        steps = round(chance.uniform(1.5, 6) * workers * STEPS_PER_WORKER_SECOND)
        jobs.append(Job(arrival, chance.choice(OWNERS), chance.choice((-1, 0, 0, 0, 1)), workers, steps))
        arrival += chance.expovariate(1.1 * SLOTS / (4 * 3.75))
    return jobs


def play(server: Server, trace: list[Job], provider: str, is_fifo: bool) -> list[Run]:
    """Creates each run at its time, and keeps its pace in proportion to its workers until all have ended."""
    dataset = server.upload(blobs_csv(500))
    tokens = {owner: server.token if is_fifo else create_token(server, owner) for owner in OWNERS}
    runs: list[Run] = []
    sizes: dict[str, int] = {}
    started = time.monotonic()
    while len(runs) < len(trace) or sizes:
        while len(runs) < len(trace) and (job := trace[len(runs)]).arrival <= time.monotonic() - started:
            spec: Json = {"dataset": dataset, "model": {"hidden": [8]}, "validation": None, "batch_size": 32}
            spec |= {"epochs": 1000, "max_steps": job.steps, "max_steps_per_second": STEPS_PER_WORKER_SECOND}
            spec["workers"] = {"count": job.workers, "provider": provider, "threads": 1}
            spec |= {} if is_fifo else {"priority": job.priority}
            token = server.token if job.priority > 0 else tokens[job.owner]
            answer = server.http.post("/runs", json=spec, headers=bearer(token)).raise_for_status()
            runs.append(Run(server, answer.json()["id"]))
            sizes[runs[-1].id] = 1
        for view in server.items("/runs"):
            if view["state"] in ENDED:
                sizes.pop(view["id"], None)
            elif view["world_size"] not in (0, sizes[view["id"]]):
                sizes[view["id"]] = view["world_size"]
                pace = {"max_steps_per_second": STEPS_PER_WORKER_SECOND * view["world_size"]}
                server.http.put(f"/runs/{view['id']}/pace", json=pace)
        time.sleep(SAMPLE_SECONDS)
    return runs


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def held_while_waiting(runs: list[Run], trace: list[Job]) -> tuple[float, float]:
    """Returns the share of the slots that had a member of a group, over the time in which any run had no worker, and
    over that in which any had fewer than it wanted."""
    changes: list[tuple[float, str, int | None]] = []
    for run in runs:
        view = run.view()
        changes.append((seconds(view["created_at"]), run.id, 0))
        changes += [(seconds(each["time"]), run.id, each["world_size"]) for each in run.items("snapshots")]
        changes.append((seconds(view["finished_at"]), run.id, None))
    changes.sort(key=lambda change: change[0])
    wanted = {run.id: job.workers for run, job in zip(runs, trace, strict=True)}
    sizes: dict[str, int] = {}
    held, total = [0.0, 0.0], [0.0, 0.0]
    for (start, run_id, size), (end, _, _) in pairwise(changes):
        if size is None:
            del sizes[run_id]
        else:
            sizes[run_id] = size
        for index, waits in enumerate((0 in sizes.values(), any(sizes[run] < wanted[run] for run in sizes))):
            held[index] += waits * (end - start) * sum(sizes.values())
            total[index] += waits * (end - start) * SLOTS
    return held[0] / total[0], held[1] / total[1]


def median_and_worst(values: Iterable[float]) -> str:
    listed = list(values)
    return f"{statistics.median(listed):.2f} s, at worst {max(listed):.2f} s"


def figures(runs: list[Run], trace: list[Job]) -> dict[str, str]:
    views = [run.view() for run in runs]
    assert all(view["state"] == "completed" for view in views)
    created = [seconds(view["created_at"]) for view in views]
    waits = [seconds(run.items("steps")[0]["time"]) - at for run, at in zip(runs, created, strict=True)]
    ends = [seconds(view["finished_at"]) for view in views]
    computed = sum(worker["stats"]["samples_processed"] for run in runs for worker in run.workers())
    without_worker, short = held_while_waiting(runs, trace)
    return {
        "an urgent run's first step": median_and_worst(
            w for w, job in zip(waits, trace, strict=True) if job.priority > 0
        ),
        "any run's first step": median_and_worst(waits),
        "from a run's creation to its end": median_and_worst(end - at for end, at in zip(ends, created, strict=True)),
        "slots held while a run has no worker": f"{without_worker:.1%}",
        "slots held while a run has fewer than it wants": f"{short:.1%}",
        "rewinds": str(sum(len(run.items("events", types="rewound")) for run in runs)),
        "rows computed twice": str(computed - sum(view["samples_seen"] for view in views)),
        "the whole trace": f"{max(ends) - min(created):.0f} s",
    }


def measure(trace: list[Job], program: Path, provider: str, is_fifo: bool = False) -> dict[str, str]:
    config = "" if provider == "shared" else f"[limits]\nthreads = {SLOTS}"
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), config, program) as server:
        if provider == "shared":
            lend(server, SLOTS)
        runs = play(server, trace, provider, is_fifo)
        until(lambda: all(run.view()["finished_at"] for run in runs), "the ends")
        return figures(runs, trace)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/run sharing", description=__doc__)
    parser.add_argument("--runs", type=int, default=50, metavar="N", help="the length of the trace (50)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the trace (0)")
    about = "a `shoal` that serves runs in the order of their creation, such as 0.1.0, to play the trace on too"
    parser.add_argument("--first-come", type=Path, metavar="PROGRAM", help=about)
    options = parser.parse_args()
    trace = make_trace(options.runs, options.seed)
    columns = {
        "lent workers": measure(trace, binary("release"), "shared"),
        "threads": measure(trace, binary("release"), "thread"),
    }
    if options.first_come:
        columns["threads, first come"] = measure(trace, options.first_come, "thread", is_fifo=True)
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in columns["threads"]:
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
