"""PyTorch models under `shoal.fit`, with one shard a process, against DDP with as many processes."""

from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.cpus import pinned
from bench.speed.meter import SpeedMeter
from bench.speed.peers.contenders import DDP, peer_contenders
from bench.speed.workloads import MLP, RESNET, Workload
from harness import scripts

FIT = "`shoal.fit`"


def speed(context: Context, meter: SpeedMeter, workload: Workload) -> float:
    run = scripts.create_external_run(meter.server, workers={"min": context.cores})
    for cpu in context.options.cpus:
        # Each script is pinned, as DDP's ranks are.
        with pinned([cpu]):
            scripts.start_script(run, "-m", "bench.fit_script", workload.name, str(context.cores))
    with meter.deleted_afterwards(run):
        return meter.steady_speed(run)


def run(context: Context) -> None:
    rows = []
    with context.serve() as meter:
        for workload in context.selected(MLP, RESNET):
            with peer_contenders(context, workload, [DDP]) as peers:
                results = context.alternate({FIT: partial(speed, context, meter, workload)} | peers)
            tables.speeds(workload, results)
            if peers:
                rows.append(tables.ratio(f"`{workload.name}`", results, FIT, DDP))
    tables.ratios(rows)
