"""The speed of Hugging Face's Trainer and of Lightning under Shoal, beside the stock trainers and DDP."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile

from bench.trainer_script import WORKLOADS
from harness.server import ROOT

SCRIPT = str(ROOT / "tests/bench/trainer_script.py")


def launcher(uses_shoal: bool, workers: int) -> list[str]:
    if workers == 1:
        return [sys.executable]
    if uses_shoal:
        return [sys.executable, "-m", "shoal", "launch", f"--workers={workers}"]
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={workers}"]


def step_seconds(workload: str, uses_shoal: bool, workers: int) -> float:
    command = [*launcher(uses_shoal, workers), SCRIPT, workload, "shoal" if uses_shoal else "stock", str(workers)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    found = re.search(r"^seconds a step: (\S+)", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        raise RuntimeError(done.stdout + done.stderr)
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/run trainers", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    print("| workload | workers | Shoal's step | the peer's step | Shoal's speed over the peer's | range |")
    for workload in args.workloads:
        for workers in args.workers:
            rounds = [[step_seconds(workload, each, workers) for each in (True, False)] for _ in range(args.rounds)]
            ours, theirs = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            ratios = [peer / shoal for shoal, peer in rounds]
            spread = f"{statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f}"
            print(f"| {workload} | {workers} | {ours:.0f} ms | {theirs:.0f} ms | {spread} |", flush=True)


if __name__ == "__main__":
    main()
