"""Kills, freezes, adds and removes real processes and fills the disk, at random and while clients send commands.

It compares the result with that of a run that has no faults.
"""

import argparse
import contextlib
import itertools
import random
import signal
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from harness import disk
from harness.data import blobs_csv
from harness.run import Json, Run
from harness.server import Server, binary, is_alive
from harness.waiting import until
from soak.clients import Checkpointer, CommandClient, Pacer, Pauser, Scaler, Sharer, sending_commands

# These times are short, so that freezes end both before and after an eviction, and restarts replay from many places.
CONFIG = '[timeouts]\nheartbeat = "100ms"\neviction = "1s"\n[checkpoints]\ninterval = "1s"\n'
STEPS_PER_FAULT = 150
PACE = 400
MAX_WORKERS = 6
FAULTS = ["add"] * 3 + ["add by hand", "drain", "force", "SIGKILL", "SIGKILL", "SIGTERM", "SIGHUP"]
FAULTS += ["freeze"] * 2
SERVER_FAULTS = ["server SIGKILL", "server SIGKILL", "server SIGHUP", "full disk", "server SIGKILL on a full disk"]


class Soak:
    def __init__(self, server: Server, run: Run, seed: int) -> None:
        self.server = server
        self.run = run
        self.random = random.Random(seed)
        self.started: set[psutil.Process] = set()
        # Each stopped process is mapped to the time at which it is to be resumed.
        self.frozen: dict[psutil.Process, float] = {}
        self.injected: Counter[str] = Counter()
        idle = server.create(run.view()["spec"] | {"workers": {"count": 1, "provider": "thread"}})
        self.clients: list[CommandClient] = [kind(run, seed) for kind in (Pacer, Pauser, Checkpointer, Sharer)]
        self.clients.append(Scaler(idle, seed))

    def inject_server_fault(self, kind: str) -> None:
        time.sleep(self.random.uniform(0, 0.3))
        if "full disk" in kind:
            disk.fill(self.server.state.parent)
            self.run.until(lambda view: "free disk space" in (view["reason"] or ""), "a pause for the disk")
        if "SIGKILL" in kind:
            self.server.stop(signal.SIGKILL)
        elif "SIGHUP" in kind:
            assert self.server.stop(signal.SIGHUP) == 0, self.server.log()
        if "full disk" in kind:
            disk.free(self.server.state.parent)
        if "server" in kind:
            self.server.start()

    def inject_fault(self, kind: str) -> bool:
        """Returns False if the run refused the fault, or there was no worker to inject it into."""
        active = self.run.workers("active")
        http = self.server.http
        self.started.update(self.server.children())
        if kind in SERVER_FAULTS:
            self.inject_server_fault(kind)
            return True
        if kind == "add by hand":
            return len(active) < MAX_WORKERS and bool(self.server.start_worker(self.run))
        if kind == "add":
            provider = self.random.choice(["process", "process", "thread"])
            return http.post(f"{self.run.path}/workers", json={"provider": provider}).is_success
        if kind in ("drain", "force"):
            path = f"{self.run.path}/workers/{self.random.choice(active or [{'id': 0}])['id']}"
            return http.delete(path, params={"force": kind == "force"}).is_success
        with contextlib.suppress(IndexError, psutil.NoSuchProcess):
            victim = psutil.Process(self.random.choice([worker["pid"] for worker in active if worker["pid"]]))
            if victim.ppid() not in (self.server.process.pid, psutil.Process().pid):
                return False
            victim.send_signal(signal.SIGSTOP if kind == "freeze" else signal.Signals[kind])
            if kind == "freeze":
                self.frozen[victim] = time.monotonic() + self.random.choice([0.02, 0.3, 2.5])
            return True
        return False

    def resume_frozen(self, all_now: bool = False) -> None:
        for process in [process for process, at in self.frozen.items() if all_now or at <= time.monotonic()]:
            del self.frozen[process]
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()

    def run_round(self, kind: str | None) -> None:
        """Injects one fault while the clients send commands, and then waits for a step.

        The run is held near a step limit that grows with each round, so that it does not end too soon.
        """
        step_limit = (self.injected.total() + 1) * STEPS_PER_FAULT
        self.run.call("POST", "resume", {"until_step": step_limit})
        step = self.run.view()["step"]
        with sending_commands(self.clients, step_limit):
            while not self.inject_fault(chosen := kind or self.random.choice(FAULTS)):
                self.resume_frozen()
            time.sleep(self.random.uniform(0, 0.2))
        self.injected[chosen] += 1
        for client in self.clients:
            client.check()
        self.run.call("POST", "resume", {"until_step": step_limit + STEPS_PER_FAULT // 2})

        def has_stepped(view: Json) -> bool:
            self.resume_frozen()
            if view["state"] == "waiting" and "add a worker" in view["reason"]:
                self.server.http.post(f"{self.run.path}/workers")
            return bool(view["step"] > step)

        self.run.until(has_stepped, f"a step after {chosen}")

    def usage(self) -> tuple[int, int]:
        """Returns the server's anonymous memory and its open files."""
        server = psutil.Process(self.server.process.pid)
        memory = server.memory_info()
        return memory.rss - memory.shared, server.num_fds()


def check_no_leak(samples: list[tuple[int, int]]) -> None:
    """Compares the second and last quarters, since caches fill during the first."""
    quarter = len(samples) // 4
    early, late = (
        [statistics.median(values) for values in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"the last server, through {len(samples)} faults:", end=" ")
    print(f"{early[0] / 2**20:.1f} then {late[0] / 2**20:.1f} MiB, {early[1]:.0f} then {late[1]:.0f} open files")
    assert late[0] < early[0] * 1.1 + (4 << 20), "memory grows"
    assert late[1] <= early[1] + 5 * MAX_WORKERS, "open files grow"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "disk").mkdir()
        server = Server(folder, CONFIG, binary("release"))
        server.state = stack.enter_context(disk.small_disk(folder / "disk", 100 + options.faults // 5)) / "state"
        stack.enter_context(server)
        spec = {
            "dataset": server.upload(blobs_csv(5000)),
            "validation": {"dataset": server.upload(blobs_csv(499, seed=1))},
            "model": {"hidden": [128, 64]},
            "batch_size": 77,
            "epochs": 1_000_000,
            "max_steps": (options.faults + 1) * STEPS_PER_FAULT,
        }
        baseline_run = server.create(spec | {"workers": {"count": 1}})
        baseline = baseline_run.finish(timeout=1800)
        workers = {"count": 3, "max": MAX_WORKERS, "provider": "process"}
        run = server.create(spec | {"workers": workers, "max_steps_per_second": PACE, "pause_at_step": 0})
        soak = Soak(server, run, options.seed)
        samples = []
        # The server's own faults are in the first half, so that one process then lives long enough to show a leak.
        chosen = soak.random.sample(range(options.faults // 2), options.faults // 20)
        server_faults = dict(zip(chosen, itertools.cycle(SERVER_FAULTS), strict=False))
        for number in range(options.faults):
            soak.run_round(server_faults.get(number))
            if number >= options.faults // 2:
                samples.append(soak.usage())
        soak.resume_frozen(all_now=True)
        print(f"{soak.injected.total()} faults in {run.view()['step']} steps: {dict(soak.injected)}")
        print(f"{sum(client.accepted for client in soak.clients)} commands were accepted, and each stayed in force")

        view = run.finish(timeout=1800)
        print(f"baseline {baseline['weights_sha256']}\nsoak {view['weights_sha256']}")
        assert all(
            view[key] == baseline[key] for key in ("weights_sha256", "samples_seen", "validation", "reproducible")
        )
        assert view["best_validation"] == baseline["best_validation"] and run.model(at="best") == baseline_run.model(
            at="best"
        )
        print(f"both have the same best weights, of step {view['best_validation']['step']}")
        check_no_leak(samples)
        until(lambda: not any(map(is_alive, soak.started | set(server.children()))), "every child to exit")
        until(
            lambda: all(worker.poll() is not None for worker in server.manual_processes), "every other worker to exit"
        )
        print(f"each of {view['step']} steps once, {len(run.workers())} workers in all, and no process left")


if __name__ == "__main__":
    main()
