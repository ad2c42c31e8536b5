"""The CPU time that a server with nothing to do uses in 10 s, with its workers'."""

import time
from contextlib import ExitStack

import psutil

from bench.speed import tables
from bench.speed.lab import Lab
from bench.speed.shoal import WARM_UP, workers
from bench.speed.workloads import MLP
from harness.server import Server

SECONDS = 10
PAUSED = {"a paused run, thread workers": "thread", "a paused run, worker processes": "process"}


def cpu_seconds(server: Server) -> float:
    times = [process.cpu_times() for process in (psutil.Process(server.process.pid), *server.children())]
    return sum(each.user + each.system for each in times)


def run(lab: Lab) -> None:
    with ExitStack() as stack:
        servers = {"no run": stack.enter_context(lab.serve()).server}
        for name, provider in PAUSED.items():
            shoal = stack.enter_context(lab.serve(provider))
            paused = stack.enter_context(shoal.training(MLP, workers(lab.cores, provider) | {"pause_at_step": 200}))
            paused.until_state("paused")
            paused.until_size(lab.cores)
            servers[name] = shoal.server
        time.sleep(WARM_UP)

        # They do not compete, so all are watched at once.
        used: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(lab.options.rounds):
            before = {name: cpu_seconds(server) for name, server in servers.items()}
            time.sleep(SECONDS)
            for name, server in servers.items():
                used[name].append(cpu_seconds(server) - before[name])
    tables.table(["", "CPU seconds", "range"], ([name, *tables.spread(each, ".2f")] for name, each in used.items()))
