"""One worker process behind a link on which a step's transfer, up plus down, takes as long as its arithmetic."""

from dataclasses import replace
from functools import partial
from statistics import median

from bench.speed import tables
from bench.speed.lab import Lab
from bench.speed.link import SlowLink
from bench.speed.shoal import Shoal, by_hand
from bench.speed.workloads import CNN

# The forwarder's own work is the same at any batch size, and at this one it is minor.
WORKLOAD = replace(CNN, batch=512)
PRIORITY, AFTERWARDS = "priority blocks", "everything after the backward pass"


def unthrottled(shoal: Shoal) -> tuple[float, int]:
    """The seconds of arithmetic in a step, and the model's number of blocks."""
    with shoal.training(WORKLOAD, by_hand(1)) as run:
        shoal.server.worker(run)
        shoal.steady(run)
        tasks = run.call("GET", "timeline")["tasks"]
        return median(task["compute_ms"] for task in tasks) / 1000, len(run.items("blocks"))


def behind_link(shoal: Shoal, rate: float, blocks: int, overlap: bool) -> float:
    with SlowLink(shoal.server.address, rate, blocks, overlap) as link, shoal.training(WORKLOAD, by_hand(1)) as run:
        shoal.server.worker(run, url=link.url)
        return shoal.steady(run)


def run(lab: Lab) -> None:
    with lab.serve() as shoal:
        arithmetic, blocks = unthrottled(shoal)
        rate = 2 * 4 * WORKLOAD.parameters / arithmetic
        print(f"A step's arithmetic takes {arithmetic * 1000:.0f} ms, and the link carries {rate * 8e-6:.0f} Mbit/s.\n")
        measure = partial(behind_link, shoal, rate, blocks)
        results = lab.alternate({PRIORITY: partial(measure, overlap=True), AFTERWARDS: partial(measure, overlap=False)})
    tables.speeds(WORKLOAD, results)
    tables.ratios([tables.ratio(f"`{WORKLOAD.name}`", results, PRIORITY, AFTERWARDS)])
