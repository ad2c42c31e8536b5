"""One worker process behind a link on which a step's transfer, up plus down, takes as long as its arithmetic."""

from dataclasses import replace
from functools import partial
from statistics import median

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import SpeedMeter, manual_workers
from bench.speed.slow_link import SlowLink
from bench.speed.workloads import CNN

# The forwarder's own work is the same at any batch size, and at this one it is minor.
WORKLOAD = replace(CNN, batch=512)
PRIORITY = "priority blocks"
AFTERWARDS = "everything after the backward pass"


def unthrottled(meter: SpeedMeter) -> tuple[float, int]:
    """Returns the seconds of arithmetic in a step, and the model's number of blocks."""
    with meter.training(WORKLOAD, manual_workers(1)) as run:
        meter.server.start_worker(run)
        meter.steady_speed(run)
        tasks = run.call("GET", "timeline")["tasks"]
        return median(task["compute_ms"] for task in tasks) / 1000, len(run.items("blocks"))


def behind_link(meter: SpeedMeter, rate: float, blocks: int, overlap: bool) -> float:
    with (
        SlowLink(meter.server.address, rate, blocks, overlap) as link,
        meter.training(WORKLOAD, manual_workers(1)) as run,
    ):
        meter.server.start_worker(run, url=link.url)
        return meter.steady_speed(run)


def run(context: Context) -> None:
    with context.serve() as meter:
        arithmetic, blocks = unthrottled(meter)
        rate = 2 * 4 * WORKLOAD.parameters / arithmetic
        print(f"A step's arithmetic takes {arithmetic * 1000:.0f} ms, and the link carries {rate * 8e-6:.0f} Mbit/s.\n")
        measure = partial(behind_link, meter, rate, blocks)
        results = context.alternate(
            {PRIORITY: partial(measure, overlap=True), AFTERWARDS: partial(measure, overlap=False)}
        )
    tables.speeds(WORKLOAD, results)
    tables.ratios([tables.ratio(f"`{WORKLOAD.name}`", results, PRIORITY, AFTERWARDS)])
