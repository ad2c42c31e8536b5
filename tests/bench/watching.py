"""What watching costs: a week-long run's size and time to open, and 100 subscribers' effect on training."""

import argparse
import contextlib
import os
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path

from harness.data import blobs_csv, fashion_spec
from harness.history import insert_steps
from harness.run import Json, Run
from harness.server import Server, binary

STEPS = 400_000_000
FOLDED = 12_176 * 32_768
SUBSCRIBERS = 100


def measure_long_run(server: Server) -> None:
    spec = {"dataset": server.upload(blobs_csv(500)), "epochs": 20}
    runs = [server.create(spec) for _ in range(51)]
    for run in runs:
        run.finish()
    server.stop()
    insert_steps(server.state / "shoal.db", runs[25].id, FOLDED, STEPS, spike=123_456_789)
    server.start()
    started = time.perf_counter()
    server.items("/runs")
    for metric in ("loss", "lr", "samples_per_second", "world_size"):
        assert runs[25].call("GET", "series", metric=metric)["items"][-1]["step"] == STEPS
    seconds = time.perf_counter() - started
    size = (server.state / "shoal.db").stat().st_size
    print(f"A run of {STEPS:,} steps among 50: {size / 1e6:.0f} MB, and {seconds:.2f} s for the list and four charts.")


def subscribe(server: Server, run: Run, steps: list[int]) -> None:
    """Follows the run, and appends its count of steps. It only searches the raw bytes, to use little CPU itself."""
    with socket.create_connection(("127.0.0.1", int(server.address.rsplit(":", 1)[1]))) as client:
        request = (
            f"GET /api/v1{run.path}/stream?after=0 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
        )
        request += "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        client.sendall(f"{request}Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode())
        received = bytearray()
        while not received.endswith(b"the run has ended") and (chunk := client.recv(1 << 20)):
            received += chunk
    steps.append(received.count(b'"type":"step"'))


def speed(server: Server, spec: Json, subscribers: int) -> tuple[float, float]:
    """Returns samples a second, and the share of the machine that the subscribers themselves took meanwhile."""
    run = server.create(spec | {"epochs": 6, "pause_at_step": 0})
    counts = list[int]()
    threads = [threading.Thread(target=subscribe, args=(server, run, counts)) for _ in range(subscribers)]
    with contextlib.ExitStack() as stack:
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        before = time.process_time()
        run.call("POST", "resume")
        view = run.view(wait=80)
        own = (time.process_time() - before) / len(os.sched_getaffinity(0))
    assert counts == [view["total_steps"]] * subscribers, "a subscriber missed a step"
    return view["samples_seen"] / view["training_seconds"], own / view["training_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), program=binary("release")) as server:
        measure_long_run(server)
        spec = fashion_spec(server)
        pairs = [(speed(server, spec, 0)[0], *speed(server, spec, SUBSCRIBERS)) for _ in range(rounds)]
    alone, watched, own = map(statistics.median, zip(*pairs, strict=True))
    print(f"`mlp`: {alone:,.0f} samples a second, and {watched / alone:.2f} of that with {SUBSCRIBERS} subscribers.")
    print(f"The subscribers themselves took {own:.0%} of the machine.")


if __name__ == "__main__":
    main()
