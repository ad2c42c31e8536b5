"""Measures how much a checkpoint of a large model lengthens the steps around it."""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness.data import blobs_csv
from harness.server import Server, binary

# This many steps before each checkpoint are left undisturbed, and give the usual step time.
BASELINE_STEPS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32, help="a larger one makes a step longer")
    options = parser.parse_args()
    config = '[checkpoints]\ninterval = "1h"\nkeep = 1'
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), config, binary("release")) as server:
        spec = {
            "dataset": server.upload(blobs_csv(100 * options.batch_size)),
            "batch_size": options.batch_size,
            "max_steps": 10**6,
        }
        run = server.create(spec | {"model": {"hidden": [7070, 7070]}, "workers": {"count": 1, "threads": 1}})
        spans = []
        step = BASELINE_STEPS
        for _ in range(options.rounds):
            first = run.until_step(step + BASELINE_STEPS)["step"]
            run.call("POST", "checkpoints")
            step = run.view()["step"] + 2
            spans.append(range(first, step))
        run.until_step(step)
        seconds = [each["rows"] / each["samples_per_second"] for each in run.items("steps")]
    baseline = statistics.median(
        seconds[index] for span in spans for index in range(span.start - BASELINE_STEPS, span.start)
    )
    longest = [max(seconds[index] for index in span) for span in spans]
    print(f"a step of 50 million parameters takes {baseline:.2f} s")
    print("the longest during each checkpoint:", ", ".join(f"{each:.2f} s" for each in longest))
    print(f"their median is {statistics.median(longest) / baseline:.2f} times a step")


if __name__ == "__main__":
    main()
