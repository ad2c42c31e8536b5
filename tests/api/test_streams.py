"""Events over WebSockets."""

import base64
import contextlib
import json
import socket
from itertools import islice

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from harness.history import insert_validations
from harness.waiting import until

# This is ten times what Linux, by default, lets a socket's send buffer grow to.
LONG_LOG_BYTES = 40 << 20


def events(stream, count=None):
    """Reads this many events, or else all until the stream closes."""
    return [json.loads(text) for text in islice(stream, count)]


def run_with_long_log(server):
    """Returns an ended run whose events take at least `LONG_LOG_BYTES`, and their number."""
    # Each validation has a confusion matrix, so with many classes a few thousand events are enough.
    dataset = server.upload(("a,y\n" + "".join(f"{row % 50},c{row % 50}\n" for row in range(100))).encode())
    run = server.create({"dataset": dataset, "validation": {"dataset": dataset}, "epochs": 1})
    run.finish()
    (validation,) = run.items("events", types="validation")
    copies = LONG_LOG_BYTES // len(json.dumps(validation, separators=(",", ":"))) + 1
    event_count = len(run.items("events")) + copies
    with server.database() as database:
        insert_validations(database, run.id, copies)
    return run, event_count


def connect_with_small_buffer(server, buffer_bytes):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
    client.connect(("127.0.0.1", httpx.URL(server.url).port))
    return client


@contextlib.contextmanager
def stalled_subscribers(server, run, count):
    """Yields sockets that have subscribed to the run's whole log, and read none of it."""
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect_with_small_buffer(server, 2048)) for _ in range(count)]
        for client in clients:
            client.sendall(
                f"GET /api/v1{run.path}/stream?after=0 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
                "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
            )
            assert client.recv(12) == b"HTTP/1.1 101"
        yield clients


def until_dropped(server, clients):
    process = psutil.Process(server.process.pid)
    ports = {client.getsockname()[1] for client in clients}

    def are_dropped():
        return not any(link.raddr and link.raddr.port in ports for link in process.net_connections())

    until(are_dropped, "the server to drop the subscribers", every=0.1)


def test_a_subscriber_that_keeps_reconnecting_misses_and_repeats_nothing(server):
    run = server.train(max_steps_per_second=400, pause_at_step=900)
    seen = []
    for _ in range(8):
        with server.subscribe(f"{run.path}/stream?after={seen[-1]['seq'] if seen else 0}", max_queue=None) as stream:
            seen += events(stream, 70)
        run.call("POST", "workers")
    with server.subscribe(f"{run.path}/stream?after={seen[-1]['seq']}", max_queue=None) as stream:
        run.finish()
        seen += events(stream)
        assert stream.close_code == 1000
    assert seen == run.items("events")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert (seen[-1]["type"], seen[-1]["state"]) == ("state", "completed")
    assert {"step", "validation", "snapshot", "worker", "worker_stats", "state"} <= {event["type"] for event in seen}


def test_a_stream_starts_at_the_latest_event_and_filters_by_type(server):
    run = server.train(pause_at_step=20, epochs=3)
    run.until_state("paused")
    with server.subscribe(f"{run.path}/stream?types=step,validation", max_queue=None) as stream:
        run.finish()
        seen = [(event["type"], event["step"]) for event in events(stream)]
    steps = [("step", step) for step in range(21, 40)]
    assert seen == [*steps[:6], ("validation", 26), *steps[6:], ("validation", 39)]
    with server.subscribe(f"{run.path}/stream") as stream:
        assert events(stream) == []


def test_every_merges_steps_and_loses_no_row(server):
    run = server.train(max_steps_per_second=300, validation=None, pause_at_step=600)
    with server.subscribe(f"{run.path}/stream?after=0&types=step&every=0.3") as stream:
        merged = events(stream, 1)
        while merged[-1]["step"] < 600:
            merged += events(stream, 1)
    steps = run.items("steps")
    assert len(merged) <= run.view()["training_seconds"] / 0.3 + 2
    for before, event in zip([0] + [event["step"] for event in merged], merged, strict=False):
        part = steps[before : event["step"]]
        assert (event["seq"], event["rows"]) == (part[-1]["seq"], sum(step["rows"] for step in part))
        assert event["loss"] == pytest.approx(sum(step["loss"] * step["rows"] for step in part) / event["rows"])


def test_the_servers_stream_has_every_runs_states_and_takes_a_browsers_token(server):
    token = base64.urlsafe_b64encode(server.token.encode()).decode().rstrip("=")
    browser = {"additional_headers": {}, "origin": server.url, "subprotocols": ["shoal", f"shoal.token.{token}"]}
    with server.subscribe("/stream", **browser) as stream:
        assert stream.subprotocol == "shoal"
        runs = [server.train(epochs=1) for _ in range(2)]
        for run in runs:
            run.finish()
        expected = {run.id: run.items("events", types="state") for run in runs}
        seen = events(stream, sum(map(len, expected.values())))
    with server.subscribe(f"/stream?after={seen[0]['cursor']}") as stream:
        assert events(stream, len(seen) - 1) == seen[1:]
    for run_id, changes in expected.items():
        assert [event["seq"] for event in seen if event["run_id"] == run_id] == [change["seq"] for change in changes]


def test_a_subscriber_that_reads_a_run_to_its_end_gets_every_event_and_a_normal_close(server):
    run = server.train(epochs=1, pause_at_step=1)
    with server.subscribe(f"{run.path}/stream?after=0", max_queue=None) as stream:
        run.call("POST", "stop")
        seen = events(stream)
    assert seen == run.items("events") and seen[-1]["state"] == "stopped"
    assert (stream.close_code, stream.close_reason) == (1000, "the run has ended")


def test_a_subscriber_that_is_behind_learns_that_its_run_was_deleted_and_sees_no_gap(server):
    run, event_count = run_with_long_log(server)
    with server.subscribe(f"{run.path}/stream?after=0", sock=connect_with_small_buffer(server, 1 << 16)) as stream:
        seen = events(stream, 1)
        # The client has stopped reading, so the server cannot reach the end of the log before the deletion.
        server.call("DELETE", run.path)
        seen += events(stream)
    assert (stream.close_code, stream.close_reason) == (1001, "the run was deleted")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1)) and len(seen) < event_count


def test_subscribers_that_never_read_do_not_delay_the_run_and_are_dropped(start_server):
    server = start_server('[timeouts]\nsubscriber = "1s"')
    # Its 30,000 steps make a log of 5 MB, which is more than a socket buffers.
    spec = {"model": {"type": "linear"}, "validation": None, "shards": 1, "batch_size": 1, "epochs": 60}
    run = server.train(1, pause_at_step=2000, **spec)
    run.until_state("paused")
    with stalled_subscribers(server, run, 3) as clients:
        run.call("POST", "resume")
        assert run.view(wait=80)["state"] == "completed"
        until_dropped(server, clients)


def test_subscribers_that_never_read_do_not_make_the_server_hold_their_log(start_server):
    server = start_server('[timeouts]\nsubscriber = "1s"')
    run, _ = run_with_long_log(server)
    peak_before = server.peak_rss()
    with stalled_subscribers(server, run, 3) as clients:
        until_dropped(server, clients)
    # Even one copy of the log, shared among them, would exceed this. SQLite's page caches take most of the allowance.
    assert server.peak_rss() - peak_before < LONG_LOG_BYTES / 2


def test_past_the_limit_a_subscriber_is_refused_until_another_leaves(start_server):
    server = start_server("[limits]\nsubscribers = 1")
    with server.subscribe("/stream"), pytest.raises(InvalidStatus, match="429"), server.subscribe("/stream"):
        pass
    until(lambda: "shoal_subscribers 0" in server.http.get(f"{server.url}/metrics").text, "the subscriber to be gone")
    with server.subscribe("/stream"):
        pass


def test_many_subscribers_each_get_every_event(server):
    run = server.train(pause_at_step=5, epochs=20)
    with contextlib.ExitStack() as stack:
        paths = [f"{run.path}/stream?after={number % 3}" for number in range(30)]
        streams = [stack.enter_context(server.subscribe(path, max_queue=None)) for path in paths]
        run.finish()
        whole = run.items("events")
        assert all(events(stream) == whole[number % 3 :] for number, stream in enumerate(streams))
