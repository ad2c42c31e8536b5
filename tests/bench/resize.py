"""The longest gap between two steps around each change of membership: Shoal and torchft, in alternation.

Both train the `mlp` workload on one worker process, which a second joins and then leaves.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path

from harness import scripts
from harness.data import fashion_spec
from harness.run import Json, Run
from harness.server import Server, binary
from harness.waiting import until

SETTLED_STEPS = 100
# Each of Shoal's events is mapped to the event of torchft's that it is compared with.
TORCHFT_EVENTS = {"nothing": None, "join": "join", "drain": "join", "SIGKILL": "SIGKILL", "SIGSTOP": "SIGKILL"}
PARAM_SERVER_EVENT = "SIGKILL of a parameter server"
SCRIPT_EVENTS = {"join, under `shoal.join`": "join", "SIGKILL, under `shoal.join`": "SIGKILL"}


def stall(run: Run, event: Callable[[], object], size: int) -> float:
    """Causes the event, and returns the longest gap between two steps until the group has settled at this size."""
    before = run.view()["step"]
    event()

    def settled() -> list[Json] | None:
        steps = run.items("steps", after=before - 1)
        at_size = [index for index, step in enumerate(steps) if step["world_size"] == size]
        return steps[: at_size[SETTLED_STEPS]] if len(at_size) > SETTLED_STEPS else None

    # Asking more often would take the cores that are being measured.
    time.sleep(1)
    steps = until(settled, "the group to settle", every=2)
    assert [step["step"] for step in steps] == list(range(before, before + len(steps))), "a step was lost"
    times = [datetime.fromisoformat(step["time"]) for step in steps]
    return max(later - earlier for earlier, later in pairwise(times)).total_seconds()


def shoal_stalls(server: Server, spec: Json) -> dict[str, float]:
    """Returns the stall at each event. The second worker is started by hand, so that nothing replaces it."""
    run = server.create(spec | {"epochs": 1000, "workers": {"count": 1, "provider": "process"}})
    run.until_step(SETTLED_STEPS)
    stalls = {"nothing": stall(run, lambda: None, 1)}
    for name, signal_number in {"drain": signal.SIGTERM, "SIGKILL": signal.SIGKILL, "SIGSTOP": signal.SIGSTOP}.items():
        # The first join counts, which is the one that fetches the data set.
        stalls.setdefault("join", stall(run, lambda: server.start_worker(run), 2))
        stalls[name] = stall(run, partial(server.manual_processes[-1].send_signal, signal_number), 1)
    server.manual_processes[-1].kill()
    run.call("POST", "stop")
    for cached in (server.folder / "cache").iterdir():
        cached.unlink()
    return stalls


def script_stalls(server: Server) -> dict[str, float]:
    run = scripts.create_external_run(server)
    start = partial(scripts.start_script, run, "-m", "bench.join_script", "mlp", "2")
    first = start()
    run.until_step(SETTLED_STEPS)
    stalls = stall(run, start, 2), stall(run, server.manual_processes[-1].kill, 1)
    run.call("POST", "stop")
    scripts.wait_for_output(first)
    return dict(zip(SCRIPT_EVENTS, stalls, strict=True))


def param_server_stall(server: Server, spec: Json) -> float:
    """Kills one of two parameter servers just after a checkpoint, so that there are few steps to repeat."""
    run = server.create(spec | {"epochs": 1000, "workers": {"count": 1}, "param_servers": {"count": 2}})
    run.until_step(SETTLED_STEPS)
    victim = run.param_servers()[0]["pid"]

    def kill() -> None:
        run.call("POST", "checkpoints")
        os.kill(victim, signal.SIGKILL)

    gap = stall(run, kill, 1)
    assert len(run.param_servers("failed")) == 1
    run.call("POST", "stop")
    return gap


def torchft_stalls() -> dict[str, float]:
    script = 'ip link set lo up && hostname localhost && exec "$0" -m bench.torchft_peer'
    private = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", script, sys.executable]
    stalls: dict[str, float] = json.loads(subprocess.check_output(private, timeout=180))
    return stalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), program=binary("release")) as server:
        spec = fashion_spec(server)
        rounds = [
            (
                shoal_stalls(server, spec)
                | {PARAM_SERVER_EVENT: param_server_stall(server, spec)}
                | script_stalls(server),
                torchft_stalls(),
            )
            for _ in range(parser.parse_args().rounds)
        ]
    print("| event | Shoal, median | range | torchft, median | ratio |\n|---|---|---|---|---|")
    for event, other in (TORCHFT_EVENTS | {PARAM_SERVER_EVENT: None} | SCRIPT_EVENTS).items():
        ours = [1000 * stalls[event] for stalls, _ in rounds]
        row = f"| {event} | {statistics.median(ours):.1f} ms | {min(ours):.1f} to {max(ours):.1f} ms |"
        if other:
            theirs = 1000 * statistics.median(stalls[other] for _, stalls in rounds)
            print(f"{row} {theirs:.0f} ms ({other}) | {statistics.median(ours) / theirs:.2f} |")
        else:
            print(f"{row} | |")


if __name__ == "__main__":
    main()
