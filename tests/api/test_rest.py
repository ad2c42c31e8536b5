"""The REST API's responses, its refusals and its authentication, and how the server starts."""

import gzip
import os
import re
import socket
import struct
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from harness.data import blobs_csv
from harness.standard import SPEC
from harness.waiting import until

IMAGES = struct.pack(">HBBIII", 0, 8, 3, 4, 2, 3) + bytes(range(24))
LABELS = struct.pack(">HBBI", 0, 8, 1, 4) + bytes([1, 0, 1, 0])


def assert_problem(response, status, cause):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert (response.status_code, response.json()["status"]) == (status, status), response.text
    assert cause in response.json()["detail"]


def test_an_upload_is_described_listed_and_deleted(server):
    files = {"file": ("images.gz", gzip.compress(IMAGES)), "labels": ("labels", LABELS)}
    response = server.http.post("/datasets", files=files)
    dataset = response.json()
    assert response.status_code == 201
    assert (dataset["name"], dataset["rows"], dataset["reading"]["format"]) == ("images.gz", 4, "idx")
    assert (dataset["task"], dataset["classes"], dataset["warnings"]) == ("classification", ["0", "1"], [])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", dataset["created_at"])
    path = f"/datasets/{dataset['id']}"
    assert server.items("/datasets")[-1] == server.call("GET", path) == dataset

    run = server.train(dataset=dataset["id"], validation=None, pause_at_step=1)
    assert_problem(server.http.delete(path), 409, run.id)
    assert_problem(server.http.delete(run.path), 409, "stop it first")
    run.finish()
    assert server.http.delete(path).status_code == 204
    assert run.model() and server.http.delete(run.path).status_code == 204
    assert (server.http.get(path).status_code, server.http.get(run.path).status_code) == (404, 404)
    assert len(list((server.state / "datasets").iterdir())) == 4 and not list((server.state / "runs").iterdir())


def test_a_bad_upload_is_refused_and_leaves_nothing(start_server):
    server = start_server('[limits]\nupload = "1MB"')
    before = sorted(server.state.rglob("*"))
    cases = [
        ({"file": ("t.csv", b"a,y\n1,0\n2\n")}, 422, "t.csv: line 3"),
        ({"file": ("t.idx", IMAGES[:-1]), "labels": ("l", LABELS)}, 422, "t.idx: the file is truncated"),
        ({"file": ("t.csv", b"a,y\n1,0\n2,1\n"), "target": (None, "z")}, 422, "`target`"),
        ({"file": ("t.csv", b"a,y\n1,0\n2,1\n"), "separator": (None, ";")}, 422, "separator"),
        ({"file": ("t.csv", b"a,y\n1,cat\n2,cat\n")}, 422, "two or more"),
        ({"file": (None, "/etc/passwd")}, 422, "file=@PATH"),
        ({"labels": ("l", LABELS)}, 422, "file:"),
        ({"file": ("t.csv", b"1" * 1_100_000)}, 413, "limits.upload"),
    ]
    for files, status, cause in cases:
        assert_problem(server.http.post("/datasets", files=files), status, cause)
    assert_problem(server.http.post("/datasets", content=b"a,y"), 415, "multipart")
    assert sorted(server.state.rglob("*")) == before and len(server.items("/datasets")) == 2


def test_an_upload_that_breaks_off_leaves_nothing(server):
    head = f"POST /api/v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
    head += "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 999999\r\n\r\n"
    head += '--b\r\nContent-Disposition: form-data; name="file"; filename="t.csv"\r\n\r\n'
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as client:
        client.sendall(head.encode() + blobs_csv(100))
        until(lambda: list((server.state / "shoal.tmp").glob("*/file")), "the upload to begin")
    until(lambda: not list((server.state / "shoal.tmp").iterdir()), "the upload to be cleared away")
    assert len(server.items("/datasets")) == 2


def test_a_bad_spec_is_refused_by_its_field(server):
    other_columns = server.upload(b"a,y\n1,0\n2,1\n")
    cases = [
        ({"epoch": 3}, "epoch"),
        ({"batch_size": 0}, "batch_size"),
        ({"optimizer": {"lr": "fast"}}, "optimizer.lr"),
        ({"dataset": "nothing"}, "dataset"),
        ({"validation": {"dataset": other_columns}}, "validation.dataset"),
        ({"workers": {"provider": "cloud"}}, "workers.provider"),
        ({"model": {"hidden": [1 << 24] * 64}}, "model"),
        ({"model": {"hidden": [10**6, 10**6]}}, "model"),
    ]
    for change, field in cases:
        response = server.http.post("/runs", json=SPEC | server.data | change)
        assert_problem(response, 422, f"{field}: ")
        assert response.json()["field"] == field
    assert_problem(server.http.post("/runs", content=b'{\n"dataset": }'), 422, "line 2")
    assert_problem(server.http.post("/runs", content=b" " * 1_100_000), 413, "limit")
    assert server.items("/runs") == []


def test_unknown_ids_and_bad_parameters_are_refused_by_name(server):
    run = server.train(pause_at_step=5)
    run.until_state("paused")
    cases = [
        ("GET", "/runs/nothing", None, 404, "run nothing"),
        ("GET", "/runs/no%20such/steps", None, 404, "id"),
        ("POST", "/runs/nothing/pause", None, 404, "run nothing"),
        ("GET", "/datasets/nothing", None, 404, "data set nothing"),
        ("GET", "/nothing", None, 404, "route"),
        ("PUT", run.path, None, 405, "method"),
        ("DELETE", f"{run.path}/workers/99", None, 404, "worker 99"),
        ("GET", f"{run.path}/workers/99/stats", None, 404, "worker 99"),
        ("GET", f"{run.path}?wait=-1", None, 422, "wait"),
        ("GET", f"{run.path}?wait=NaN", None, 422, "wait"),
        ("GET", f"{run.path}/steps?limit=10001", None, 422, "limit"),
        ("GET", f"{run.path}/steps?after=x", None, 400, "after"),
        ("GET", f"{run.path}/steps?limt=3", None, 400, "limt"),
        ("GET", f"{run.path}/events?types=steps", None, 422, "types"),
        ("GET", f"{run.path}/series?metric=mood", None, 400, "metric"),
        ("GET", f"{run.path}/series?points=0", None, 422, "points"),
        ("GET", f"{run.path}/model.safetensors?at=best", None, 409, "validated"),
        ("GET", f"{run.path}/stream", None, 400, "WebSocket"),
        ("POST", f"{run.path}/workers", {"provider": "cloud"}, 422, "provider"),
        ("POST", f"{run.path}/workers", {"provider": "manual"}, 409, "shoal worker"),
        ("POST", f"{run.path}/workers", {"device": "tpu"}, 422, "device"),
        ("POST", f"{run.path}/resume", {"until_step": 4}, 409, "until_step"),
        ("PUT", f"{run.path}/scale", {"workers": -1}, 422, "workers"),
        ("PUT", f"{run.path}/pace", {"max_steps_per_second": 0}, 422, "max_steps_per_second"),
    ]
    for method, path, body, status, cause in cases:
        assert_problem(server.http.request(method, path, json=body), status, cause)
    assert run.view()["step"] == 5


def test_a_spec_with_an_id_is_safe_to_send_again(server):
    spec = SPEC | server.data | {"id": "mine", "tags": ["a"], "epochs": 1}
    first = server.http.post("/runs", json=spec)
    for again in (spec, first.json()["spec"]):
        response = server.http.post("/runs", json=again)
        assert (first.status_code, response.status_code) == (201, 200)
        assert response.json()["created_at"] == first.json()["created_at"]
    assert_problem(server.http.post("/runs", json=spec | {"seed": 1}), 409, "different spec")
    assert [run["spec"]["tags"] for run in server.items("/runs")] == [["a"]]


def test_live_runs_are_limited(start_server):
    server = start_server("[limits]\nlive_runs = 1")
    server.train(pause_at_step=0)
    assert_problem(server.http.post("/runs", json=server.data), 429, "limits.live_runs")


def test_every_list_pages_both_ways(server):
    runs = [server.train(3, epochs=3) for _ in range(3)]
    assert [run.view(wait=60)["state"] for run in runs] == ["completed"] * 3
    lists = [f"{runs[0].path}/{name}" for name in ("steps", "events", "snapshots", "validations", "workers")]
    for path in ["/runs", *lists]:
        whole = server.items(path)
        assert len(whole) >= 3 and len(server.call("GET", path, limit=2)["items"]) == 2
        assert server.items(path, limit=2) == whole == server.items(path, limit=2, order="newest")[::-1]
        assert server.call("GET", path, limit=len(whole))["next"] is None


def test_wait_answers_with_the_run_as_it_is_when_time_is_up(server):
    assert server.train(1, "manual").view(wait=0.1)["state"] == "waiting"


def test_series_buckets_keep_the_extremes_of_their_steps(server):
    run = server.train(epochs=8)
    run.finish()
    losses = [step["loss"] for step in run.items("steps")]
    buckets = run.call("GET", "series", points=10, **{"from": 3, "to": 99})["items"]
    assert [bucket["step"] for bucket in buckets] == [*range(12, 99, 10), 99]
    for start, bucket in zip(range(2, 99, 10), buckets, strict=True):
        part = losses[start : bucket["step"]]
        assert (bucket["min"], bucket["max"]) == (min(part), max(part))
        assert bucket["mean"] == pytest.approx(sum(part) / len(part))
    assert run.call("GET", "series", metric="rows", points=1)["items"][0] | {"mean": 0} == {
        "first_step": 1,
        "step": 104, "time": run.items("steps")[-1]["time"], "min": 32, "mean": 0, "max": 39,
    }  # fmt: skip
    assert run.call("GET", "series", **{"from": 105})["items"] == []


def test_every_route_refuses_a_missing_token_and_a_foreign_origin(server):
    run = server.train(1, "manual")
    description = server.call("GET", "/openapi.json")["paths"]
    routes = [(method, path) for path, methods in description.items() for method in methods]
    routes += [("get", f"/runs/{{id}}/{link}") for link in ("link", "heartbeat", "server-link", "server-heartbeat")]
    routes += [("get", "/openapi.json"), ("get", "/lend")]
    attempts = [({}, 401), ({"Authorization": "Bearer guess"}, 401), ({"Authorization": "Bearer"}, 401)]
    attempts += [
        (server.headers | {"Origin": origin}, 403) for origin in ("http://example.test", "null", f"{server.url}0")
    ]
    with httpx.Client(trust_env=False) as client:
        for headers, status in attempts:
            for method, path in routes:
                url = f"{server.url}/api/v1{path.format(id=run.id, worker=1, server=0, share='s', name='n', step=1)}"
                assert client.request(method, url, headers=headers).status_code == status, (method, path, headers)
            for path in ("/stream", f"{run.path}/stream"):
                with (
                    pytest.raises(InvalidStatus, match=str(status)),
                    server.subscribe(path, additional_headers=headers),
                ):
                    pass
        assert client.get(f"{server.url}/metrics").status_code == 401
        assert "default-src 'self'" in client.get(server.url).headers["content-security-policy"]
        assert client.get(f"{server.url}/healthz").status_code == 200
        assert "<script" in client.get(server.url).text
    assert server.http.get(run.path, headers={"Origin": server.url}).json()["state"] == "waiting"
    assert run.workers() == []


def spawn_serve(server, *flags, **env):
    """Starts a second `shoal serve`, without waiting for it to listen."""
    command = [server.program, "serve", "--listen", "127.0.0.1:0", *flags]
    return subprocess.Popen(command, env=server.env | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_second_server_on_one_state_folder_is_refused(server):
    second = spawn_serve(server, "--state-dir", server.state)
    assert "another Shoal server is using" in second.communicate()[1] and second.returncode == 1
    server.train(epochs=1).finish()


def test_a_token_is_made_once_kept_private_and_put_in_the_link(server, tmp_path):
    tokens = []
    (tmp_path / "own").mkdir(0o755)
    for _ in range(2):
        with spawn_serve(server, "--state-dir", tmp_path / "own", SHOAL_TOKEN="") as process:
            url, token = re.search(r"(http://\S+)/#token=(\w+)", process.stdout.readline()).groups()
            status = httpx.get(f"{url}/api/v1/runs", headers={"Authorization": f"Bearer {token}"}).status_code
            process.terminate()
        tokens.append(token)
        assert (status, process.returncode) == (200, 0)
    assert tokens == [(tmp_path / "own/token").read_text().strip()] * 2
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("own", "own/token")] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("config", "cause"),
    [("[timeouts]\nevict = '1s'", "evict"), ("[timeouts]\neviction = '1s'", "timeouts.eviction"), ("[", "line 1")],
)
def test_a_bad_configuration_is_refused_by_its_key(server, tmp_path, config, cause):
    (tmp_path / "bad.toml").write_text(config)
    process = spawn_serve(server, "--state-dir", tmp_path / "own", "--config", tmp_path / "bad.toml")
    assert cause in process.communicate()[1] and process.returncode == 1


def test_the_hardware_is_what_the_server_may_use(server):
    hardware = server.call("GET", "/hardware")
    assert 0 < hardware["available_memory_bytes"] <= hardware["memory_bytes"] <= psutil.virtual_memory().total
    assert set(hardware["simd"]) <= {"neon", *Path("/proc/cpuinfo").read_text().split()}
    assert len(hardware["caches"]) == len(list(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")))
    for thread in psutil.Process(server.process.pid).threads():
        os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])
    assert server.call("GET", "/hardware")["cores"] == 1 <= hardware["cores"]
