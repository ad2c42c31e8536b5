"""Thread workers against the best peer, and worker processes against DDP with as many processes."""

from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.cpus import fma_peak
from bench.speed.meter import workers
from bench.speed.peers.contenders import DDP, fastest_peer, peer_contenders
from bench.speed.workloads import CNN, MLP, WIDE

THREADS = "Shoal, thread workers"
PROCESSES = "Shoal, worker processes"


def run(context: Context) -> None:
    rows = []
    with context.serve() as meter:
        for workload in context.selected(MLP, WIDE, CNN):
            ours = {
                "peak": partial(fma_peak, context.options.cpus),
                THREADS: partial(meter.speed, workload),
                PROCESSES: partial(meter.speed, workload, workers(context.cores, "process")),
            }
            with peer_contenders(context, workload) as peers:
                results = context.alternate(ours | peers)
            peak = results.pop("peak")
            tables.speeds(workload, results, peak)
            if peers:
                pairs = [(THREADS, fastest_peer(results)), (PROCESSES, DDP)]
                rows += [tables.ratio(f"`{workload.name}`", results, *pair) for pair in pairs]
    tables.ratios(rows)
