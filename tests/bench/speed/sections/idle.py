"""The CPU time that a server with nothing to do uses in 10 s, with its workers'."""

import time
from contextlib import ExitStack

import psutil

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import WARM_UP_SECONDS, workers
from bench.speed.workloads import MLP
from harness.server import Server

SECONDS = 10
PAUSED = {"a paused run, thread workers": "thread", "a paused run, worker processes": "process"}


def cpu_seconds(server: Server) -> float:
    times = [process.cpu_times() for process in (psutil.Process(server.process.pid), *server.children())]
    return sum(each.user + each.system for each in times)


def run(context: Context) -> None:
    with ExitStack() as stack:
        servers = {"no run": stack.enter_context(context.serve()).server}
        for name, provider in PAUSED.items():
            meter = stack.enter_context(context.serve(provider))
            paused = stack.enter_context(meter.training(MLP, workers(context.cores, provider) | {"pause_at_step": 200}))
            paused.until_state("paused")
            paused.until_world_size(context.cores)
            servers[name] = meter.server
        time.sleep(WARM_UP_SECONDS)

        # They do not compete, so all are watched at once.
        used: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(context.options.rounds):
            before = {name: cpu_seconds(server) for name, server in servers.items()}
            time.sleep(SECONDS)
            for name, server in servers.items():
                used[name].append(cpu_seconds(server) - before[name])
    tables.table(["", "CPU seconds", "range"], ([name, *tables.spread(each, ".2f")] for name, each in used.items()))
