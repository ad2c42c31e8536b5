"""Shapes that no kernel was tuned for: hidden layers of 300 and 77, on Fashion-MNIST and on a table of 14 columns."""

from functools import partial

from bench.speed import tables
from bench.speed.cpus import fma_peak
from bench.speed.lab import Lab
from bench.speed.peers.field import best, field
from bench.speed.workloads import UNTUNED


def run(lab: Lab) -> None:
    rows = []
    with lab.serve() as shoal:
        for workload in lab.chosen(*UNTUNED):
            ours = {"peak": partial(fma_peak, lab.options.cpus), "Shoal": partial(shoal.speed, workload)}
            with field(lab, workload) as peers:
                results = lab.alternate(ours | peers)
            peak = results.pop("peak")
            tables.speeds(workload, results, peak)
            if peers:
                rows.append(tables.ratio(f"`{workload.name}`", results, "Shoal", best(results)))
    tables.ratios(rows)
