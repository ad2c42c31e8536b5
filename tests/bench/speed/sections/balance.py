"""Two worker processes on a core each, with 32 shards. Three busy loops share the second one's core."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.cpus import busy, pinned
from bench.speed.meter import WARM_UP_SECONDS, SpeedMeter, manual_workers
from bench.speed.workloads import CNN

# A task must outlast many of the scheduler's time slices, for the shared core to act as a slow one.
WORKLOAD = replace(CNN, batch=1024)
# Shares change at most once in 10 s, and the first ones rest on few timings.
SETTLING_SECONDS = 15.0
FAST = "the fast one alone"
SLOW = "the slow one alone"
SUM = "the sum of those"
BALANCED = "both, with `load_balancing`"
EVEN = "both, without"


def speed(meter: SpeedMeter, cpus: Sequence[int], shares: list[str] | None = None) -> float:
    """Returns samples a second. Given `shares`, it balances the load, and appends the workers' final shard counts."""
    balancing = shares is not None
    changes = manual_workers(len(cpus)) | {"shards": 32, "parallel": {"optimization": {"load_balancing": balancing}}}
    with meter.training(WORKLOAD, changes) as run:
        for members, cpu in enumerate(cpus, 1):
            with pinned([cpu]):
                meter.server.start_worker(run)
            run.until_world_size(members)
        measured = meter.steady_speed(run, SETTLING_SECONDS if balancing else WARM_UP_SECONDS)
        if shares is not None:
            ranges = run.items("snapshots")[-1]["shard_assignment"]
            shares.append(" and ".join(str(each["end"] - each["start"]) for each in ranges))
        return measured


def run(context: Context) -> None:
    if context.cores < 2:
        print("It needs two cores.\n")
        return
    fast, slow = both = context.options.cpus[:2]
    shares: list[str] = []
    with context.serve() as meter, busy(slow, loops=3):
        results = context.alternate(
            {
                FAST: partial(speed, meter, [fast]),
                SLOW: partial(speed, meter, [slow]),
                BALANCED: partial(speed, meter, both, shares),
                EVEN: partial(speed, meter, both),
            }
        )
    sums = [one + other for one, other in zip(results[FAST], results[SLOW], strict=True)]
    results = {FAST: results[FAST], SLOW: results[SLOW], SUM: sums} | results
    tables.speeds(WORKLOAD, results)
    tables.ratios([tables.ratio(f"`{WORKLOAD.name}`", results, name, SUM) for name in (BALANCED, EVEN)])
    print(f"The balanced shards, by round: {'; '.join(shares)}.\n")
