"""Who may use each route."""

import pytest

from harness import scripts
from harness.data import blobs_csv
from harness.run import Run
from harness.standard import SPEC, StandardServer
from harness.team import bearer, create_token

# An admin may use every route. `owner`, `share` and `ticket` stand for those on their own run or data set. `member` and
# `worker` hold for any run, and `script` is a worker's token or the own ticket on a script's run.
READERS = "viewer member"
RULES = {
    READERS: """GET /datasets, GET /datasets/{id}, GET /datasets/{id}/preview, GET /runs, GET /providers, GET /hardware,
        GET /datasets/{id}/images, GET /queue, GET /stream, GET /runs/{id}/shares, GET /metrics""",
    f"{READERS} any-share": "GET /session, GET /openapi.json",
    f"{READERS} share": """GET /runs/{id}/model.zip, GET /runs/{id}/workers, GET /runs/{id}/workers/{worker},
        GET /runs/{id}/workers/{worker}/stats, GET /runs/{id}/workers/{worker}/logs, GET /runs/{id}/param-servers,
        GET /runs/{id}/param-servers/{server}, GET /runs/{id}/blocks, GET /runs/{id}/steps, GET /runs/{id}/snapshots,
        GET /runs/{id}/costs, GET /runs/{id}/validations, GET /runs/{id}/checkpoints, GET /runs/{id}/series,
        GET /runs/{id}/report,
        GET /runs/{id}/history.csv, GET /runs/{id}/timeline, GET /runs/{id}/events, GET /runs/{id}/stream""",
    f"{READERS} share script": """GET /runs/{id}, GET /runs/{id}/model.safetensors, GET /runs/{id}/origin,
        GET /runs/{id}/checkpoints/{step}""",
    "member": "POST /datasets, POST /datasets/{id}/reread, POST /runs, POST /runs/{id}/predict, POST /runs/{id}/fork",
    "member worker ticket": "GET /datasets/{id}/file, GET /runs/{id}/validation-file",
    "owner": """PATCH /datasets/{id}, DELETE /datasets/{id}, PATCH /runs/{id}, DELETE /runs/{id}, POST /runs/{id}/pause,
        POST /runs/{id}/resume, POST /runs/{id}/stop, PUT /runs/{id}/pace, PUT /runs/{id}/scale,
        POST /runs/{id}/workers, DELETE /runs/{id}/workers/{worker}, DELETE /runs/{id}/param-servers/{server},
        POST /runs/{id}/checkpoints, POST /runs/{id}/ticket, POST /runs/{id}/shares,
        DELETE /runs/{id}/shares/{share}""",
    "owner script": "PUT /runs/{id}/origin",
    "owner worker ticket": """GET /runs/{id}/link, GET /runs/{id}/heartbeat, GET /runs/{id}/server-link,
        GET /runs/{id}/server-heartbeat""",
    "worker": "GET /lend",
    "": "POST /tokens, GET /tokens, DELETE /tokens/{name}, GET /audit, POST /backup",
}
ALLOWED = {route.strip(): set(who.split()) for who, routes in RULES.items() for route in routes.split(",")}
UNDOCUMENTED = {route for route in ALLOWED if route.endswith(("link", "heartbeat", "/lend", "/metrics", ".json"))}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with StandardServer(tmp_path_factory.mktemp("team")) as server:
        roles = {"admin": "admin", "ada": "member", "bo": "member", "viewer": "viewer", "worker": "worker"}
        yield server, {name: create_token(server, name, role) for name, role in roles.items()}


def create_as(server, token, is_script):
    """Returns a run and a data set that this token owns. The run waits for workers, and uses the data set."""
    uploaded = server.http.post("/datasets", files={"file": ("data", blobs_csv(50))}, headers=bearer(token))
    dataset = uploaded.json()["id"]
    builtin = SPEC | {"dataset": dataset, "workers": {"provider": "manual"}}
    created = server.http.post("/runs", json=builtin, headers=bearer(token))
    if is_script:
        created = server.http.post("/runs", json={"model": {"type": "external"}}, headers=bearer(token))
    return Run(server, created.json()["id"]), dataset


def status(server, token, route, run, dataset):
    method, path = route.split()
    ids = {"id": dataset if path.startswith("/datasets") else run.id, "worker": 1, "server": 0, "share": "s"}
    url = server.url + path if path == "/metrics" else path.format(**ids, name="nobody", step=1)
    return server.http.request(method, url, headers=bearer(token)).status_code


def test_every_documented_route_has_a_rule(team):
    paths = team[0].call("GET", "/openapi.json")["paths"]
    documented = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert documented == ALLOWED.keys() - UNDOCUMENTED


@pytest.mark.parametrize("is_script", [False, True], ids=["built-in", "script"])
@pytest.mark.parametrize("is_own", [True, False], ids=["own", "other"])
@pytest.mark.parametrize("caller", ["server", "admin", "member", "viewer", "read token", "worker", "share", "ticket"])
def test_a_caller_may_use_its_routes_and_changes_nothing_on_the_others(team, caller, is_own, is_script):
    server, tokens = team
    own = create_as(server, tokens["ada"], is_script)
    run, dataset = own if is_own else create_as(server, tokens["bo"], is_script)
    token, kinds = {
        "server": (server.token, None),
        "admin": (tokens["admin"], None),
        "member": (tokens["ada"], {"member", "owner"} if is_own else {"member"}),
        "viewer": (tokens["viewer"], {"viewer"}),
        "read token": (server.call("GET", "/session")["read_token"], {"viewer"}),
        "worker": (tokens["worker"], {"worker", "script"} if is_script else {"worker"}),
        "share": (own[0].call("POST", "shares")["token"], {"any-share", "share"} if is_own else {"any-share"}),
        "ticket": (own[0].call("POST", "ticket")["ticket"], {"ticket", "script" * is_script} if is_own else set()),
    }[caller]
    allowed = {route for route, who in ALLOWED.items() if kinds is None or who & kinds}
    if caller == "ticket" and is_script:
        allowed.discard("GET /datasets/{id}/file")

    def state():
        return run.view()["state"], run.items("shares"), server.items("/datasets"), len(server.items("/audit"))

    before = state()
    refused = {route: status(server, token, route, run, dataset) for route in ALLOWED.keys() - allowed}
    assert refused == dict.fromkeys(refused, 403) and state() == before
    # A run's end takes its data from its workers, so the routes that end it come last.
    in_order = sorted(allowed, key=lambda route: (route.startswith("DELETE"), route.endswith("/stop"), route))
    assert [route for route in in_order if status(server, token, route, run, dataset) in (401, 403, 405)] == []
    for each in server.items("/runs", state="waiting"):
        server.call("POST", f"/runs/{each['id']}/stop")


def test_a_workers_token_reads_only_data_that_a_run_uses(team):
    server, tokens = team
    unused = server.upload(blobs_csv(20))
    assert server.http.get(f"/datasets/{unused}/file", headers=bearer(tokens["worker"])).status_code == 403


def test_only_an_admin_raises_a_priority_above_zero(team):
    server, tokens = team
    ada, admin = bearer(tokens["ada"]), bearer(tokens["admin"])
    spec = {"id": "ranked", "model": {"type": "external"}}
    refusal = server.http.post("/runs", json=spec | {"priority": 1}, headers=ada)
    assert refusal.status_code == 403 and "priority" in refusal.text and server.items("/runs", search="ranked") == []
    assert server.http.post("/runs", json=spec | {"priority": -3}, headers=ada).json()["owner"] == "ada"
    changes = [(ada, 0, 200), (ada, 1, 403), (admin, 5, 200), (ada, 6, 403), (ada, 4, 200), (ada, 5, 403)]
    for headers, priority, expected in changes:
        answer = server.http.patch("/runs/ranked", json={"priority": priority, "name": str(priority)}, headers=headers)
        assert answer.status_code == expected
    view = server.call("POST", "/runs/ranked/stop")
    assert (view["priority"], view["name"]) == (4, "4")


@pytest.mark.pytorch
def test_a_workers_token_runs_a_script_in_a_members_run_and_a_colleagues_does_not(team):
    server, tokens = team
    run, _ = create_as(server, tokens["ada"], is_script=True)
    colleague = scripts.start_script(run, scripts.LOOP, "{}", SHOAL_TOKEN=tokens["bo"])
    assert "belongs to 'ada'" in scripts.wait_for_output(colleague, 1)
    scripts.wait_for_output(scripts.start_script(run, scripts.LOOP, "{}", SHOAL_TOKEN=tokens["worker"]))
    assert run.finish()["owner"] == "ada"
