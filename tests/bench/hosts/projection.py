"""A model of a step's time, fitted to the measured set-ups, and what it gives for groups that cannot be run here.

A step takes the time that its links are idle, plus that of the busiest link's bytes. Those go at the link's rate, less
the packets' headers, unless the worker's threads for its peers are slower than that.
"""

import re
import statistics
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from bench.hosts.measure import GRADIENT_BYTES, Measurement, Setup
from bench.speed.tables import table
from harness.server import ROOT

# A full Ethernet frame has 1,514 bytes, of which TCP's payload is 1,448. Every second one gets an answer of 66.
WIRE_BYTES_A_BYTE = (1514 + 66 / 2) / 1448
# A worker on a machine with 16 cores or more has this many threads for its peers.
LINK_THREADS = 4
PARAMETERS = 10**9


@dataclass
class Simulated:
    """One step of the real engine and slices, on this many machines."""

    busiest_link: float
    messages: int


def simulate() -> dict[int, Simulated]:
    test = ["cargo", "test", "--locked", "--workspace", "--lib", "however_many_machines", "--", "--nocapture"]
    printed = subprocess.run(test, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    lines = re.findall(r"(\d+) machines: the busiest link carries ([\d.]+) gradients, .* (\d+) messages", printed)
    return {int(machines): Simulated(float(load), int(messages)) for machines, load, messages in lines}


def link_seconds(payload_bytes: float, bits_per_second: float) -> float:
    return 8 * payload_bytes * WIRE_BYTES_A_BYTE / bits_per_second


def report(measured: Mapping[Setup, Measurement]) -> None:
    """`measured` has set-ups of 2, 4 and 8 hosts with equal links and f32."""
    simulated = simulate()

    def transfer(setup: Setup) -> float:
        return link_seconds(simulated[setup.hosts].busiest_link * GRADIENT_BYTES, setup.megabits * 1e6)

    # The hosts share this machine's cores, so the time in which they all compute grows with their number.
    idle_a_host = statistics.median(
        (each.step_seconds - transfer(setup)) / setup.hosts for setup, each in measured.items()
    )
    rows = []
    for setup, each in measured.items():
        predicted = transfer(setup) + idle_a_host * setup.hosts
        figures = (f"{each.step_seconds:.3f} s", f"{predicted:.3f} s", f"{predicted / each.step_seconds - 1:+.1%}")
        rows.append([str(setup.hosts), f"{setup.megabits:,.0f}", *figures])
    print(f"The model's one fitted value is {1e3 * idle_a_host:.0f} ms of idle links for each host.\n")
    table(["hosts", "Mbit/s", "a step", "the model's", "its error"], rows)

    setup, fastest = max(measured.items(), key=lambda item: (item[0].megabits, item[0].hosts))
    thread_rate = simulated[setup.hosts].busiest_link * GRADIENT_BYTES / fastest.link_cpu_seconds
    message_seconds = fastest.server_cpu_seconds / simulated[setup.hosts].messages
    print(
        f"At {setup.megabits:,.0f} Mbit/s, one thread moves {8 * thread_rate / 1e9:.1f} Gbit/s each way, "
        f"and the server spends {1e6 * message_seconds:.0f} µs on a message.\n"
    )
    rows = []
    for machines in (64, 256):
        payload = simulated[machines].busiest_link * 4 * PARAMETERS
        control = simulated[machines].messages * message_seconds
        for gigabits in (10, 100):
            on_link = link_seconds(payload, gigabits * 1e9)
            exchange = max(on_link, payload / (LINK_THREADS * thread_rate))
            through_server = link_seconds(machines * 4 * PARAMETERS, gigabits * 1e9)
            seconds = (on_link, exchange + control, exchange / 2 + control, through_server)
            rows.append([str(machines), str(gigabits), *(f"{each:.2f} s" for each in seconds)])
    print("A projection for a billion parameters, of the time that a step's exchange takes:\n")
    table(["machines", "Gbit/s", "the links' limit", "`peers`", "with `bf16`", "`server`"], rows)
