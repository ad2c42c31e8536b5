"""Shapes that no kernel was tuned for: MLPs on Fashion-MNIST and on a table of 14 columns, and a CNN."""

from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.cpus import fma_peak
from bench.speed.peers.contenders import fastest_peer, peer_contenders
from bench.speed.workloads import UNTUNED


def run(context: Context) -> None:
    rows = []
    with context.serve() as meter:
        for workload in context.selected(*UNTUNED):
            ours = {"peak": partial(fma_peak, context.options.cpus), "Shoal": partial(meter.speed, workload)}
            with peer_contenders(context, workload) as peers:
                results = context.alternate(ours | peers)
            peak = results.pop("peak")
            tables.speeds(workload, results, peak)
            if peers:
                rows.append(tables.ratio(f"`{workload.name}`", results, "Shoal", fastest_peer(results)))
    tables.ratios(rows)
