"""Connections, requests and links that are slow, and the work that they must not delay."""

import contextlib
import itertools
import json
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from harness.data import blobs_csv
from harness.faults import Faults
from harness.forwarder import Forwarder
from harness.standard import final_outcome
from harness.waiting import TIMEOUT, until


def connect(server, sent=b""):
    client = socket.create_connection(server.address.split(":"), TIMEOUT)
    client.sendall(sent)
    return client


def is_closed(client):
    """Reads until the server closes the connection. If it never does, the socket's timeout raises."""
    with contextlib.suppress(ConnectionResetError):
        while client.recv(1 << 16):
            pass
    return True


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHo", b"GET /healthz HTTP/1.1\r\nHost: h\r\n\r\n"])
def test_a_connection_that_sends_no_request_is_closed(start_server, sent):
    with connect(start_server('[timeouts]\nheaders = "2s"'), sent) as client:
        assert is_closed(client)


def test_silent_connections_leave_file_descriptors_for_runs_workers_and_clients(server, baseline):
    server.prefix = ["prlimit", "--nofile=256"]
    run = server.restart().train(1, "process", max_steps_per_second=10)
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(connect(server, b"GET / HT" * (number % 2))) for number in range(180)]
        assert httpx.get(f"{server.url}/healthz", timeout=TIMEOUT, trust_env=False).is_success
        run.call("POST", "workers")
        run.until_world_size(2)
        assert run.call("POST", "checkpoints")["step"] > 0 and is_closed(silent[0])
    assert final_outcome(run) == baseline and run.view()["warnings"] == []


def test_past_the_limit_a_client_is_refused_by_name_and_a_worker_is_not(start_server, short_baseline):
    server = start_server("[limits]\nconnections = 3")
    run = server.train_short(1, "process", pause_at_step=5)
    with server.subscribe(f"{run.path}/stream"), server.subscribe("/stream"):
        refusal = httpx.get(f"{server.url}/healthz", trust_env=False)
        assert refusal.status_code == 503 and "3 clients are connected" in refusal.text
        server.start_worker(run)
        run.until_world_size(2)
    until(lambda: httpx.get(f"{server.url}/healthz", trust_env=False).is_success, "a free place")
    assert final_outcome(run) == short_baseline


def test_a_worker_whose_step_outlasts_the_answer_timeout_stays_while_its_bytes_flow(start_server):
    server = start_server('[timeouts]\nheartbeat = "200ms"\nanswer = "2s"')
    spec = {"model": {"hidden": [200, 100]}, "validation": None, "max_steps": 1}
    run = server.train(1, "manual", **spec)
    # The weights take four seconds to come, and the gradient as long to go back.
    with Forwarder(server.address, bytes_per_second=23_000) as slow:
        server.start_worker(run, url=slow.url)
        until(lambda: run.view()["step"] or run.workers("failed"), "a step")
        assert run.workers("failed") == []
    assert run.finish()["weights_sha256"] == server.train(**spec).finish()["weights_sha256"]


def extend_dataset(server, dataset, rows):
    """Makes a stored data set this long, with rows of zeros that take no disk."""
    path = server.state / f"datasets/{dataset}.shoal"
    stored = path.read_bytes()
    (length,) = struct.unpack("<Q", stored[-8:])
    schema = json.loads(stored[-8 - length : -8])
    row_bytes = (len(stored) - 20 - length) // schema["rows"]
    with path.open("r+b") as file:
        file.truncate(12)
        file.seek(12 + rows * row_bytes)
        file.write((text := json.dumps(schema | {"rows": rows}).encode()) + struct.pack("<Q", len(text)))
    return path


def test_a_new_runs_pass_over_its_data_holds_up_no_other_request_and_no_shutdown(server):
    huge = server.upload(blobs_csv(50))
    path = extend_dataset(server, huge, 2_000_000_000)
    with ThreadPoolExecutor(1) as pool:
        spec = {"dataset": huge, "epochs": 1}
        creating = pool.submit(
            httpx.post, f"{server.url}/api/v1/runs", json=spec, headers=server.headers, timeout=TIMEOUT
        )
        until(lambda: path.name in Path(f"/proc/{server.process.pid}/maps").read_text(), "the pass to begin")
        other = server.train(epochs=1)
        other.finish()
        server.call("DELETE", other.path)
        server.call("DELETE", f"/datasets/{server.data['dataset']}")
        assert not creating.done()
        assert server.stop() == 0 and creating.result().status_code == 503
    assert server.start().items("/runs") == []


def test_the_same_spec_sent_many_times_at_once_makes_one_run(server):
    spec = server.data | {"id": "once", "epochs": 1}
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: server.http.post("/runs", json=spec).status_code, range(8)))
    assert statuses == [200] * 7 + [201] and len(list((server.state / "runs").iterdir())) == 1


def test_a_request_during_a_shutdown_gets_its_real_answer_or_503(server):
    run = server.train(pause_at_step=1)
    answers = {}
    has_begun = threading.Barrier(5)

    def send(client):
        with httpx.Client(
            base_url=server.http.base_url, headers=server.headers, trust_env=False, timeout=TIMEOUT
        ) as http:
            has_begun.wait()
            with contextlib.suppress(httpx.TransportError):
                for number in itertools.count():
                    name = f"run-{client}-{number}"
                    spec = server.data | {"id": name, "pause_at_step": 0, "workers": {"provider": "manual"}}
                    answers[name] = http.post("/runs", json=spec).status_code
                    answers[f"list-{name}"] = http.get("/datasets").status_code
                    answers[f"steps-{name}"] = http.get(f"{run.path}/steps").status_code

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(send, client) for client in range(4)]
        has_begun.wait()
        until(lambda: len(answers) > 20, "some answers")
        assert server.stop() == 0
    assert [client.result() for client in clients] and set(answers.values()) <= {200, 201, 503}
    made = {each["id"] for each in server.start().items("/runs")}
    assert all((name in made) == (status == 201) for name, status in answers.items())


def test_a_request_that_outlasts_a_shutdown_gets_503(server):
    run = server.train(pause_at_step=1)
    head = f"Host: h\r\nAuthorization: Bearer {server.token}\r\nContent-Length: 100\r\nExpect: 100-continue"
    with connect(server, f"POST /api/v1{run.path}/predict HTTP/1.1\r\n{head}\r\n\r\n".encode()) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        assert server.stop() == 0 and client.recv(100).startswith(b"HTTP/1.1 503")


def test_a_merged_stream_goes_on_when_the_clock_is_set_back(server, tmp_path):
    faults = Faults(tmp_path / "faults", server.state)
    server.environment = faults.environment
    run = server.restart().train(epochs=100_000, validation=None, max_steps_per_second=50)
    with server.subscribe(f"{run.path}/stream?types=step&every=1") as stream:
        before = json.loads(stream.recv(TIMEOUT))
        # A merge is under way.
        run.until_step(before["step"] + 10)
        faults.start("clock", -3600)
        while json.loads(stream.recv(TIMEOUT))["time"] > before["time"]:
            pass


def test_a_data_sets_download_supports_ranges(server):
    path = f"/datasets/{server.data['dataset']}/file"
    whole = server.http.get(path).content
    rest = server.http.get(path, headers={"Range": "bytes=1000-"})
    assert (rest.status_code, rest.content) == (206, whole[1000:])
    assert rest.headers["Content-Range"] == f"bytes 1000-{len(whole) - 1}/{len(whole)}"
    assert server.http.get(path, headers={"Range": "bytes=10-19"}).content == whole[10:20]
    assert server.http.get(path, headers={"Range": f"bytes={len(whole)}-"}).status_code == 416


def test_a_checkpoint_copies_nothing_on_the_runs_thread(start_server):
    server = start_server('[checkpoints]\ninterval = "1h"')
    run = server.train(1, id="large", model={"hidden": [2230, 2230]}, validation=None, max_steps_per_second=0.001)
    run.until_step(1)
    threads = {}
    for each in Path(f"/proc/{server.process.pid}/task").iterdir():
        # An idle thread may end meanwhile.
        with contextlib.suppress(OSError):
            threads[(each / "comm").read_text()] = each
    thread = threads["run-large\n"]

    def page_faults():
        return int((thread / "stat").read_text().split()[9])

    before = page_faults()
    written = run.call("POST", "checkpoints")["bytes"]
    assert 4096 * (page_faults() - before) < written / 20
    assert server.stop(signal.SIGTERM) == 0
