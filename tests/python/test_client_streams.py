"""The Python client's streams, waits and downloads, when the server or the reader does not keep up."""

import contextlib
import hashlib
import json
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.server import serve

import shoal
import shoal.client
from harness.waiting import TIMEOUT, until


@pytest.fixture
def client(server):
    with shoal.Client(server.url, server.token) as client:
        yield client


def read_until_paused(stream):
    events = [next(stream)]
    while events[-1].get("state") != "paused":
        events.append(next(stream))
    return events


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stream_and_a_wait_go_on_through_a_restart_with_no_gap_or_repeat(server, client, how):
    run = server.train(pause_at_step=5, epochs=3)
    stream = client.stream(run.id)
    events = read_until_paused(stream)
    with ThreadPoolExecutor() as readers:
        rest = readers.submit(list, stream)
        waiting = readers.submit(client.wait, run.id)
        run.call("POST", "checkpoints")
        run.advance(3)
        server.stop(how)
        server.start()
        run.finish()
        assert events + rest.result(TIMEOUT) == run.items("events")
        assert waiting.result(TIMEOUT)["state"] == "completed"


def test_a_stream_from_the_latest_event_misses_nothing_while_it_reconnects(server, client):
    run = server.train(pause_at_step=5, epochs=1)
    run.until_state("paused")
    with ThreadPoolExecutor() as readers:
        steps = readers.submit(list, client.stream(run.id, after="latest", types=["step"]))
        until(lambda: "shoal_subscribers 1" in server.http.get(f"{server.url}/metrics").text, "the stream to open")
        server.stop()
        server.start()
        run.finish()
        assert [event["step"] for event in steps.result(TIMEOUT)] == list(range(6, 14))


def test_a_reader_that_pauses_gets_every_event(start_server, monkeypatch):
    # The library's own keepalive, if it were on, would give up within the reader's pause.
    connect = shoal.client.connect
    quick_keepalive = {"ping_interval": 0.1, "ping_timeout": 0.1}
    monkeypatch.setattr(shoal.client, "connect", lambda *url, **options: connect(*url, **quick_keepalive | options))
    server = start_server()
    run = server.train(pause_at_step=500)
    run.until_state("paused")
    with shoal.Client(server.url, server.token) as client:
        stream = client.stream(run.id)
        first = next(stream)
        time.sleep(1)
        run.finish()
        assert [first, *stream] == run.items("events")


def test_a_stream_gives_up_with_an_error_when_the_server_stays_away(server):
    run = server.train(pause_at_step=1)
    with shoal.Client(server.url, server.token, reconnect=0.5) as client:
        stream = client.stream(run.id)
        read_until_paused(stream)
        server.stop()
        with pytest.raises(ConnectionError, match=r"gave up reconnecting after 0\.5 s"):
            list(stream)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_stream_of_a_run_that_was_deleted_meanwhile_is_an_error(server, client, is_replaced):
    run = server.train(id="first", pause_at_step=1)
    stream = client.stream(run.id)
    read_until_paused(stream)
    server.stop()
    server.start()
    run.call("POST", "stop")
    run.view(wait=TIMEOUT)
    server.call("DELETE", run.path)
    if is_replaced:
        server.train(id="first", epochs=2).finish()
    with pytest.raises(shoal.Refused) as refusal:
        list(stream)
    assert refusal.value.status == 404


@contextlib.contextmanager
def fake_server(on_stream, answers):
    """Yields a client of a fake server, which passes each stream to `on_stream`.

    It answers any other request from `answers`, whose keys are the last part of a path with its query.
    """

    def on_request(connection, request):
        if "/stream" not in request.path:
            return connection.respond(200, json.dumps(answers[request.path.rpartition("/")[2]]))

    with serve(on_stream, "127.0.0.1", 0, process_request=on_request) as server:
        threading.Thread(target=server.serve_forever).start()
        with shoal.Client(f"http://127.0.0.1:{server.socket.getsockname()[1]}", "any") as client:
            yield client


def test_a_stream_whose_token_expires_is_refused_and_not_retried():
    def revoke(connection):
        connection.send('{"seq": 1}')
        connection.close(1008, "the share was revoked")

    with fake_server(revoke, {"first": {"id": "first", "created_at": ""}}) as client:
        stream = client.stream("first")
        assert next(stream) == {"seq": 1}
        with pytest.raises(shoal.Refused, match="the share was revoked") as refusal:
            next(stream)
    assert refusal.value.status == 401


def test_a_list_is_followed_through_pages_that_are_short_or_empty():
    pages = {
        "runs?limit=5": {"items": [1], "next": 1},
        "runs?limit=5&after=1": {"items": [], "next": 2},
        "runs?limit=5&after=2": {"items": [3], "next": None},
    }
    with fake_server(None, pages) as client:
        assert list(client.items("runs", limit=5)) == [1, 3]


def test_uploads_and_downloads_are_not_held_in_memory(server, client, tmp_path):
    run = server.train(1, model={"type": "mlp", "hidden": [2048, 2048]}, pause_at_step=0)
    run.until_state("paused")
    (tmp_path / "long.csv").write_text(
        "text,x,y\n" + "".join(f"{'a' * 8000}{n},{n % 7},{n % 2}\n" for n in range(2000))
    )
    tracemalloc.start()
    try:
        client.upload(tmp_path / "long.csv")
        client.download(f"runs/{run.id}/model.safetensors", tmp_path / "model.safetensors", at="last")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    model = (tmp_path / "model.safetensors").read_bytes()
    assert hashlib.sha256(model).digest() == hashlib.sha256(run.model()).digest()
    assert peak < len(model) / 4


def test_a_download_that_fails_leaves_the_file_as_it_was(client, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "model.zip").write_text("the last one")
    with pytest.raises(shoal.Refused, match="absent"):
        client.download("runs/absent/model.zip", folder / "model.zip")
    assert [path.read_text() for path in folder.iterdir()] == ["the last one"]
