"""Large requests and long histories, on a server with 1 GB of memory beside a run that they must not affect.

`tests/run bounds` runs these at their full size, on a release build.
"""

import contextlib
import gzip
import io
import json
import os
import socket
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import scripts
from harness.data import blobs_csv
from harness.history import insert_runs, insert_statistics, insert_validations
from harness.standard import final_outcome
from harness.waiting import TIMEOUT, until

IS_FULL_SIZE = bool(os.environ.get("SHOAL_FULL_SIZE"))
MIB = 1 << 20
LONG_TIMEOUT = 10 * TIMEOUT
FIVE_MILLION_PARAMETERS = {"model": {"hidden": [2230, 2230]}, "validation": None, "pause_at_step": 0}


def sized(usual, full):
    """Returns `full` under `tests/run bounds`, and otherwise `usual`."""
    return full if IS_FULL_SIZE else usual


def peak_memory(server):
    """Returns the most bytes that the server has had allocated. Mapped files do not count."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{server.process.pid}/status").read_text().splitlines())
    peak, mapped = (1024 * int(status[key].split()[0]) for key in ("VmHWM", "RssFile"))
    return peak - mapped


@pytest.fixture
def memory_limit(server, request):
    """A context manager that restarts the server under `ulimit -d 1000000`, and starts another run on it.

    After the block it checks the server's peak memory, and that the other run's outcome has not changed.
    """
    baseline = request.getfixturevalue(sized("short_baseline", "baseline"))
    train = sized(server.train_short, server.train)

    @contextlib.contextmanager
    def limit(max_mebibytes, config=""):
        server.stop()
        server.prefix = ["prlimit", "--data=1024000000"]
        server.config = config
        server.start()
        other_run = train(max_steps_per_second=sized(5, 1))
        other_run.until_step(1)
        server.http.timeout = LONG_TIMEOUT
        yield
        assert server.process.poll() is None, server.log()
        peak = peak_memory(server) / MIB
        slowest = max(step["rows"] / step["samples_per_second"] for step in other_run.items("steps"))
        print(f"peak {peak:.0f} MiB, and the other run's longest step took {slowest:.2f} s")
        assert peak < max_mebibytes
        assert final_outcome(other_run) == baseline

    return limit


def run_with_classes(server, classes):
    """Returns an ended run that has been validated once."""
    data = server.upload(
        ("a,y\n" + "".join(f"{row % classes},c{row % classes}\n" for row in range(2 * classes))).encode()
    )
    run = server.create({"dataset": data, "validation": {"dataset": data}, "model": {"type": "linear"}, "epochs": 1})
    run.finish()
    return run


def slow_reader(server, path, upgrade=""):
    """Returns a connection that has read the first line of its response and reads no more, and that line's status."""
    host, port = server.address.split(":")
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.settimeout(LONG_TIMEOUT)
    reader.connect((host, int(port)))
    headers = f"Host: {server.address}\r\nAuthorization: Bearer {server.token}\r\n{upgrade}"
    reader.sendall(f"GET /api/v1{path} HTTP/1.1\r\n{headers}\r\n".encode())
    return reader, int(reader.recv(12)[9:])


@contextlib.contextmanager
def slow_readers(server, count, path, upgrade=""):
    """Keeps this many slow readers open, and yields the set of their statuses."""
    with ThreadPoolExecutor(50) as pool, contextlib.ExitStack() as stack:
        readers = list(pool.map(lambda _: slow_reader(server, path, upgrade), range(count)))
        for reader, _ in readers:
            stack.enter_context(reader)
        yield {status for _, status in readers}


def test_runs_that_wait_for_memory_hold_no_model(server, memory_limit):
    with memory_limit(450, '[limits]\nmemory = "600MiB"'):
        spec = server.data | FIVE_MILLION_PARAMETERS | {"workers": {"count": 1, "provider": "thread"}}
        answers = [server.http.post("/runs", json=spec) for _ in range(sized(41, 410))]
        assert [answer.text for answer in answers if answer.is_error and "limits.live_runs" not in answer.text] == []
        first, waiting = (f"/runs/{answer.json()['id']}" for answer in (answers[0], answers[40]))
        assert server.call("POST", f"{waiting}/checkpoints")["step"] == 0
        model = server.http.get(f"{first}/model.safetensors").content
        assert len(model) > 19 * MIB and server.http.get(f"{waiting}/model.safetensors").content == model
        assert server.call("POST", f"{waiting}/stop")["weights_sha256"]
        assert server.http.get(f"{waiting}/model.safetensors").content == model
        refusal = server.http.post("/runs", json=spec | {"model": {"hidden": [7070, 7070]}})
        assert refusal.status_code == 422 and "of memory" in refusal.text


def test_runs_wait_for_memory_within_the_limit_of_the_process_by_default(server, memory_limit):
    slow = {"pause_at_step": None, "max_steps_per_second": 0.01}
    with memory_limit(700):
        runs = [server.train(1, **FIVE_MILLION_PARAMETERS | slow) for _ in range(6)]
        runs[0].until_step(1)
        assert "limits.memory" in runs[-1].until(lambda view: "memory" in view["reason"], "its reason")["reason"]


def test_a_run_that_waits_for_memory_after_a_restart_goes_on_from_its_checkpoint(server):
    spec = {"model": {"hidden": [700, 700]}, "max_steps": 8}
    expected = server.train(1, **spec).finish()["weights_sha256"]
    first, second = (server.train(1, pause_at_step=4, **spec) for _ in range(2))
    for run in (first, second):
        run.until_state("paused")
    model = second.model()
    server.config = '[limits]\nmemory = "50MiB"'
    server.restart()
    first.until_world_size(1)
    first.call("PUT", "pace", {"max_steps_per_second": 0.01})
    for run in (first, second):
        run.call("POST", "resume")
    assert "limits.memory" in second.until_state("waiting")["reason"] and second.model() == model
    assert [run.finish()["weights_sha256"] for run in (first, second)] == [expected] * 2


def test_json_predictions_are_streamed(server, memory_limit):
    run = run_with_classes(server, 1000)
    rows = sized(1200, 200_000)
    with (
        memory_limit(100),
        server.http.stream("POST", f"{run.path}/predict", json={"rows": [{"a": 1}] * rows}) as answer,
    ):
        assert answer.status_code == 200
        assert sum(chunk.count(b"{") for chunk in answer.iter_bytes()) == rows + 1


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (lambda: b'{"rows": [' + b",".join([b'{"b":1}'] * sized(200_000, 2_000_000)) + b"]}", 422, '"a"'),
        (lambda: b'{"rows": [' + b",".join([b'{"a":1}'] * sized(2_200_000, 20_000_000)) + b"]}", 413, "16 MiB"),
        (lambda: b'{"rows": [{' + b",".join(b'"%d":1' % key for key in range(1_300_000)) + b"}]}", 422, "100000 keys"),
        (lambda: b'{"rows": [' + b",".join(b'{"%d":1}' % key for key in range(1_000_000)) + b"]}", 422, "cells"),
        (lambda: b'{"rows": [{"a": 1}], "keep": [' + b",".join([b'"a"'] * 4_000_000) + b"]}", 422, "keep"),
        (lambda: b'{"rows": [{"a": [' + b",".join([b"[]"] * 5_000_000) + b"]}]}", 422, "longer than"),
    ],
    ids=["no such column", "too many bytes", "a wide row", "rows unlike each other", "a long keep", "a nested value"],
)
def test_json_rows_that_cannot_be_answered_queue_and_are_refused_in_little_memory(
    server, memory_limit, body, status, cause
):
    run = run_with_classes(server, 3)
    content = body()
    with memory_limit(200), ThreadPoolExecutor(8) as pool:
        for answer in pool.map(lambda _: server.http.post(f"{run.path}/predict", content=content), range(sized(3, 8))):
            assert answer.status_code == status and cause in answer.json()["detail"]


def test_a_small_gzip_of_very_long_rows_is_refused_in_little_memory(server, memory_limit):
    file = gzip.compress(b"," * sized(30, 300) * MIB + b"\n") * 3
    with memory_limit(100):
        refusal = server.http.post("/datasets", files={"file": ("commas.csv.gz", file)})
        assert refusal.status_code == 422 and "columns" in refusal.json()["detail"]


def test_a_form_without_a_boundary_is_refused_in_little_memory(server, memory_limit):
    with memory_limit(100), contextlib.closing(socket.create_connection(server.address.split(":"), TIMEOUT)) as client:
        kind = "Content-Type: multipart/form-data; boundary=b"
        head = f"Host: h\r\nAuthorization: Bearer {server.token}\r\n{kind}\r\nContent-Length: {300 * MIB}"
        client.sendall(f"POST /api/v1/datasets HTTP/1.1\r\n{head}\r\n\r\n".encode())
        with contextlib.suppress(ConnectionError):
            for _ in range(300):
                client.sendall(b"x" * MIB)
        assert b"it has no field within" in client.recv(4096)


@pytest.mark.parametrize("route", ["model.safetensors", "model.zip"])
def test_slow_downloads_of_an_ended_runs_model_hold_no_copy(server, memory_limit, route):
    width = sized(2230, 10_100)
    run = server.train(1, "manual", **FIVE_MILLION_PARAMETERS | {"model": {"hidden": [width, width]}})
    run.call("POST", "stop")
    run.until_state("stopped")
    with memory_limit(200), slow_readers(server, sized(50, 500), f"{run.path}/{route}") as statuses:
        assert statuses == {200}
        whole = server.http.get(f"{run.path}/{route}").content
        model = zipfile.ZipFile(io.BytesIO(whole)).read("model.safetensors") if route == "model.zip" else whole
        assert model == (server.state / "runs/1/last.safetensors").read_bytes()


def test_slow_downloads_of_a_live_runs_model_share_one_file(server, memory_limit):
    with memory_limit(500):
        run = server.train(1, **FIVE_MILLION_PARAMETERS | {"pause_at_step": 1})
        run.until_step(1)
        with slow_readers(server, sized(50, 500), f"{run.path}/model.safetensors") as statuses:
            links = []
            for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    links.append(os.readlink(descriptor))
            assert statuses == {200} and sum("shoal.tmp/#" in link for link in links) == 1


def test_slow_downloads_of_a_running_model_take_a_bounded_share_of_the_disk(server):
    if not IS_FULL_SIZE:
        pytest.skip("it takes a gigabyte of models")
    run = server.train(1, **FIVE_MILLION_PARAMETERS)
    statuses = []
    with contextlib.ExitStack() as stack:
        for _ in range(60):
            run.advance(1)
            statuses += stack.enter_context(slow_readers(server, 1, f"{run.path}/model.safetensors"))
    assert statuses == [200] * 53 + [503] * 7
    until(lambda: server.http.get(f"{run.path}/model.safetensors").is_success, "the files to be dropped")


def origin_chunks(values):
    """Yields, in chunks, the file that a script would upload for a model with one tensor of zeros."""
    settings = {"batch_size": 1, "shards": 1, "epochs": 1, "seed": 0, "optimizer": {"type": "sgd", "lr": 0.1}}
    manifest = {"format": 1, "settings": settings, "rows": 1, "validation_rows": 0}
    manifest |= {"groups": [{"optimizer": settings["optimizer"], "tensors": ["w"]}]}
    manifest |= {"statistics": [], "counters": [], "aliases": {}}
    header = {"__metadata__": {"shoal_manifest": json.dumps(manifest)}}
    header["shoal.rates"] = {"dtype": "F64", "shape": [1, 1], "data_offsets": [0, 8]}
    header["w"] = {"dtype": "F32", "shape": [values], "data_offsets": [8, 8 + 4 * values]}
    text = json.dumps(header).encode()
    yield struct.pack("<Q", len(text)) + text + struct.pack("<d", 0.1)
    for start in range(0, 4 * values, MIB):
        yield bytes(min(MIB, 4 * values - start))


def test_a_scripts_model_is_refused_without_being_held_in_memory(server, memory_limit):
    values = sized(70_000_000, 1_400_000_000)
    # The first file is mapped while it is checked.
    with memory_limit(100 + 4 * values / MIB):
        run = scripts.create_external_run(server)
        ticket = {"Authorization": f"Bearer {run.call('POST', 'ticket')['ticket']}"}
        too_large = server.http.put(f"{run.path}/origin", content=origin_chunks(values), headers=ticket)
        assert too_large.status_code == 422 and "of memory" in too_large.text
        assert server.http.put(f"{run.path}/origin", content=origin_chunks(10), headers=ticket).status_code == 200
        assert server.http.put(f"{run.path}/origin", content=origin_chunks(values), headers=ticket).status_code == 409
        with contextlib.closing(socket.create_connection(server.address.split(":"), TIMEOUT)) as client:
            head = f"Host: h\r\nAuthorization: {ticket['Authorization']}\r\nContent-Length: {4 * values}"
            client.sendall(f"PUT /api/v1{run.path}/origin HTTP/1.1\r\n{head}\r\n\r\n".encode())
            assert client.recv(12) == b"HTTP/1.1 409"


def test_slow_subscribers_to_large_events_hold_a_small_page_each(server, memory_limit):
    run = run_with_classes(server, 1000)
    validations = sized(100, 11_000)
    server.stop()
    with server.database() as database:
        insert_validations(database, run.id, validations)
    server.start()
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    upgrade += "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
    with memory_limit(sized(100, 400)), contextlib.ExitStack() as stack:
        for cursor in range(sized(30, 300)):
            stack.enter_context(slow_readers(server, 1, f"{run.path}/stream?after={cursor}", upgrade))
        page = server.http.get(f"{run.path}/validations", params={"limit": 10_000})
        assert len(page.content) < 3 * MIB and page.json()["next"]
        with server.subscribe(f"{run.path}/stream?after=0&types=validation") as stream:
            assert sum(1 for _ in stream) == validations + 1


def test_a_list_of_large_runs_comes_in_pages_that_slow_readers_cannot_pile_up(server, memory_limit):
    run = run_with_classes(server, 100)
    copies = sized(80, 20_000)
    server.stop()
    with server.database() as database:
        insert_runs(database, run.id, copies)
    server.start()
    with memory_limit(300):
        assert len(server.http.get("/runs", params={"limit": 10_000}).content) < 3 * MIB
        assert len({run["id"] for run in server.items("/runs")}) == copies + 2
        with slow_readers(server, sized(5, 500), "/runs?limit=10000") as statuses:
            assert statuses <= {200, 503}
        until(lambda: server.http.get("/runs").is_success, "the answers to be dropped")


@pytest.mark.parametrize(
    ("workers", "seconds_apart", "samples_each", "kept"),
    [(200, 1, sized(550, 15_000), 100_000), (2, 3600, 100, 2 * 25)],
    ids=["size", "age"],
)
def test_workers_statistics_are_folded_while_every_step_stays(
    server, memory_limit, workers, seconds_apart, samples_each, kept
):
    run = server.create({"dataset": server.upload(blobs_csv(100)), "epochs": 3})
    run.finish()
    steps = run.items("steps")
    server.stop()
    with server.database() as database:
        insert_statistics(database, run.id, workers, seconds_apart, samples_each)
    server.start()

    def samples():
        with server.database() as database:
            return database.execute("SELECT count(*) FROM events WHERE run = 1 AND type = 'worker_stats'").fetchone()[0]

    with memory_limit(100):
        # Each worker's last folded sample stays too.
        until(lambda: samples() == kept + workers, "the fold", 0.5, sized(TIMEOUT, 10 * LONG_TIMEOUT))
        assert run.items("steps") == steps == run.items("events", types="step")
        speeds = run.call("GET", "series", metric="samples_per_second", worker=2)["items"]
        assert speeds[0]["step"] < 20 and speeds[-1]["step"] == samples_each
        assert [speed["mean"] for speed in speeds] == pytest.approx([100 / seconds_apart] * len(speeds))
        print(f"the database has {(server.state / 'shoal.db').stat().st_size / MIB:.0f} MiB", end="; ")
