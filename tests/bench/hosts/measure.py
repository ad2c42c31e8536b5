"""Times one set-up of test hosts, with Shoal or with DDP."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from harness.hosts import Host, Switch, new_switch
from harness.run import Json, Run
from harness.scripts import WIDE, create_external_run, start_wide, wide_gradient_bytes
from harness.server import Server, binary
from harness.waiting import until

WIDTH = 1024
GRADIENT_BYTES = wide_gradient_bytes(WIDTH)
WARM_UP_STEPS = 4
# Asking the server more often would take time from the workers.
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Setup:
    hosts: int
    megabits: float
    bf16: bool = False
    # Whether one worker's link has a quarter of the others' rate.
    has_slow_link: bool = False

    def add_hosts(self, switch: Switch) -> list[Host]:
        rates = [
            self.megabits / 4 if self.has_slow_link and index == 2 else self.megabits for index in range(self.hosts)
        ]
        return [switch.add_host(rate) for rate in rates]

    def script_options(self, steps: int) -> Json:
        return {"width": WIDTH, "shards": self.hosts, "steps": steps}


@dataclass
class Measurement:
    step_seconds: float
    # What the busiest worker's link and the server's carry one way in a step, as multiples of the gradient in f32.
    busiest_link: float
    server_link: float
    # The CPU time of a step, in a worker's threads for its peers and in the server.
    link_cpu_seconds: float
    server_cpu_seconds: float
    # The longest gap between two steps around each SIGKILL.
    stalls: list[float]


def ddp_step_seconds(setup: Setup, steps: int) -> float:
    with new_switch() as switch:
        hosts = setup.add_hosts(switch)
        options = setup.script_options(WARM_UP_STEPS + steps) | {"ddp": True, "bf16": setup.bf16}
        group = {"WORLD_SIZE": str(len(hosts)), "MASTER_ADDR": hosts[0].address, "MASTER_PORT": "29500"}
        ranks = [
            subprocess.Popen(
                [*host.prefix, sys.executable, WIDE, json.dumps(options)],
                env=os.environ | group | {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "eth0"},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            for rank, host in enumerate(hosts)
        ]
        seconds: list[list[float]] = [json.loads(rank.communicate()[0]) for rank in ranks]
    return statistics.mean(seconds[0][WARM_UP_STEPS:])


def _wait_for_step(run: Run, step: int, every: float = POLL_SECONDS) -> None:
    until(lambda: run.view()["step"] >= step, f"step {step}", every, timeout=600)


def _gaps(run: Run, after: int) -> list[float]:
    times = [datetime.fromisoformat(step["time"]).timestamp() for step in run.items("steps", after=after - 1)]
    return [later - earlier for earlier, later in pairwise(times)]


def _cpu_seconds(pid: int, thread_name: str = "") -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    named = (thread for thread in threads if (thread / "comm").read_text().startswith(thread_name))
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in named) / 1e9


def measure_shoal(setup: Setup, steps: int, kill_at: tuple[float, ...] = ()) -> Measurement:
    """The server has a host of its own. At the end, a worker is killed at each of these parts of a step."""
    with new_switch() as switch, tempfile.TemporaryDirectory() as folder:
        server_host = switch.add_host(setup.megabits)
        hosts = setup.add_hosts(switch)
        # A checkpoint would hold up one step, and DDP makes none.
        server = Server(Path(folder), '[checkpoints]\ninterval = "1h"\n', binary("release"), server_host.address)
        server.prefix = server_host.prefix
        with server:
            compression = {"type": "bf16" if setup.bf16 else "none"}
            run = create_external_run(server, workers={"count": setup.hosts}, compression=compression)
            scripts = [start_wide(run, setup.script_options(10_000), prefix=host.prefix) for host in hosts]

            def read_counters(step: int) -> np.ndarray:
                _wait_for_step(run, step - 1)
                _wait_for_step(run, step, every=0.01)
                cpu = [
                    _cpu_seconds(scripts[0].pid, "shoal-peers"),
                    sum(psutil.Process(server.process.pid).cpu_times()[:2]),
                ]
                return np.array([cpu, *(host.traffic() for host in (server_host, *hosts))])

            before = read_counters(WARM_UP_STEPS)
            cpu, on_server, *on_hosts = (read_counters(WARM_UP_STEPS + steps) - before) / steps
            _wait_for_step(run, WARM_UP_STEPS + steps + 1)
            step_seconds = statistics.mean(_gaps(run, WARM_UP_STEPS)[:steps])

            stalls = []
            for part in kill_at:
                step = run.view()["step"] + 3
                _wait_for_step(run, step, every=0.01)
                time.sleep(part * step_seconds)
                scripts[-1].kill()
                _wait_for_step(run, step + 4)
                stalls.append(max(_gaps(run, step)))
                scripts[-1] = start_wide(run, setup.script_options(10_000), prefix=hosts[-1].prefix)
                run.until_world_size(setup.hosts)
    loads = (float(np.max(each)) / GRADIENT_BYTES for each in (on_hosts, on_server))
    return Measurement(step_seconds, next(loads), next(loads), cpu[0], cpu[1], stalls)
