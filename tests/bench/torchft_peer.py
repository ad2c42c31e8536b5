"""torchft's stalls at a join and at a SIGKILL, on the `mlp` workload. Prints them as JSON, in seconds.

torchft listens on every interface, so `resize` runs this in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

LIGHTHOUSE = "127.0.0.1:29510"
# These timers are as low as is practical: a shorter heartbeat timeout drops healthy replicas on a busy machine.
TIMERS = ["--quorum_tick_ms", "10", "--join_timeout_ms", "100", "--heartbeat_timeout_ms", "500"]
SETTLED_STEPS = 100


def replica(name: str) -> None:
    """Trains for ever, and prints the time and the group's size after each step."""
    import torch
    import torchft
    from torch._C._distributed_c10d import TCPStore

    from bench.torch_peer import BATCH, prepare

    model, optimizer, images, labels = prepare(threads=1)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer}
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(timeout=timedelta(seconds=5)),
        state_dict=lambda: {key: part.state_dict() for key, part in parts.items()},
        load_state_dict=lambda state: [part.load_state_dict(state[key]) for key, part in parts.items()],
        min_replica_size=1,
        replica_id=name,
        lighthouse_addr=f"http://{LIGHTHOUSE}",
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
    )
    committing = torchft.Optimizer(manager, optimizer)
    while True:
        step = manager.current_step()
        rows = torch.randint(len(images), (BATCH // 2,))
        committing.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(model(images[rows]), labels[rows]))
        # Its DistributedDataParallel fails an assertion when a peer dies.
        for reduction in [manager.allreduce(parameter.grad) for parameter in model.parameters()]:
            reduction.wait()
        committing.step()
        if manager.current_step() > step:
            print(time.monotonic(), manager.num_participants(), flush=True)


def stall(steps: IO[str], size: int) -> float:
    """Returns the longest gap between two steps, until the group has settled at this size."""
    times = []
    settled = 0
    for line in steps:
        at, participants = line.split()
        times.append(float(at))
        settled += int(participants) == size
        if settled == SETTLED_STEPS:
            return max(later - earlier for earlier, later in pairwise(times))
    raise RuntimeError("the first replica exited")


def measure() -> dict[str, float]:
    with ExitStack() as stack:

        def start(*command: str | Path, output: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
            environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.DEVNULL, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start(
            Path(sys.executable).with_name("torchft_lighthouse"), "--bind", LIGHTHOUSE, "--min_replicas", "1", *TIMERS
        )
        steps = start(sys.executable, "-m", "bench.torchft_peer", "first", output=subprocess.PIPE).stdout
        assert steps
        stall(steps, 1)
        second = start(sys.executable, "-m", "bench.torchft_peer", "second")
        join = stall(steps, 2)
        # A few steps pass first, so that the gap of the kill lies between two steps that `stall` reads.
        time.sleep(0.1)
        second.kill()
        return {"join": join, "SIGKILL": stall(steps, 1)}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        replica(sys.argv[1])
    else:
        print(json.dumps(measure()))
