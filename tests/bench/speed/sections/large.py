"""The time and memory that `shoal.join` adds to a plain loop, for 36 million parameters with AdamW in four shards."""

import re
from functools import partial
from pathlib import Path

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import SpeedMeter
from bench.speed.peers.process import start_peer
from bench.speed.workloads import LARGE
from harness import scripts
from harness.waiting import until

SHARDS = 4
JOIN = "`shoal.join`"
PLAIN = "a plain loop that accumulates"
MODEL_BYTES = 4 * LARGE.parameters
SCRIPT = ("-m", "bench.join_script", LARGE.name, str(SHARDS))


def peak_memory(pid: int) -> float:
    """Returns the most memory that the process has held, in model sizes."""
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return 1024 * int(kibibytes) / MODEL_BYTES


def speed(meter: SpeedMeter) -> float:
    run = scripts.create_external_run(meter.server)
    scripts.start_script(run, *SCRIPT)
    with meter.deleted_afterwards(run):
        return meter.steady_speed(run)


def memory(meter: SpeedMeter, plain_peak: float) -> None:
    """Prints each process's peak so far, after each of the things that a run goes through."""
    server = meter.server
    run = scripts.create_external_run(server, pause_at_step=5)
    workers = [scripts.start_script(run, *SCRIPT)]
    rows = []

    def record(event: str) -> None:
        peaks = [f"{peak_memory(worker.pid) - plain_peak:.2f}" for worker in workers]
        rows.append([event, *[*peaks, ""][:2], f"{peak_memory(server.process.pid):.2f}"])

    with meter.deleted_afterwards(run):
        run.until_step(5)
        record("steps alone")
        run.call("POST", "checkpoints")
        until(lambda: any(checkpoint["step"] == 5 for checkpoint in run.items("checkpoints")), "the checkpoint")
        record("a checkpoint")
        workers.append(scripts.start_script(run, *SCRIPT))
        run.until_world_size(2)
        record("a join")
        run.advance(8)
        record("steps together")
        transfer = run.workers()[1]["transfer"]
    tables.table(["model sizes, after", "the worker, above the plain loop", "the joiner, above it", "the server"], rows)
    size = f"A model size is {MODEL_BYTES / 1e6:.0f} MB, and the plain loop's process holds {plain_peak:.2f} of them."
    print(f"{size} The joiner received {transfer['bytes'] / 1e6:.0f} MB in {transfer['seconds']:.2f} s.\n")


def run(context: Context) -> None:
    arguments = [[LARGE.name, "--accumulate", str(SHARDS)]]
    with start_peer("with_torch", arguments, context.options.cpus, LARGE.batch) as peer:
        with context.serve("speed") as meter:
            results = context.alternate({JOIN: partial(speed, meter), PLAIN: partial(peer.speed, meter.seconds)})
        plain_peak = peak_memory(peer.processes[0].pid)
    tables.speeds(LARGE, results)
    tables.ratios([tables.ratio(f"`{LARGE.name}`", results, JOIN, PLAIN)])
    with context.serve("memory") as meter:
        memory(meter, plain_peak)
