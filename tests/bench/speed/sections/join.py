"""PyTorch models under `shoal.join`, with one shard a process, against DDP with as many processes."""

from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.cpus import pinned
from bench.speed.meter import SpeedMeter
from bench.speed.peers.contenders import DDP, peer_contenders
from bench.speed.workloads import GPT, MLP, RESNET, Workload
from harness import scripts

JOIN = "`shoal.join`"


def speed(context: Context, meter: SpeedMeter, workload: Workload) -> float:
    run = scripts.create_external_run(meter.server, workers={"min": context.cores})
    for cpu in context.options.cpus:
        # Each script is pinned, as DDP's ranks are.
        with pinned([cpu]):
            scripts.start_script(run, "-m", "bench.join_script", workload.name, str(context.cores))
    with meter.deleted_afterwards(run):
        return meter.steady_speed(run)


def run(context: Context) -> None:
    rows = []
    with context.serve() as meter:
        for workload in context.selected(MLP, RESNET, GPT):
            with peer_contenders(context, workload, [DDP]) as peers:
                results = context.alternate({JOIN: partial(speed, context, meter, workload)} | peers)
            tables.speeds(workload, results)
            if peers:
                rows.append(tables.ratio(f"`{workload.name}`", results, JOIN, DDP))
    tables.ratios(rows)
