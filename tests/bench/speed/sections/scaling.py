"""A worker on each core against the whole server on one, and what the eight shards of a reproducible run cost."""

from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import workers
from bench.speed.workloads import CNN, MLP, WIDE

DEFAULT = "a worker on each core"
UNSHARDED = "one shard a worker"
ONE_CORE = "everything on one core"


def run(context: Context) -> None:
    rows = []
    with context.serve() as meter, context.serve("confined", context.options.cpus[:1]) as confined:
        for workload in context.selected(MLP, WIDE, CNN):
            contenders = {
                DEFAULT: partial(meter.speed, workload, workers(context.cores)),
                UNSHARDED: partial(meter.speed, workload, workers(context.cores) | {"shards": context.cores}),
                ONE_CORE: partial(confined.speed, workload, workers(1)),
            }
            results = context.alternate(contenders)
            tables.speeds(workload, results)
            rows += [tables.ratio(f"`{workload.name}`", results, DEFAULT, name) for name in results if name != DEFAULT]
    tables.ratios(rows)
