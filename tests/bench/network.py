"""What a second worker behind a slow link does to the `mlp` workload, beside the cost model's prediction."""

import argparse
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

from harness.data import fashion_spec
from harness.forwarder import Forwarder
from harness.run import Json, Run
from harness.server import Server, binary

WEIGHT_BYTES = 4 * 247_766
SECONDS = 3
# Each setting has its change to the spec, the rows of a step, and a gradient's size relative to the weights'.
SETTINGS: dict[str, tuple[Json, int, float]] = {
    "`sync`": ({}, 128, 1),
    "`load_balancing`": ({"parallel": {"optimization": {"load_balancing": True}}}, 128, 1),
    "`bf16`": ({"compression": {"type": "bf16"}}, 128, 1 / 2),
    "`two_bit`": ({"compression": {"type": "two_bit"}}, 128, 17 / 256),
    "`sync`, batch 6,000": ({"batch_size": 6000}, 6000, 1),
    "`local`, 50 steps": ({"sync": {"type": "local", "steps": 50}}, 6000, 1),
    "`local`, 50 steps, batch 600": ({"sync": {"type": "local", "steps": 50}, "batch_size": 600}, 30_000, 1),
    "`local`, 235 steps": ({"sync": {"type": "local", "steps": 235}}, 30_000, 1),
    "`async`": ({"sync": {"type": "async"}}, 128, 1),
}


def speed(run: Run) -> float:
    """Returns samples a second over the next few seconds."""
    start = run.until_step(run.view()["step"] + 1)["step"]
    run.view(wait=SECONDS)
    steps = run.items("steps", after=start - 1)
    elapsed = datetime.fromisoformat(steps[-1]["time"]) - datetime.fromisoformat(steps[0]["time"])
    return float(sum(step["rows"] for step in steps[1:])) / elapsed.total_seconds()


def alone_and_joined(server: Server, spec: Json, link: Forwarder) -> tuple[float, float]:
    run = server.create(spec | {"epochs": 10_000, "workers": {"count": 1, "threads": 1}})
    alone = speed(run)
    server.start_worker(run, url=link.url)
    run.until_world_size(2)
    joined = speed(run)
    run.call("POST", "stop")
    return alone, joined


def predicted(name: str, alone: float, bytes_per_second: float) -> float:
    """Returns the cost model's ratio of two workers' speed to one's."""
    _, rows, gradient = SETTINGS[name]
    compute = rows / alone
    transfer = WEIGHT_BYTES * (1 + gradient) / bytes_per_second
    if name == "`async`":
        return 1 + compute / (compute + transfer)
    return max(compute / (compute / 2 + transfer), 1 if name == "`load_balancing`" else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabits", type=float, default=1, help="the link's rate, each way")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rate = options.gigabits * 1e9 / 8
    print("| | one worker | with the second | ratio | predicted |\n|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), program=binary("release")) as server,
        Forwarder(server.address, bytes_per_second=rate) as link,
    ):
        spec = fashion_spec(server)
        for name, (change, _, _) in SETTINGS.items():
            rounds = [alone_and_joined(server, spec | change, link) for _ in range(options.rounds)]
            alone, joined = map(statistics.median, zip(*rounds, strict=True))
            figures = f"{alone:,.0f} | {joined:,.0f} | {joined / alone:.2f} | {predicted(name, alone, rate):.2f}"
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
