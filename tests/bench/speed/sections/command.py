"""From the command to a saved `mlp` with a test accuracy of 0.87 on Fashion-MNIST. Each round has its own seed.

The script stops itself at the first epoch that is good enough. `shoal train` has no such option, so an untimed run
finds that epoch, and the command is given that many. Being reproducible, it takes the same steps.
"""

import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import SpeedMeter
from bench.speed.workloads import MLP
from harness.data import FASHION, fashion_files
from harness.server import binary
from harness.waiting import until

ACCURACY = 0.87
MAX_EPOCHS = 30
SHOAL = "`shoal train`"
PYTORCH = "a PyTorch script"


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    epochs: int


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def timed(context: Context, command: Sequence[object]) -> Timed:
    """Runs a command, and returns its seconds, its peak resident megabytes and its output.

    GNU time starts it, since the peak of a direct child would start from this process's size.
    """
    report = context.folder / "time"
    started = time.perf_counter()
    whole = ["/usr/bin/time", "--format=%M", f"--output={report}", *map(str, command)]
    done = subprocess.run(whole, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stdout
    return Timed(seconds, int(report.read_text()) * 1024 / 1e6, done.stdout)


def epochs_needed(meter: SpeedMeter, validation: str, seed: int) -> int:
    with meter.training(MLP, {"validation": {"dataset": validation}, "seed": seed}) as run:

        def probe() -> int | None:
            scores = [each["accuracy"] for each in run.items("validations")]
            found = next((epoch for epoch, score in enumerate(scores, 1) if score >= ACCURACY), None)
            assert found or len(scores) < MAX_EPOCHS, f"no accuracy of {ACCURACY}: {scores}"
            return found

        return until(probe, f"an accuracy of {ACCURACY}", every=0.2, timeout=600)


def shoal_train(context: Context, seed: int, epochs: int) -> Outcome:
    (spec := context.folder / "spec.json").write_text(json.dumps(MLP.spec | {"epochs": epochs}))
    command: list[str | Path | int] = [binary("release"), "train", FASHION / "train-images-idx3-ubyte.gz"]
    command += ["--labels", FASHION / "train-labels-idx1-ubyte.gz"]
    command += ["--validation", FASHION / "t10k-images-idx3-ubyte.gz"]
    command += ["--validation-labels", FASHION / "t10k-labels-idx1-ubyte.gz"]
    command += ["--spec", spec, "--seed", seed, "--out", context.folder / f"model-{seed}", "--listen", "127.0.0.1:0"]
    seconds, megabytes, output = timed(context, command)
    reached = re.search(r"validation rows: accuracy (\d\.\d+)", output)
    assert reached and float(reached[1]) >= ACCURACY, output
    return Outcome(seconds, megabytes, epochs)


def torch_script(context: Context, seed: int) -> Outcome:
    command: list[object] = [sys.executable, "-m", "bench.speed.peers.torch_script", FASHION]
    command += ["--out", context.folder / "model.pt", "--accuracy", ACCURACY, "--most-epochs", MAX_EPOCHS]
    command += ["--seed", seed, "--threads", context.cores, "--batch", MLP.batch, "--widths", *MLP.widths]
    seconds, megabytes, output = timed(context, command)
    return Outcome(seconds, megabytes, int(output.split()[-1]))


def run(context: Context) -> None:
    with context.serve() as meter:
        validation = meter.server.upload(*fashion_files("t10k"))
        plans = enumerate([epochs_needed(meter, validation, seed) for seed in range(context.options.rounds)])
    contenders: dict[str, Callable[[], Outcome]] = {SHOAL: lambda: shoal_train(context, *next(plans))}
    if context.options.peers:
        seeds = itertools.count()
        contenders[PYTORCH] = lambda: torch_script(context, next(seeds))
    results = context.alternate(contenders)

    seconds = {name: [each.seconds for each in outcomes] for name, outcomes in results.items()}
    memory = {name: [each.megabytes for each in outcomes] for name, outcomes in results.items()}
    epochs = {name: ", ".join(str(each.epochs) for each in outcomes) for name, outcomes in results.items()}
    tables.table(
        ["", "seconds", "range", "peak memory, MB", "range", "epochs, by seed"],
        ([name, *tables.spread(seconds[name], ".1f"), *tables.spread(memory[name]), epochs[name]] for name in results),
    )
    if context.options.peers:
        tables.ratios([tables.ratio("time", seconds, SHOAL, PYTORCH), tables.ratio("memory", memory, SHOAL, PYTORCH)])
