"""The total speed with twice as many thread workers as cores, and with two runs at once, against one run alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import SpeedMeter, workers
from bench.speed.workloads import CNN, MLP, WIDE, Workload

ALONE = "a worker on each core"


def speed_of_two_runs(meter: SpeedMeter, workload: Workload, cores: int) -> float:
    with (
        meter.training(workload, workers(cores)) as first,
        meter.training(workload, workers(cores)) as second,
        ThreadPoolExecutor() as pool,
    ):
        return sum(pool.map(meter.steady_speed, [first, second]))


def run(context: Context) -> None:
    rows = []
    with context.serve() as meter:
        for workload in context.selected(MLP, WIDE, CNN):
            contenders = {
                ALONE: partial(meter.speed, workload, workers(context.cores)),
                "two workers on each core": partial(meter.speed, workload, workers(2 * context.cores)),
                "two runs at once": partial(speed_of_two_runs, meter, workload, context.cores),
            }
            results = context.alternate(contenders)
            tables.speeds(workload, results)
            rows += [tables.ratio(f"`{workload.name}`", results, name, ALONE) for name in results if name != ALONE]
    tables.ratios(rows)
