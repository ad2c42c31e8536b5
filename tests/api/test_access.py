"""The read-only token, tickets for joining, and the server's public address."""

import httpx
import pytest

from harness import scripts
from harness.access import route_statuses
from harness.standard import final_outcome
from harness.waiting import until


def test_the_read_only_token_can_read_and_do_nothing_else(server):
    run = server.train(pause_at_step=20)
    token = server.call("GET", "/session")["read_token"]
    before = run.until_state("paused")["step"]
    headers = {"Authorization": f"Bearer {token}"}
    found = route_statuses(server, token, run)
    forbidden = {
        route for route in found if route[0] != "get" or route[1].endswith(("/file", "/validation-file", "/link"))
    } | {("get", "/tokens"), ("get", "/audit")}
    assert {route for route, status in found.items() if status in (401, 403)} == forbidden
    assert server.http.get("/session", headers=headers).json() == {
        "access": "read",
        "read_token": None,
        "public_url": None,
    }
    with server.subscribe(f"{run.path}/stream?after=0", additional_headers=headers) as stream:
        assert stream.recv()
    assert server.http.get(f"{server.url}/metrics", headers=headers).is_success and run.view()["step"] == before


def test_a_ticket_joins_its_own_run_and_can_use_no_other_route(server, short_baseline):
    spec = {"id": "mine", "param_servers": {"count": 1, "provider": "manual"}, "pause_at_step": 20}
    run = server.train_short(1, **spec)
    other = server.train_short(1, "manual", dataset=server.data["validation"]["dataset"])
    answer = run.call("POST", "ticket")
    assert "--listen" in answer["missing"] and server.token not in answer["command"]
    assert answer["command"] == f"SHOAL_TOKEN={answer['ticket']} shoal worker --join {server.url} --run mine"
    allowed = {path for (_, path), status in route_statuses(server, answer["ticket"], run).items() if status != 403}
    assert allowed == {"/datasets/{id}/file", "/runs/{id}/validation-file", "/runs/{id}/link"}
    other_ticket = {"Authorization": f"Bearer {other.call('POST', 'ticket')['ticket']}"}
    assert [
        server.http.get(path, headers=other_ticket).status_code
        for path in (f"{run.path}/link", f"/datasets/{server.data['dataset']}/file")
    ] == [403] * 2

    token = server.token
    server.token = answer["ticket"]
    joiners = [server.start_param_server(run), server.start_worker(run)]
    run.until_world_size(2)
    assert final_outcome(run) == short_baseline and [joiner.wait() for joiner in joiners] == [0, 0]
    server.call("DELETE", run.path)
    late = server.start_worker(server.train_short(1, **spec))
    assert "401" in late.communicate()[0] and token != server.token


def test_the_public_url_sets_the_origin_the_prefix_and_the_links(server):
    server.stop()
    server.flags = ["--public-url", "https://example.test/tools/shoal/"]
    port = httpx.URL(server.url).port
    server.start()
    assert server.link == "https://example.test"
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=server.headers, trust_env=False) as http:
        for prefix in ("", "/tools/shoal"):
            origins = [{"Origin": origin} for origin in ("https://example.test", "http://example.test")]
            assert [http.get(f"{prefix}/api/v1/runs", headers=origin).status_code for origin in origins] == [200, 403]
            assert "<script" in http.get(f"{prefix}/").text
        assert http.get("/tools/shoal").headers["location"] == "/tools/shoal/"
        run = http.post("/api/v1/runs", json=server.data | {"pause_at_step": 0}).json()["id"]
        answer = http.post(f"/api/v1/runs/{run}/ticket").json()
        assert (answer["url"], answer["missing"]) == ("https://example.test/tools/shoal", None)
    server.stop()
    server.flags = ["--public-url", "example.test"]
    with pytest.raises(AssertionError, match="must start with http"):
        server.start()


def test_a_ticket_expires_soon_after_its_run_has_ended(start_server):
    server = start_server('[timeouts]\nticket = "3s"')
    run = scripts.create_external_run(server)
    ticket = run.call("POST", "ticket")["ticket"]
    headers = {"Authorization": f"Bearer {ticket}"}
    run.call("POST", "stop")
    assert server.http.get(run.path, headers=headers).is_success
    until(lambda: server.http.get(run.path, headers=headers).status_code == 401, "the ticket to expire")
    assert "timeouts.ticket" in server.http.get(f"{run.path}/model.safetensors", headers=headers).text
