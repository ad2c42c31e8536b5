"""One GPU worker against PyTorch on the same GPU, in f32 without TF32. It runs only when it is named."""

import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from bench.speed import tables
from bench.speed.lab import Lab
from bench.speed.peers.bursts import started
from bench.speed.shoal import FEWEST_STEPS, WARM_UP, Shoal
from bench.speed.workloads import CNN, MLP, WIDE, Workload

ON_GPU = {"workers": {"count": 1, "provider": "thread", "device": "gpu"}}
PASSES, STEP = "Shoal, forward and backward", "Shoal, whole step"
PEERS = {
    "PyTorch, forward and backward": [],
    "CUDA graphs, forward and backward": ["--graphs"],
    "PyTorch, whole step": ["--update"],
    "CUDA graphs, whole step": ["--update", "--graphs"],
}


def passes(shoal: Shoal, workload: Workload, changes: dict[str, int] | None = None) -> float:
    """Samples a second of the worker's busy time, which includes the transfers that arithmetic does not hide."""
    with shoal.training(workload, ON_GPU | (changes or {})) as run:
        totals = []
        for seconds in (WARM_UP, shoal.seconds):
            run.until_step(run.view()["step"] + FEWEST_STEPS)
            time.sleep(seconds)
            totals.append(run.workers()[0]["stats"])
        rows, milliseconds = (totals[1][key] - totals[0][key] for key in ("samples_processed", "compute_time_ms"))
        return float(1000 * rows / milliseconds)


def run(lab: Lab) -> None:
    ratios, shares = [], []
    peers = PEERS if lab.options.peers and shutil.which("nvidia-smi") else {}
    with lab.serve() as shoal:
        for gpu in shoal.server.call("GET", "/hardware")["gpus"]:
            print(f"GPU {gpu['index']}: {gpu['name']}, {gpu['kind']}, {gpu['driver']}.")
        print("" if peers else "PyTorch is left out.\n")
        for workload in lab.chosen(MLP, WIDE, CNN):
            contenders = {
                PASSES: partial(passes, shoal, workload),
                STEP: partial(shoal.speed, workload, ON_GPU),
                # With one row there is next to no arithmetic, and the same weights and gradients to move.
                "one row": partial(passes, shoal, replace(workload, batch=1), {"shards": 1}),
            }
            with ExitStack() as stack:
                for name, flags in peers.items():
                    peer = started("with_cuda", [[workload.name, *flags]], lab.options.cpus, workload.batch)
                    contenders[name] = partial(stack.enter_context(peer).speed, lab.options.seconds)
                results = lab.alternate(contenders)
            transfer, step = 1 / median(results.pop("one row")), workload.batch / median(results[STEP])
            server = max(0.0, 1 - median(results[STEP]) / median(results[PASSES]))
            shares.append([f"`{workload.name}`", f"{1000 * step:.2f}", f"{transfer / step:.0%}", f"{server:.0%}"])
            tables.speeds(workload, results)
            label = f"`{workload.name}`"
            ratios += [tables.ratio(label, results, STEP if "whole" in name else PASSES, name) for name in peers]
    tables.ratios(ratios)
    tables.table(["", "a step, ms", "transfers and launches", "the optimizer and the server"], shares)
