"""Thread workers against the best peer, and worker processes against DDP with as many processes."""

from functools import partial

from bench.speed import tables
from bench.speed.cpus import fma_peak
from bench.speed.lab import Lab
from bench.speed.peers.field import DDP, best, field
from bench.speed.shoal import workers
from bench.speed.workloads import CNN, MLP, WIDE

THREADS, PROCESSES = "Shoal, thread workers", "Shoal, worker processes"


def run(lab: Lab) -> None:
    rows = []
    with lab.serve() as shoal:
        for workload in lab.chosen(MLP, WIDE, CNN):
            ours = {
                "peak": partial(fma_peak, lab.options.cpus),
                THREADS: partial(shoal.speed, workload),
                PROCESSES: partial(shoal.speed, workload, workers(lab.cores, "process")),
            }
            with field(lab, workload) as peers:
                results = lab.alternate(ours | peers)
            peak = results.pop("peak")
            tables.speeds(workload, results, peak)
            if peers:
                pairs = [(THREADS, best(results)), (PROCESSES, DDP)]
                rows += [tables.ratio(f"`{workload.name}`", results, *pair) for pair in pairs]
    tables.ratios(rows)
