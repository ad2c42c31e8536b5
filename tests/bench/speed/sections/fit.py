"""PyTorch models under `shoal.fit`, with one shard a process, against DDP with as many processes."""

from functools import partial

from bench.speed import tables
from bench.speed.cpus import pinned
from bench.speed.lab import Lab
from bench.speed.peers.field import DDP, field
from bench.speed.shoal import Shoal
from bench.speed.workloads import MLP, RESNET, Workload
from harness import scripts

FIT = "`shoal.fit`"


def speed(lab: Lab, shoal: Shoal, workload: Workload) -> float:
    run = scripts.external(shoal.server, workers={"min": lab.cores})
    for cpu in lab.options.cpus:
        # As DDP's ranks are.
        with pinned([cpu]):
            scripts.start(run, "-m", "bench.fit_script", workload.name, str(lab.cores))
    with shoal.ending(run):
        return shoal.steady(run)


def run(lab: Lab) -> None:
    rows = []
    with lab.serve() as shoal:
        for workload in lab.chosen(MLP, RESNET):
            with field(lab, workload, [DDP]) as peers:
                results = lab.alternate({FIT: partial(speed, lab, shoal, workload)} | peers)
            tables.speeds(workload, results)
            if peers:
                rows.append(tables.ratio(f"`{workload.name}`", results, FIT, DDP))
    tables.ratios(rows)
