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

from harness.waiting import until


def events(socket, count=None):
    return [json.loads(text) for text in islice(socket, count)]


def test_a_subscriber_that_keeps_reconnecting_misses_and_repeats_nothing(lab):
    run, seen = lab.train(max_steps_per_second=400, pause_at_step=900), []
    for _ in range(8):
        with lab.subscribe(f"{run.path}/stream?after={seen[-1]['seq'] if seen else 0}", max_queue=None) as stream:
            seen += events(stream, 70)
        run.call("POST", "workers")
    with lab.subscribe(f"{run.path}/stream?after={seen[-1]['seq']}", max_queue=None) as stream:
        run.finish()
        seen += events(stream)
        assert stream.close_code == 1000
    assert seen == run.items("events")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert (seen[-1]["type"], seen[-1]["state"]) == ("state", "completed")
    assert {"step", "validation", "snapshot", "worker", "worker_stats", "state"} <= {event["type"] for event in seen}


def test_a_stream_starts_at_the_latest_event_and_filters_by_type(lab):
    run = lab.train(pause_at_step=20, epochs=3)
    run.until_state("paused")
    with lab.subscribe(f"{run.path}/stream?types=step,validation", max_queue=None) as stream:
        run.finish()
        seen = [(event["type"], event["step"]) for event in events(stream)]
    steps = [("step", step) for step in range(21, 40)]
    assert seen == [*steps[:6], ("validation", 26), *steps[6:], ("validation", 39)]
    with lab.subscribe(f"{run.path}/stream") as stream:
        assert events(stream) == []


def test_every_merges_steps_and_loses_no_row(lab):
    run = lab.train(max_steps_per_second=300, validation=None, pause_at_step=600)
    with lab.subscribe(f"{run.path}/stream?after=0&types=step&every=0.3") as stream:
        merged = events(stream, 1)
        while merged[-1]["step"] < 600:
            merged += events(stream, 1)
    steps = run.items("steps")
    assert len(merged) <= run.view()["training_seconds"] / 0.3 + 2
    for before, event in zip([0] + [event["step"] for event in merged], merged, strict=False):
        part = steps[before : event["step"]]
        assert (event["seq"], event["rows"]) == (part[-1]["seq"], sum(step["rows"] for step in part))
        assert event["loss"] == pytest.approx(sum(step["loss"] * step["rows"] for step in part) / event["rows"])


def test_the_servers_stream_has_every_runs_states_and_takes_a_browsers_token(lab):
    token = base64.urlsafe_b64encode(lab.token.encode()).decode().rstrip("=")
    browser = {"additional_headers": {}, "origin": lab.url, "subprotocols": ["shoal", f"shoal.token.{token}"]}
    with lab.subscribe("/stream", **browser) as stream:
        assert stream.subprotocol == "shoal"
        runs = [lab.train(epochs=1) for _ in range(2)]
        for run in runs:
            run.finish()
        expected = {run.id: run.items("events", types="state") for run in runs}
        seen = events(stream, sum(map(len, expected.values())))
    with lab.subscribe(f"/stream?after={seen[0]['cursor']}") as stream:
        assert events(stream, len(seen) - 1) == seen[1:]
    for run_id, changes in expected.items():
        assert [event["seq"] for event in seen if event["run_id"] == run_id] == [change["seq"] for change in changes]


def test_a_subscriber_learns_that_a_run_was_deleted_and_sees_no_gap(lab):
    run = lab.train(epochs=1, pause_at_step=1)
    with lab.subscribe(f"{run.path}/stream?after=0", max_queue=None) as stream:
        run.call("POST", "stop")
        lab.call("DELETE", run.path)
        seen = events(stream)
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert stream.close_reason == "the run was deleted" or seen[-1]["state"] == "stopped"


def test_subscribers_that_never_read_hold_up_nothing_and_are_dropped(serve):
    lab = serve('[timeouts]\nsubscriber = "1s"')
    run = lab.train(1, model={"type": "linear"}, validation=None, shards=1, batch_size=1, epochs=60, pause_at_step=2000)
    run.until_state("paused")
    server, stuck = psutil.Process(lab.process.pid), [socket.socket() for _ in range(3)]
    before = server.memory_info().rss
    for client in stuck:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.connect(("127.0.0.1", httpx.URL(lab.url).port))
        client.sendall(
            f"GET /api/v1{run.path}/stream?after=0 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {lab.token}\r\n"
            "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        assert client.recv(12) == b"HTTP/1.1 101"
    run.call("POST", "resume")
    assert run.view(wait=80)["state"] == "completed"
    ports = {client.getsockname()[1] for client in stuck}
    until(lambda: not any(link.raddr and link.raddr.port in ports for link in server.net_connections()), "the drop")
    # The log is 5 MB for each of them. SQLite's page caches account for most of what is allowed here.
    assert server.memory_info().rss - before < 25 << 20
    for client in stuck:
        client.close()


def test_past_the_limit_a_subscriber_is_refused_until_another_leaves(serve):
    lab = serve("[limits]\nsubscribers = 1")
    with lab.subscribe("/stream"), pytest.raises(InvalidStatus, match="429"), lab.subscribe("/stream"):
        pass
    until(lambda: "shoal_subscribers 0" in lab.http.get(f"{lab.url}/metrics").text, "the seat to be free")
    with lab.subscribe("/stream"):
        pass


def test_many_subscribers_each_get_every_event(lab):
    run = lab.train(pause_at_step=5, epochs=20)
    with contextlib.ExitStack() as stack:
        paths = [f"{run.path}/stream?after={number % 3}" for number in range(30)]
        streams = [stack.enter_context(lab.subscribe(path, max_queue=None)) for path in paths]
        run.finish()
        whole = run.items("events")
        assert all(events(stream) == whole[number % 3 :] for number, stream in enumerate(streams))
