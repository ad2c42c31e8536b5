"""Measures converting and training on a large CSV: its time beside `pandas.read_csv`, its growth, and its memory."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from harness.server import Server, binary

PANDAS = (
    "import sys, time, pandas; t = time.perf_counter(); pandas.read_csv(sys.argv[1]); print(time.perf_counter() - t)"
)
BLOCK_ROWS = 50_000


def write_table(path: Path, size: float) -> None:
    """Writes about `size` bytes: twelve decimals with gaps, four whole numbers, three categories and a class."""
    rng = np.random.default_rng(0)
    words = np.array([f"kind-{number}" for number in range(40)])
    numbers = rng.normal(size=(BLOCK_ROWS, 12))
    decimals = np.where(rng.random(numbers.shape) < 0.01, "", np.char.mod("%.5f", numbers))
    others = [rng.integers(5000, size=(BLOCK_ROWS, 4)).astype(str), words[rng.integers(40, size=(BLOCK_ROWS, 3))]]
    cells = np.hstack([decimals, *others, np.where(numbers[:, :1] > numbers[:, 1:2], "yes", "no")])
    block = "".join(",".join(row) + "\n" for row in cells)
    with path.open("w") as file:
        file.write(",".join([*(f"c{column}" for column in range(19)), "y"]) + "\n")
        file.writelines([block] * round(size / len(block)))


def watch(pid: int, is_done: Callable[[], bool]) -> tuple[float, float]:
    """Returns the seconds until `is_done`, and the process's peak anonymous memory in megabytes."""
    started = time.perf_counter()
    peak = 0
    process = psutil.Process(pid)
    while not is_done():
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    return time.perf_counter() - started, peak / 1e6


def measure_command(*arguments: str | Path) -> tuple[float, float]:
    with subprocess.Popen([binary("release"), *arguments], stdout=subprocess.DEVNULL) as process:
        figures = watch(process.pid, lambda: process.poll() is not None)
    assert process.returncode == 0
    return figures


def measure_curl(folder: Path, table: Path) -> tuple[float, float]:
    with Server(folder, program=binary("release")) as server:
        script = 'api() { curl -sSf -H "Authorization: Bearer $SHOAL_TOKEN" "$0/api/v1/$1" "${@:2}"; }\n'
        script += """data=$(api datasets -F "file=@$1" | cut -d '"' -f 4)\n"""
        script += """api runs -d '{"id": "big", "dataset": "'$data'"}' && api 'runs/big?wait=3600'"""
        with subprocess.Popen(
            ["bash", "-ec", script, server.url, table], env=server.env, stdout=subprocess.DEVNULL
        ) as curl:
            figures = watch(server.process.pid, lambda: curl.poll() is not None)
        assert server.call("GET", "/runs/big")["state"] == "completed"
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| | seconds | anonymous memory |\n|---|---|---|")

    def show(name: str, seconds: float, megabytes: float) -> None:
        print(f"| {name} | {seconds:.1f} | {megabytes:.0f} MB |", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for gigabytes in (options.gigabytes / 10, options.gigabytes):
            write_table(table := folder / "table.csv", gigabytes * 1e9)
            rounds = [
                (
                    *measure_command("inspect", table),
                    float(subprocess.check_output([sys.executable, "-c", PANDAS, table])),
                )
                for _ in range(options.rounds)
            ]
            seconds, megabytes, pandas = map(statistics.median, zip(*rounds, strict=True))
            show(f"`shoal inspect`, {gigabytes:g} GB", seconds, megabytes)
            print(f"| `pandas.read_csv`, {gigabytes:g} GB | {pandas:.1f} ({pandas / seconds:.2f} times Shoal's) | |")
        show("`shoal train`, with no spec", *measure_command("train", table, "--out", folder / "model"))
        show("an upload and a run, with curl", *measure_curl(folder / "server", table))


if __name__ == "__main__":
    main()
