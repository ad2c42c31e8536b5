"""Each mode's and codec's accuracy on Fashion-MNIST: four workers, one join and one kill, the best of ten epochs."""

import argparse
import os
import signal
import statistics
import tempfile
from pathlib import Path

from harness.data import fashion_files, fashion_spec
from harness.run import Json
from harness.server import Server, binary

SETTINGS: dict[str, Json] = {
    "sync": {},
    **{mode: {"sync": {"type": mode}} for mode in ("bounded", "async", "local")},
    **{codec: {"compression": {"type": codec}} for codec in ("bf16", "two_bit")},
}


def best_accuracy(server: Server, spec: Json) -> float:
    run = server.create(spec | {"epochs": 10, "workers": {"count": 3}, "pause_at_step": 2})
    run.until_state("paused")
    run.call("POST", "workers", {"provider": "process"})
    victim = run.until_world_size(4)[-1]
    run.call("POST", "resume")
    run.until(lambda view: view["epoch"] >= 1, "an epoch")
    os.kill(victim["pid"], signal.SIGKILL)
    view = run.finish(timeout=1800)
    assert view["samples_seen"] == 10 * 60_000 and len(run.workers("failed")) == 1
    return float(view["best_validation"]["accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=SETTINGS)
    options = parser.parse_args()
    print("| | accuracy, median | each seed |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), program=binary("release")) as server:
        spec = fashion_spec(server) | {"validation": {"dataset": server.upload(*fashion_files("t10k"))}}
        for name in options.only:
            scores = [best_accuracy(server, spec | SETTINGS[name] | {"seed": seed}) for seed in range(options.seeds)]
            each = ", ".join(f"{score:.4f}" for score in scores)
            print(f"| `{name}` | {statistics.median(scores):.4f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
