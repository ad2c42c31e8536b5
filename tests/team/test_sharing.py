"""Priorities, fair shares and lent workers."""

import shutil
import signal

import pytest

from harness.run import Run
from harness.standard import SPEC, final_outcome
from harness.team import bearer, create_token, lend, queue, until_shares
from harness.waiting import TIMEOUT, until

# At this pace a run does not end before its test lets it.
SLOW = {"max_steps_per_second": 5}


def train_as(server, token, run_id, count, provider="shared", **changes):
    workers = {"count": count, "provider": provider, "min": changes.pop("min", 1)}
    spec = SPEC | server.data | SLOW | {"id": run_id, "workers": workers} | changes
    server.http.post("/runs", json=spec, headers=bearer(token)).raise_for_status()
    return Run(server, run_id)


def order(server):
    return [run["run"] for run in queue(server)["runs"]]


@pytest.mark.parametrize("provider", ["shared", "thread", "process"])
def test_two_runs_share_four_slots_and_an_urgent_run_takes_its_share_and_gives_it_back(
    start_server, baseline, provider
):
    server = start_server("" if provider == "shared" else "[limits]\nthreads = 4")
    if provider == "shared":
        lend(server, 4, create_token(server, "lab", "worker"))
    first = train_as(server, create_token(server, "ada"), "first", 4, provider)
    until_shares(server, first=4)
    second = train_as(server, create_token(server, "bo"), "second", 4, provider)
    until_shares(server, first=2, second=2)
    second.until_step(1)
    urgent = server.train(4, provider, id="urgent", priority=1, **SLOW)
    until_shares(server, urgent=2, first=1, second=1)
    assert order(server) == ["urgent", "first", "second"] and all(run["reason"] for run in queue(server)["runs"])
    assert final_outcome(urgent) == baseline
    until_shares(server, first=2, second=2)
    assert {worker["departure"] for run in (first, second) for worker in run.workers()} == {None, "drained"}
    assert final_outcome(first) == baseline
    until_shares(server, second=4)
    assert final_outcome(second) == baseline


def test_owners_get_even_shares_however_many_runs_they_have(server):
    lend(server, 6)
    ada, bo = create_token(server, "ada"), create_token(server, "bo")
    for token, run in ((ada, "a1"), (ada, "a2"), (ada, "a3"), (bo, "b")):
        train_as(server, token, run, 6)
    until_shares(server, a1=1, a2=1, a3=1, b=3)
    (pool,) = (pool for pool in queue(server)["pools"] if pool["name"] == "shared")
    assert (pool["capacity"], [holder["amount"] for holder in pool["holders"]]) == (6, [1, 1, 1, 3])


def test_a_run_that_loses_its_minimum_checkpoints_and_waits(server, baseline):
    lend(server, 2)
    run = server.train(2, "shared", min=2, id="low", **SLOW)
    run.until_step(2)
    server.train(1, "shared", id="high", **SLOW)
    until_shares(server, low=2, high=0)
    server.call("PATCH", "/runs/high", {"priority": 1})
    until_shares(server, low=0, high=1)
    waiting = run.until_state("waiting")
    assert "lent" in waiting["reason"]
    until(lambda: [each["step"] for each in run.items("checkpoints")][-1:] == [waiting["step"]], "its checkpoint")
    Run(server, "high").until_step(7)
    server.call("POST", "/runs/high/stop")
    assert final_outcome(run) == baseline
    # Its wait took at least five of the other run's steps, and counts as the cost of its workers' departure.
    assert max(cost["cost_ms"] or 0 for cost in run.items("costs")) > 500


@pytest.mark.parametrize("limit", ["threads = 2", 'memory = "50MiB"'])
def test_a_paused_run_gives_its_slots_back_only_when_they_are_wanted(start_server, limit):
    server = start_server(f"[limits]\n{limit}")
    spec = {"model": {"hidden": [700, 700]}, "max_steps": 8}
    count = 2 if "threads" in limit else 1
    paused = server.train(count, id="paused", pause_at_step=4, **spec)
    paused.until_step(4)
    until_shares(server, paused=count)
    model = paused.model()
    other = server.train(count, id="other", **spec | {"max_steps_per_second": 0.01})
    until_shares(server, paused=0, other=count)
    assert paused.view()["state"] == "paused" and paused.model() == model
    assert other.finish()["weights_sha256"] == paused.finish()["weights_sha256"]


def test_a_run_that_could_never_fit_is_refused_at_once(start_server):
    server = start_server('[providers.pool]\ntype = "ray"\naddress = "http://127.0.0.1:9"\nslots = 2')
    answer = server.http.post("/runs", json=server.data | {"workers": {"count": 3, "min": 3, "provider": "pool"}})
    assert answer.status_code == 422 and "slots" in answer.json()["detail"] and server.items("/runs") == []


def test_a_lent_worker_serves_one_run_after_another_and_leaves_on_sigterm_below_a_minimum(server, short_baseline):
    leaving, staying = lend(server, 2)
    assert final_outcome(server.train_short(2, "shared")) == short_baseline
    run = server.train_short(2, "shared", min=2, **SLOW)
    run.until_step(2)
    leaving.terminate()
    assert leaving.wait(TIMEOUT) == 0
    run.until_state("waiting")
    lend(server, 1)
    assert final_outcome(run) == short_baseline and staying.poll() is None


def test_a_killed_lent_worker_is_replaced_by_an_idle_one(server, short_baseline):
    workers = {worker.pid: worker for worker in lend(server, 3)}
    run = server.train_short(2, "shared", **SLOW)
    workers[run.until_world_size(2)[0]["pid"]].kill()
    run.until_worker(3, "active")
    assert final_outcome(run) == short_baseline


@pytest.mark.parametrize(
    "giving_way",
    [("POST", "/stop"), ("POST", "/pause"), ("PATCH", "", {"priority": -1})],
    ids=["stopped", "paused", "demoted"],
)
def test_a_failing_lent_worker_is_set_aside_and_a_run_that_gave_up_on_it_tries_the_next_free_one(
    server, short_baseline, giving_way
):
    lend(server, 1)
    first = server.train_short(1, "shared", **SLOW)
    first.until_step(1)
    cache = server.folder / "broken"
    lend(server, 1, cache=cache)
    shutil.rmtree(cache)
    cache.touch()
    second = server.train_short(1, "shared", parallel={"fault_tolerance": {"retries": 0}})
    second.until(lambda view: view["stalled"], "giving up")
    until(lambda: [bool(lent["failure"]) for lent in queue(server)["lent"]] == [False, True], "the failure")
    assert "failed 1 times" in queue(server)["runs"][1]["reason"]
    method, route, *body = giving_way
    server.call(method, first.path + route, *body)
    second.until_step(1)
    assert final_outcome(second) == short_baseline


def test_owners_tokens_priorities_and_the_order_survive_a_kill_of_the_server(server, baseline):
    ada = create_token(server, "ada")
    (lent,) = lend(server, 1, create_token(server, "lab", "worker"))
    runs = [train_as(server, ada, run, 1) for run in ("z", "y", "x", "w")]
    server.call("PATCH", "/runs/x", {"priority": 7, "name": "renamed"})
    server.http.patch("/runs/z", json={"priority": -1}, headers=bearer(ada)).raise_for_status()
    assert order(server) == ["x", "y", "w", "z"]
    server.stop(signal.SIGKILL)
    server.start()
    until_shares(server, x=1, y=0, w=0, z=0)
    found = [(run["run"], run["owner"], run["priority"]) for run in queue(server)["runs"]]
    assert found == [("x", "ada", 7), ("y", "ada", 0), ("w", "ada", 0), ("z", "ada", -1)]
    assert [each["pid"] for each in queue(server)["lent"]] == [lent.pid] and runs[2].view()["name"] == "renamed"
    assert server.http.post("/runs/y/stop", headers=bearer(ada)).json()["stopped_by"] == "ada"
    assert final_outcome(runs[2]) == baseline


def test_a_script_cannot_use_lent_workers(server):
    answer = server.http.post("/runs", json={"model": {"type": "external"}, "workers": {"provider": "shared"}})
    assert answer.status_code == 422 and "provider" in answer.json()["detail"]


def test_runs_are_filtered_by_state_tag_and_text_and_can_be_edited_after_their_end(server):
    server.train(1, id="one", tags=["lr", "100%"], name="Alpha", max_steps=2).finish()
    server.train(1, id="two", tags=["lr-sweep"], pause_at_step=1).until_state("paused")

    def ids(**filters):
        return [run["id"] for run in server.items("/runs", **filters)]

    assert [ids(tag="lr"), ids(tag="%"), ids(state="paused"), ids(search="ALPH")] == [["one"], [], ["two"], ["one"]]
    server.call("PATCH", "/runs/one", {"name": None, "tags": ["kept"]})
    server.restart()
    assert [ids(tag="lr"), ids(tag="kept", state="completed"), ids(search="alph")] == [[], ["one"], []]
