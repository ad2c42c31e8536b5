"""Two worker processes on a core each, with 32 shards. Three busy loops share the second one's core."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bench.speed import tables
from bench.speed.cpus import busy, pinned
from bench.speed.lab import Lab
from bench.speed.shoal import WARM_UP, Shoal, by_hand
from bench.speed.workloads import CNN

# A task must outlast many of the scheduler's time slices, for the shared core to act as a slow one.
WORKLOAD = replace(CNN, batch=1024)
# Shares change at most once in 10 s, and the first ones rest on few timings.
SETTLING = 15.0
FAST, SLOW, SUM = "the fast one alone", "the slow one alone", "the sum of those"
BALANCED, EVEN = "both, with `load_balancing`", "both, without"


def speed(shoal: Shoal, cpus: Sequence[int], shares: list[str] | None = None) -> float:
    """With `shares` the run is balanced, and adds to it the shards that its workers ended with."""
    balancing = shares is not None
    changes = by_hand(len(cpus)) | {"shards": 32, "parallel": {"optimization": {"load_balancing": balancing}}}
    with shoal.training(WORKLOAD, changes) as run:
        for members, cpu in enumerate(cpus, 1):
            with pinned([cpu]):
                shoal.server.worker(run)
            run.until_size(members)
        measured = shoal.steady(run, SETTLING if balancing else WARM_UP)
        if shares is not None:
            ranges = run.items("snapshots")[-1]["shard_assignment"]
            shares.append(" and ".join(str(each["end"] - each["start"]) for each in ranges))
        return measured


def run(lab: Lab) -> None:
    if lab.cores < 2:
        print("It needs two cores.\n")
        return
    fast, slow = both = lab.options.cpus[:2]
    shares: list[str] = []
    with lab.serve() as shoal, busy(slow, loops=3):
        results = lab.alternate(
            {
                FAST: partial(speed, shoal, [fast]),
                SLOW: partial(speed, shoal, [slow]),
                BALANCED: partial(speed, shoal, both, shares),
                EVEN: partial(speed, shoal, both),
            }
        )
    sums = [one + other for one, other in zip(results[FAST], results[SLOW], strict=True)]
    results = {FAST: results[FAST], SLOW: results[SLOW], SUM: sums} | results
    tables.speeds(WORKLOAD, results)
    tables.ratios([tables.ratio(f"`{WORKLOAD.name}`", results, name, SUM) for name in (BALANCED, EVEN)])
    print(f"The balanced shards, by round: {'; '.join(shares)}.\n")
