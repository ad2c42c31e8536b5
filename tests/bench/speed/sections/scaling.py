"""A worker on each core against the whole server on one, and what the eight shards of a reproducible run cost."""

from functools import partial

from bench.speed import tables
from bench.speed.lab import Lab
from bench.speed.shoal import workers
from bench.speed.workloads import CNN, MLP, WIDE

DEFAULT, UNSHARDED, ONE_CORE = "a worker on each core", "one shard a worker", "everything on one core"


def run(lab: Lab) -> None:
    rows = []
    with lab.serve() as shoal, lab.serve("confined", lab.options.cpus[:1]) as confined:
        for workload in lab.chosen(MLP, WIDE, CNN):
            contenders = {
                DEFAULT: partial(shoal.speed, workload, workers(lab.cores)),
                UNSHARDED: partial(shoal.speed, workload, workers(lab.cores) | {"shards": lab.cores}),
            }
            if workload is not MLP:
                contenders[ONE_CORE] = partial(confined.speed, workload, workers(1))
            results = lab.alternate(contenders)
            tables.speeds(workload, results)
            rows += [tables.ratio(f"`{workload.name}`", results, DEFAULT, name) for name in results if name != DEFAULT]
    tables.ratios(rows)
