"""Parameter servers in processes of their own: their slices, their loss, and their ports."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from safetensors.numpy import load

from harness.config import QUICK_EVICTION
from harness.forwarder import Forwarder
from harness.listeners import free_address
from harness.server import is_alive
from harness.standard import PARAMETERS, ROWS, final_outcome
from harness.waiting import until

MANUAL = {"count": 1, "provider": "manual"}


def test_the_model_is_the_same_on_0_1_and_3_servers_with_clipping_and_a_split_layer(server):
    spec = {"model": {"hidden": [300, 200]}, "optimizer": {"type": "adam", "clip_norm": 0.05}, "epochs": 3}
    runs = [server.train(3, param_servers={"count": count}, **spec) for count in (0, 1, 3)]
    embedded, one, three = map(final_outcome, runs)
    assert embedded == one == three != final_outcome(server.train(3, **spec | {"optimizer": {"type": "adam"}}))

    total = 13 * 300 + 301 * 200 + 201 * 3
    assert [(each["id"], each["pid"], each["slices"]) for each in runs[0].param_servers()] == [
        (0, server.process.pid, [{"start": 0, "end": total}])
    ]
    slices = [each["slices"][0] for each in runs[2].param_servers("removed")]
    assert [0, *(each["end"] for each in slices)] == [*(each["start"] for each in slices), total]
    assert all(abs(each["end"] - each["start"] - total / 3) < 16_384 for each in slices)
    assert all(each["stats"]["bytes_sent"] and each["stats"]["bytes_received"] for each in runs[2].param_servers())
    until(lambda: not server.children(), "the servers to exit")


def test_more_servers_than_blocks_leaves_some_without_a_slice(server, short_baseline):
    run = server.train_short(param_servers={"count": 4})
    assert final_outcome(run) == short_baseline and [len(each["slices"]) for each in run.param_servers()] == [
        1,
        1,
        1,
        0,
    ]


@pytest.mark.parametrize("provider", ["thread", "process"])
def test_killing_each_server_and_worker_in_turn_changes_nothing_and_the_workers_stay(server, provider):
    # The faults below take 310 steps, and 25 epochs have 325.
    baseline = final_outcome(server.train(1, epochs=25))
    run = server.train(2, provider, epochs=25, param_servers={"count": 3}, pause_at_step=10)
    for newest in range(3, 7):
        oldest = run.until_param_servers(3, newest)[0]
        run.advance(60, lambda pid=oldest["pid"]: os.kill(pid, signal.SIGKILL))
        until(lambda id=oldest["id"]: "SIGKILL" in (run.call("GET", f"param-servers/{id}")["reason"] or ""), "its end")
    assert [worker["state"] for worker in run.workers()] == ["active"] * 2
    run.advance(60, lambda: run.call("DELETE", "workers/1", force=True))
    server.stop(signal.SIGKILL)
    server.start()
    assert final_outcome(run) == baseline and run.items("events", types="rewound") == []
    assert not run.param_servers("active")


def test_a_server_killed_between_two_blocks_of_a_push_applies_nothing_twice_or_by_half(server, short_baseline):
    run = server.train_short(2, param_servers=MANUAL | {"count": 2})
    address = free_address()
    pushes = []

    def kill_in_mid_push(message, _):
        # The victim's slice is the last two layers, and their blocks come one after the other.
        if "Push" in message and message["Push"]["round_id"]["round"] == 80:
            pushes.append(message["Push"]["shards"])
            if pushes.count(pushes[-1]) == 2:
                victim.kill()
                victim.wait()

    server.start_param_server(run)
    run.until_param_servers(1)
    with Forwarder(address, kill_in_mid_push) as forwarder:
        victim = server.start_param_server(run, "--listen", address, "--advertise", forwarder.url)
        until(lambda: run.param_servers("failed"), "the kill")
    view = run.until_state("waiting")
    assert "1 of its 2 parameter servers" in view["reason"] and "shoal param-server --join" in view["reason"]
    replacement = server.start_param_server(run)
    assert final_outcome(run) == short_baseline and replacement.wait() == 0 and len(run.workers()) == 2


def test_a_frozen_server_is_named_and_then_replaced(start_server, short_baseline):
    run = start_server(QUICK_EVICTION).train_short(param_servers={"count": 2}, pause_at_step=10)
    run.until_state("paused")
    os.kill(run.param_servers()[1]["pid"], signal.SIGSTOP)
    assert final_outcome(run) == short_baseline and len(run.workers()) == 2
    assert "no heartbeat for 3s" in run.param_servers("failed")[0]["reason"]
    assert any(
        "parameter server 2 is silent" in (event["reason"] or "") for event in run.items("events", types="state")
    )


@pytest.mark.parametrize("sync", [{"type": "async"}, {"type": "local", "steps": 2}], ids=lambda sync: sync["type"])
def test_in_a_relaxed_mode_a_stopped_server_loses_no_step_and_a_killed_one_causes_a_rewind(start_server, sync):
    server = start_server('[checkpoints]\ninterval = "1h"')
    run = server.train(3, param_servers={"count": 2}, sync=sync, validation=None, max_steps_per_second=20)
    run.until_step(5)
    assert run.call("DELETE", "param-servers/1")["state"] in ("leaving", "removed")
    os.kill(run.until_param_servers(2, 3)[0]["pid"], signal.SIGTERM)
    run.until_param_servers(2, 4)
    assert [each["reason"] for each in run.param_servers("removed")] == [
        "it was stopped on request",
        "it was told to stop by a signal",
    ]
    step = run.until_step(run.view()["step"] + 5)["step"]
    assert run.items("events", types="rewound") == []
    run.call("DELETE", "param-servers/3", force=True)
    assert run.finish()["samples_seen"] == 80 * ROWS
    (rewound,) = run.items("events", types="rewound")
    assert 5 <= rewound["step"] < step


@pytest.mark.parametrize("command", ["stop", "pause"])
def test_a_stop_or_a_pause_keeps_every_step_although_a_server_is_lost_while_it_is_saved(start_server, command):
    server = start_server('[timeouts]\nheartbeat = "200ms"\neviction = "3s"\n[checkpoints]\ninterval = "1h"')
    run = server.train(param_servers={"count": 2}, validation=None, max_steps_per_second=20)
    run.until_step(5)
    os.kill(run.param_servers()[0]["pid"], signal.SIGSTOP)
    step = run.call("POST", command)["step"]
    if command == "pause":
        assert until(lambda: run.items("checkpoints"), "a checkpoint")[0]["step"] == step
        run.call("POST", "stop")
    baseline_run = server.train(validation=None, max_steps=step).finish()
    assert step >= 5 and run.view(wait=60)["weights_sha256"] == baseline_run["weights_sha256"]


def test_a_missing_server_is_waited_for_with_a_reason_and_a_timeout(start_server):
    run = start_server('[timeouts]\nparam_server = "2s"').train(param_servers=MANUAL)
    view = run.view(wait=60)
    assert view["state"] == "failed" and "0 of its 1 parameter servers after waiting 2s" in view["reason"]
    assert any("fails after 2s" in (event["reason"] or "") for event in run.items("events", types="state"))


def test_a_server_started_by_hand_outlives_a_restart_and_one_too_many_is_refused(server, short_baseline):
    run = server.train_short(param_servers=MANUAL, pause_at_step=30)
    param_server = server.start_param_server(run)
    run.until_state("paused")
    for other, count in ((run, 1), (server.train_short(pause_at_step=0), 0)):
        other.until_state("paused")
        other.until_param_servers(1)
        extra = server.start_param_server(other)
        assert f"param_servers.count is {count}" in extra.communicate()[0] and extra.returncode == 1
    assert server.http.delete(f"{other.path}/param-servers/0").status_code == 409
    assert server.http.delete(f"{run.path}/param-servers/9").status_code == 404
    assert server.stop() == 0
    server.start()
    assert final_outcome(run) == short_baseline and param_server.wait() == 0
    assert [each["pid"] for each in run.param_servers()] == [param_server.pid] * 2


def test_sigterm_to_every_process_at_once_loses_no_step(start_server):
    server = start_server('[checkpoints]\ninterval = "1h"')
    run = server.train_short(2, "process", param_servers={"count": 2}, reproducible=False, max_steps_per_second=20)
    run.until_step(5)
    children = server.children()
    for child in children:
        child.terminate()
    assert server.stop() == 0 and not any(map(is_alive, children))
    server.start()
    run.finish()
    assert run.items("events", types="rewound") == []


def test_a_worker_that_cannot_reach_a_server_names_its_address(start_server):
    server = start_server(QUICK_EVICTION)
    nowhere = f"http://{free_address()}"
    run = server.train(1, param_servers=MANUAL, parallel={"fault_tolerance": {"retries": 0}})
    server.start_param_server(run, "--advertise", nowhere)
    reason = run.until(lambda view: "in a row" in view["reason"] if view["reason"] else None, "giving up")["reason"]
    assert nowhere in reason and "--advertise" in reason


def test_a_servers_port_needs_the_token_and_its_own_origin(server):
    run = server.train(param_servers={"count": 1}, pause_at_step=1)
    port = httpx.URL(run.until_param_servers(1)[0]["url"]).port
    url = f"http://127.0.0.1:{port}/api/v1{run.path}/slice?server=1&worker=9"
    attempts = [{}, {"Authorization": "Bearer wrong"}, server.headers | {"Origin": "http://evil.test"}, server.headers]
    assert [httpx.get(url, headers=headers, trust_env=False).status_code for headers in attempts] == [
        401,
        401,
        403,
        426,
    ]


@pytest.mark.parametrize("servers", [0, 2])
def test_each_block_shows_its_step_its_priority_and_its_missing_shards(start_server, servers):
    server = start_server('[timeouts]\nsteal = "1m"')
    run = server.train_short(1, param_servers={"count": servers}, pause_at_step=10)
    run.until_state("paused")
    idle = run.items("blocks")
    assert [(block["name"], block["priority"], block["step"], block["expected"]) for block in idle] == [
        (f"{2 * layer}/0", layer, 10, 0) for layer in range(3)
    ]
    assert sum(block["size"] for block in idle) == PARAMETERS
    assert run.call("GET", "blocks", after=2, limit=1, order="newest") == {"items": [idle[1]], "next": 1}

    frozen_worker = server.start_worker(run)
    run.until_world_size(2)
    frozen_worker.send_signal(signal.SIGSTOP)
    run.call("POST", "resume")
    until(
        lambda: all((block["expected"], block["received"]) == (8, 4) for block in run.items("blocks")), "half of each"
    )
    frozen_worker.send_signal(signal.SIGCONT)
    last = run.finish()["step"]
    assert run.items("blocks") == [block | {"step": last} for block in idle]


@pytest.mark.parametrize("optimizer", [{"type": "sgd", "lr": 1e12}, {"type": "sgd", "lr": 1e38, "weight_decay": 100}])
def test_a_rate_far_too_high_fails_the_run_on_servers_and_keeps_finite_weights(server, optimizer):
    run = server.train(3, optimizer=optimizer, param_servers={"count": 2})
    view = run.view(wait=60)
    assert view["state"] == "failed" and "diverged" in view["reason"]
    assert all(np.isfinite(tensor).all() for tensor in load(run.model()).values())


def test_a_live_run_on_servers_gives_its_model_and_a_checkpoint(server):
    runs = [server.train(param_servers={"count": count}, pause_at_step=30) for count in (0, 2)]
    for run in runs:
        assert run.until_step(30) and run.call("POST", "checkpoints")["step"] == 30
    assert runs[0].model() == runs[1].model() and runs[0].model(at="best") == runs[1].model(at="best")
    assert len({run.call("POST", "stop")["weights_sha256"] for run in runs}) == 1


@pytest.mark.parametrize("route", ["model.safetensors", "checkpoints"])
def test_a_request_for_the_state_waits_for_a_lost_server_and_the_steps_to_be_repeated(server, route):
    run = server.train(param_servers={"count": 2, "provider": "manual"}, validation=None, max_steps_per_second=25)
    victim = server.start_param_server(run)
    server.start_param_server(run)
    run.until_step(10)
    run.call("PUT", "pace", {"max_steps_per_second": 0.001})
    victim.kill()
    step = run.until(lambda view: "repeating" in (view["reason"] or ""), "the loss")["step"]
    # The run then repeats its steps, and takes no new one.
    run.call("POST", "pause")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(server.http.request, "POST" if route == "checkpoints" else "GET", f"{run.path}/{route}")
        server.start_param_server(run)
        answer = asking.result().raise_for_status()
    if route == "checkpoints":
        assert answer.json()["step"] >= step
    else:
        baseline_run = server.train(validation=None, max_steps=step)
        assert baseline_run.finish() and answer.content == baseline_run.model()


@pytest.mark.parametrize("fault", ["short", "unknown block"])
def test_a_server_whose_state_does_not_fit_is_dropped_and_the_run_goes_on(server, short_baseline, fault):
    def tamper(message, tensors):
        if "State" in message and fault == "short":
            del tensors[len(tensors) // 2 :]
        elif "State" in message:
            message["State"]["block"] = 1000

    run = server.train_short(param_servers={"count": 1, "provider": "manual"}, pause_at_step=5)
    with Forwarder(server.address, tamper) as forwarder:
        faulty = server.start_process([server.program, "param-server", "--join", forwarder.url, "--run", run.id])
        until(lambda: run.view()["state"] == "failed" or run.param_servers("failed"), "it to be dropped")
        faulty.kill()
    assert "does not fit" in run.param_servers("failed")[0]["reason"]
    until(lambda: not run.param_servers("active"), "its place to be free")
    server.start_param_server(run)
    assert final_outcome(run) == short_baseline
