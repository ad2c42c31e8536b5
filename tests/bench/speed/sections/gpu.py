"""One GPU worker against PyTorch on the same GPU, in f32 without TF32. It runs only when it is named."""

import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import MIN_STEPS, WARM_UP_SECONDS, SpeedMeter
from bench.speed.peers.process import start_peer
from bench.speed.workloads import CNN, MLP, WIDE, Workload

ON_GPU = {"workers": {"count": 1, "provider": "thread", "device": "gpu"}}
PASSES = "Shoal, forward and backward"
STEP = "Shoal, whole step"
PEERS = {
    "PyTorch, forward and backward": [],
    "CUDA graphs, forward and backward": ["--graphs"],
    "PyTorch, whole step": ["--update"],
    "CUDA graphs, whole step": ["--update", "--graphs"],
}


def pass_speed(meter: SpeedMeter, workload: Workload, changes: dict[str, int] | None = None) -> float:
    """Returns samples a second of the worker's busy time, which includes transfers that arithmetic does not hide."""
    with meter.training(workload, ON_GPU | (changes or {})) as run:
        totals = []
        for seconds in (WARM_UP_SECONDS, meter.seconds):
            run.until_step(run.view()["step"] + MIN_STEPS)
            time.sleep(seconds)
            totals.append(run.workers()[0]["stats"])
        rows, milliseconds = (totals[1][key] - totals[0][key] for key in ("samples_processed", "compute_time_ms"))
        return float(1000 * rows / milliseconds)


def run(context: Context) -> None:
    ratios = []
    shares = []
    peers = PEERS if context.options.peers and shutil.which("nvidia-smi") else {}
    with context.serve() as meter:
        for gpu in meter.server.call("GET", "/hardware")["gpus"]:
            print(f"GPU {gpu['index']}: {gpu['name']}, {gpu['kind']}, {gpu['driver']}.")
        print("" if peers else "PyTorch is left out.\n")
        for workload in context.selected(MLP, WIDE, CNN):
            contenders = {
                PASSES: partial(pass_speed, meter, workload),
                STEP: partial(meter.speed, workload, ON_GPU),
                # With one row there is next to no arithmetic, and the same weights and gradients to move.
                "one row": partial(pass_speed, meter, replace(workload, batch=1), {"shards": 1}),
            }
            with ExitStack() as stack:
                for name, flags in peers.items():
                    peer = start_peer("with_cuda", [[workload.name, *flags]], context.options.cpus, workload.batch)
                    contenders[name] = partial(stack.enter_context(peer).speed, context.options.seconds)
                results = context.alternate(contenders)
            transfer = 1 / median(results.pop("one row"))
            step = workload.batch / median(results[STEP])
            server = max(0.0, 1 - median(results[STEP]) / median(results[PASSES]))
            shares.append([f"`{workload.name}`", f"{1000 * step:.2f}", f"{transfer / step:.0%}", f"{server:.0%}"])
            tables.speeds(workload, results)
            label = f"`{workload.name}`"
            ratios += [tables.ratio(label, results, STEP if "whole" in name else PASSES, name) for name in peers]
    tables.ratios(ratios)
    tables.table(["", "a step, ms", "transfers and launches", "the optimizer and the server"], shares)
