"""Shares, which are links that let their holder read one run."""

import signal
from datetime import UTC, datetime, timedelta

import pytest
from websockets.exceptions import ConnectionClosed

from harness.access import route_statuses
from harness.waiting import TIMEOUT


def bearer(share):
    return {"Authorization": f"Bearer {share['token']}"}


def close_code(stream):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            stream.recv(TIMEOUT)
    return closed.value.rcvd.code


def test_a_share_reads_its_own_run_and_can_use_no_other_route(server):
    run, other = (server.train(pause_at_step=20) for _ in range(2))
    run.until_state("paused")
    answer = server.http.post(f"{run.path}/shares")
    share = answer.json()
    assert answer.status_code == 201 and share["url"] == f"{server.url}/#/runs/{run.id}?token={share['token']}"
    assert datetime.fromisoformat(share["expires"]) - datetime.fromisoformat(share["created_at"]) == timedelta(days=7)

    own = route_statuses(server, share["token"], run)
    reads = {(method, path) for method, path in own if method == "get" and path.startswith("/runs/{id}")}
    reads -= {("get", "/runs/{id}/shares"), ("get", "/runs/{id}/validation-file"), ("get", "/runs/{id}/link")}
    assert {route for route, status in own.items() if status != 403} == reads | {("get", "/session")}
    others = route_statuses(server, share["token"], other)
    assert {route for route, status in others.items() if status != 403} == {("get", "/session")}
    assert server.http.get(f"{server.url}/metrics", headers=bearer(share)).status_code == 403
    session = {"access": "share", "run": run.id, "expires": share["expires"], "read_token": None, "public_url": None}
    assert server.http.get("/session", headers=bearer(share)).json() == session
    assert server.http.get(f"{run.path}/model.safetensors", headers=bearer(share)).content == run.model()


def test_a_share_is_stored_as_a_hash_and_can_be_listed_and_revoked(server):
    run, other = (server.train(pause_at_step=1) for _ in range(2))
    revoked, kept = (run.call("POST", "shares") for _ in range(2))
    server.stop(signal.SIGKILL)
    secret = revoked["token"].removeprefix("share.")
    for stored in (path.read_bytes() for path in server.folder.rglob("*") if path.is_file()):
        assert secret.encode() not in stored and bytes.fromhex(secret) not in stored
    server.start()
    listed = [{key: share[key] for key in ("id", "created_at", "expires")} for share in (revoked, kept)]
    assert run.items("shares") == listed and other.items("shares") == []
    assert server.http.delete(f"{other.path}/shares/{revoked['id']}").status_code == 404

    with server.subscribe(f"{run.path}/stream?after=0", additional_headers=bearer(revoked)) as stream:
        assert stream.recv()
        run.call("DELETE", f"shares/{revoked['id']}")
        assert close_code(stream) == 1008
    assert [server.http.get(run.path, headers=bearer(share)).status_code for share in (revoked, kept)] == [401, 200]
    assert run.items("shares") == listed[1:]


def test_a_share_that_expires_ends_its_stream_and_its_waiting_request(server):
    run = server.train(pause_at_step=1)
    for bad in ("2020-01-01T00:00:00Z", "soon"):
        assert server.http.post(f"{run.path}/shares", json={"expires": bad}).json()["field"] == "expires"
    share = run.call("POST", "shares", {"expires": (datetime.now(UTC) + timedelta(seconds=4)).isoformat()})
    with server.subscribe(f"{run.path}/stream", additional_headers=bearer(share)) as stream:
        assert server.http.get(run.path, params={"wait": 3600}, headers=bearer(share)).status_code == 401
        assert close_code(stream) == 1008
    assert run.items("shares") == []


def test_a_share_does_not_open_a_later_run_of_the_same_id(server):
    run = server.train(id="same", epochs=1)
    share = run.call("POST", "shares")
    run.finish()
    server.call("DELETE", run.path)
    assert server.train(id="same", epochs=1).items("shares") == []
    assert server.http.get(run.path, headers=bearer(share)).status_code == 401
