"""Trains a model on one GPU worker, and again with a join and a kill. Exits with 1 unless the hashes are equal."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.speed.sections.gpu import torch_device
from bench.speed.workloads import CNN, RESNET
from harness import scripts
from harness.run import Run
from harness.server import Server, binary

STEPS = 4


def start_builtin(run: Run) -> subprocess.Popen[str]:
    return run.server.start_worker(run, "--device", "gpu")


def start_script(run: Run) -> subprocess.Popen[str]:
    return scripts.start_script(run, "-m", "bench.join_script", RESNET.name, "4", "--device", torch_device())


def train(run: Run, start_worker: Callable[[Run], subprocess.Popen[str]], is_disturbed: bool) -> str:
    first = start_worker(run)
    run.until(lambda view: view["step"] == STEPS or first.poll() is not None, "the first steps")
    if first.poll() is not None:
        sys.exit("The worker has exited.")
    if is_disturbed:
        start_worker(run)
        run.until_world_size(2)
    run.advance(STEPS)
    run.advance(STEPS, first.kill if is_disturbed else lambda: None)
    run.call("POST", "stop")
    view = run.until_state("stopped")
    print("With a join and a kill:" if is_disturbed else "Alone:", view["weights_sha256"], *view["warnings"])
    print(*(f"  {each['key']}: {each['value']}, as {each['reason']}" for each in view["choices"]), sep="\n", flush=True)
    return str(view["weights_sha256"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=("built-in", "script"))
    is_script = parser.parse_args().model == "script"
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), program=binary("release")) as server:
        if is_script:
            create = partial(scripts.create_external_run, server, pause_at_step=STEPS)
        else:
            spec = CNN.spec | {"dataset": server.upload(*CNN.data.files()), "batch_size": 32, "pause_at_step": STEPS}
            create = partial(server.create, spec | {"workers": {"provider": "manual"}})
        try:
            hashes = {train(create(), start_script if is_script else start_builtin, each) for each in (False, True)}
        finally:
            for worker in server.manual_processes:
                worker.kill()
                print(f"A worker printed:\n{worker.communicate()[0]}")
    sys.exit("The hashes differ." if len(hashes) > 1 else 0)


if __name__ == "__main__":
    main()
