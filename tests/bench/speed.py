"""Samples a second on the `mlp` workload: Shoal through its whole server, and PyTorch, in alternation."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from harness.data import fashion_spec
from harness.run import Json
from harness.server import Server, binary

EPOCHS = 3


def shoal(server: Server, spec: Json, workers: int, provider: str) -> float:
    """From the run's creation to its stored model, so start-up counts against Shoal."""
    run = server.create(spec | {"epochs": EPOCHS, "workers": {"count": workers, "provider": provider}})
    view = run.finish()
    elapsed = datetime.fromisoformat(view["finished_at"]) - datetime.fromisoformat(view["created_at"])
    return float(view["samples_seen"]) / elapsed.total_seconds()


def pytorch(threads: int) -> float:
    return float(subprocess.check_output([sys.executable, "-m", "bench.torch_peer", str(threads), str(EPOCHS)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cores", type=int, default=2, help="Shoal's workers, and PyTorch's threads")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), program=binary("release")) as server:
        spec, cores = fashion_spec(server), options.cores
        rounds = [
            (pytorch(cores), shoal(server, spec, cores, "thread"), shoal(server, spec, cores, "process"))
            for _ in range(options.rounds)
        ]
    names = [f"PyTorch, {cores} threads", f"Shoal, {cores} thread workers", f"Shoal, {cores} worker processes"]
    peer = statistics.median(speeds[0] for speeds in rounds)
    print("| | samples a second, median | range | ratio |\n|---|---|---|---|")
    for name, speeds in zip(names, zip(*rounds, strict=True), strict=True):
        median = statistics.median(speeds)
        print(f"| {name} | {median:,.0f} | {min(speeds):,.0f} to {max(speeds):,.0f} | {median / peer:.2f} |")


if __name__ == "__main__":
    main()
