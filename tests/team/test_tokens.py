"""Named tokens, and the audit log."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from websockets.exceptions import ConnectionClosedError

from harness.data import blobs_csv
from harness.run import Run
from harness.standard import SPEC, final_outcome
from harness.team import bearer, create_token, lend, queue
from harness.waiting import TIMEOUT, until

ODD_NAME = "<b>a/é</b> %2F +?#'\""


def test_a_token_is_stored_as_a_hash_and_can_be_listed_and_revoked(server):
    token = create_token(server, ODD_NAME, "viewer")
    server.stop(signal.SIGKILL)
    secret = token.removeprefix("token.")
    for stored in (path.read_bytes() for path in server.folder.rglob("*") if path.is_file()):
        assert secret.encode() not in stored and bytes.fromhex(secret) not in stored
    server.start()
    (listed,) = server.call("GET", "/tokens")["items"]
    assert listed == {"name": ODD_NAME, "role": "viewer", "expires": None, "created_at": listed["created_at"]}
    assert server.http.get("/session", headers=bearer(token)).json()["name"] == ODD_NAME
    server.call("DELETE", f"/tokens/{quote(ODD_NAME, safe='')}")
    server.stop(signal.SIGKILL)
    assert server.start().http.get("/session", headers=bearer(token)).status_code == 401


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"name": "taken"}, 409, "already"),
        ({"name": "server"}, 409, "already"),
        ({"name": ""}, 422, "name"),
        ({"name": "a\x1b[2J"}, 422, "control"),
        ({"name": "n" * 65}, 422, "64"),
        ({"role": "root"}, 422, "role"),
        ({"expires": "2001-01-01T00:00:00Z"}, 422, "expires"),
    ],
)
def test_a_bad_token_is_refused_with_its_cause(server, changes, status, cause):
    create_token(server, "taken")
    answer = server.http.post("/tokens", json={"name": "new", "role": "member"} | changes)
    assert answer.status_code == status and cause in answer.json()["detail"]
    assert len(server.call("GET", "/tokens")["items"]) == 1


def test_a_named_admin_is_shown_nothing_that_outlives_their_token(server):
    headers = bearer(create_token(server, "root", "admin"))
    session = server.http.get("/session", headers=headers).json()
    assert session == {"access": "full", "name": "root", "read_token": None, "public_url": None}
    assert server.http.delete("/tokens/root", headers=headers).status_code == 204


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_a_tokens_end_closes_its_streams_and_its_waits_and_no_others(server, how):
    run = server.train(1, pause_at_step=1)
    soon = {"expires": (datetime.now(UTC) + timedelta(seconds=3)).isoformat()} if how == "expired" else {}
    kept, ending = bearer(create_token(server, "kept")), bearer(create_token(server, "ending", **soon))
    with (
        ThreadPoolExecutor() as pool,
        server.subscribe(f"{run.path}/stream?types=checkpoint", additional_headers=kept) as kept_stream,
        server.subscribe(f"{run.path}/stream", additional_headers=ending) as of_run,
        server.subscribe("/stream", additional_headers=ending) as of_states,
    ):
        waiting = pool.submit(server.http.get, run.path, params={"wait": 3600}, headers=ending)
        if how == "revoked":
            server.call("DELETE", "/tokens/ending")
        for stream in (of_run, of_states):
            with pytest.raises(ConnectionClosedError, match=r"1008.*expired or was revoked"):
                while True:
                    stream.recv(TIMEOUT)
        assert waiting.result(TIMEOUT).status_code == 401
        run.advance(1)
        run.call("POST", "checkpoints")
        assert "checkpoint" in kept_stream.recv(TIMEOUT)


def test_revoking_a_token_cuts_its_workers_and_its_tickets_and_the_run_goes_on(server, short_baseline):
    ada, machine = create_token(server, "ada"), create_token(server, "machine", "worker")
    spec = SPEC | server.data | {"epochs": 20, "pause_at_step": 20, "workers": {"count": 2, "provider": "shared"}}
    lend(server, 1)
    (lent,) = lend(server, 1, machine)
    run = Run(server, server.http.post("/runs", json=spec, headers=bearer(ada)).json()["id"])
    ticket = server.http.post(f"{run.path}/ticket", headers=bearer(ada)).json()["ticket"]
    command = [server.program, "worker", "--join", server.url, "--run", run.id, "--cache-dir", server.folder / "cache"]
    by_hand = [server.start_process(command, SHOAL_TOKEN=token) for token in (machine, ticket)]
    run.until_world_size(4)
    for name in ("ada", "machine"):
        server.call("DELETE", f"/tokens/{name}")
    # A later token of the same name does not bring the ticket back.
    create_token(server, "ada")
    for worker in (lent, *by_hand):
        assert "401" in worker.communicate(timeout=TIMEOUT)[0] and worker.returncode == 1
    run.until_world_size(1)
    until(lambda: len(queue(server)["lent"]) == 1, "one lent worker")
    assert final_outcome(run) == short_baseline
    joins = [
        (entry["token"], entry["action"]) for entry in server.items("/audit") if entry["request"].startswith("GET")
    ]
    assert sorted(joins) == [("ada", "join"), ("machine", "join"), ("machine", "lend"), ("server", "lend")]


def test_the_audit_log_has_each_change_and_nothing_else(server):
    ada = bearer(create_token(server, ODD_NAME))
    started = datetime.now(UTC)
    dataset = server.http.post("/datasets", files={"file": ("data", blobs_csv(50))}, headers=ada).json()
    spec = {"id": "mine", "dataset": dataset["id"], "pause_at_step": 1}
    requests = [
        ("POST", "/runs", spec, "create_run"),
        ("PUT", "/runs/mine/scale", {"workers": 2}, "scale"),
        ("PATCH", "/runs/mine", {"tags": ["a"]}, "edit_run"),
        ("POST", "/runs/mine/stop", None, "stop"),
    ]
    for method, path, body, _ in requests:
        assert server.http.request(method, path, json=body, headers=ada).is_success
    assert server.http.post("/runs/mine/pause", headers=ada).status_code == 409
    assert server.http.post("/runs/mine/predict", json={"rows": [{}]}, headers=ada).status_code != 403
    assert (dataset["owner"], server.call("GET", "/runs/mine")["stopped_by"]) == (ODD_NAME, ODD_NAME)
    server.call("DELETE", "/runs/mine")
    server.stop(signal.SIGKILL)
    server.start()

    upload, *entries = server.items("/audit", token=ODD_NAME)
    assert (upload["action"], upload["dataset"], upload["detail"]) == ("upload_dataset", dataset["id"], None)
    found = [(*entry["request"].split(), entry["detail"], entry["action"]) for entry in entries]
    assert found == requests and all(started <= datetime.fromisoformat(entry["time"]) for entry in entries)
    assert [entry["token"] for entry in server.items("/audit", run="mine")] == [ODD_NAME] * 4 + ["server"]
