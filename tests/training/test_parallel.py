"""The `parallel` section, key by key, and the server's bounds on all runs together."""

import os
import signal
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from harness.forwarder import Forwarder
from harness.standard import SHORT_EPOCHS, SPEC, final_outcome
from harness.waiting import until

# This takes 1.5 GFLOP a step, and has 2 MB of weights.
LARGE = {"model": {"hidden": [700, 700]}, "batch_size": 500}
MACHINE = {"cores": 4, "cache_bytes": 1 << 30, "numa_nodes": [[0, 1], [2, 3]]}


def create(server, parallel, **changes):
    return server.create(SPEC | server.data | {"parallel": parallel, "pause_at_step": 0} | changes)


def refusal(server, parallel, **changes):
    response = server.http.post("/runs", json=SPEC | server.data | {"parallel": parallel} | changes)
    assert response.status_code == 422
    return response.json()["detail"]


def choices(run):
    return {choice["key"]: choice for choice in run.view()["choices"]}


def test_defaults_come_from_the_machine_and_the_run_says_so(server):
    machine = server.call("GET", "/hardware")
    chosen = choices(create(server, {}))
    assert chosen["parallel.hardware.cores"]["value"] == machine["cores"]
    assert chosen["parallel.memory.limit_bytes"]["value"] == machine["memory_bytes"]
    assert chosen["workers.count"]["value"] == 1 and "MFLOP" in chosen["parallel.strategy"]["reason"]
    assert all(choice["reason"] for choice in chosen.values())
    assert "parallel.hardware.cores" not in choices(create(server, {"hardware": {"cores": 1}}))


def test_a_strategy_fills_in_only_what_the_workers_section_omits(server):
    cases = [
        ("adaptive", {}, {}, (4, "thread", 1)),
        ("adaptive", {"cache_bytes": 1 << 20}, {}, (2, "thread", 2)),
        ("adaptive", {"cores": 16}, {}, (2, "thread", 8)),
        ("adaptive", {"memory_bytes": 90 << 20}, {}, (2, "thread", 2)),
        ("cpu_simd", {"cores": 16}, {}, (8, "thread", 1)),
        ("cpu_simd", {}, {"max": 3}, (3, "thread", 1)),
        ("cpu_optimal", {"numa_nodes": [[0]]}, {}, (1, "thread", 4)),
        ("cpu_optimal", {}, {"count": 4, "provider": "process"}, (4, "process", 1)),
        ("distributed", {}, {"threads": 2}, (2, "process", 2)),
    ]
    for strategy, hardware, workers, (count, provider, threads) in cases:
        spec = LARGE | {"id": "same", "workers": workers}
        run = create(server, {"strategy": strategy, "hardware": MACHINE | hardware}, **spec)
        started = [(worker["provider"], worker["threads"]) for worker in run.until_world_size(count)]
        assert started == [(provider, threads)] * len(run.workers()), (strategy, hardware, choices(run))
        assert not {f"workers.{key}" for key in workers} & choices(run).keys()
        assert (run.view()["spec"]["batch_size"], run.view()["spec"]["shards"]) == (500, 8)
        assert create(server, {"strategy": strategy, "hardware": MACHINE | hardware}, **spec).view()["step"] == 0
        run.call("POST", "stop")
        server.call("DELETE", run.path)


def test_threads_within_a_worker_do_not_change_the_model(server):
    spec = LARGE | {"epochs": 2, "validation": None}
    alone = server.train(1, **spec)
    run = server.train(1, "manual", pause_at_step=0, **spec)
    worker = psutil.Process(server.start_worker(run, "--threads", "3").pid)
    assert run.until_world_size(1)[0]["threads"] == 3 and worker.num_threads() >= 4
    assert run.finish()["weights_sha256"] == alone.finish()["weights_sha256"]


def test_the_memory_limit_refuses_what_would_pass_it_and_holds_for_what_it_admits(server):
    limit = {"memory": {"limit_bytes": 100 << 20}}
    assert "limit_bytes allows 100" in refusal(server, limit, workers={"count": 8}, **LARGE)
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    run = create(server, limit, workers={"count": 2}, **LARGE)
    run.advance(3)
    assert process.memory_info().rss - before < 100 << 20
    assert "limit_bytes" in server.http.put(f"{run.path}/scale", json={"workers": 8}).json()["detail"]
    assert len(run.workers()) == 2


@pytest.mark.parametrize("data", ["mapped", "resident"])
def test_resident_data_is_locked_in_memory(server, data):
    run = create(server, {"memory": {"data": data}}, workers={"provider": "process"})
    status = Path(f"/proc/{run.until_world_size(1)[0]['pid']}/status").read_text()
    assert (int(status.split("VmLck:")[1].split()[0]) > 0) == (data == "resident")


def test_the_buffer_pool_keeps_no_more_than_its_size(server, baseline):
    for size in (0, 20_000):
        run = server.train(parallel={"memory": {"buffer_pool_bytes": size}})
        assert final_outcome(run) == baseline and size / 4 <= run.param_servers()[0]["stats"]["pool_bytes"] <= size


@pytest.mark.parametrize(("limit", "key"), [("threads = 3", "limits.threads"), ('memory = "120MiB"', "limits.memory")])
def test_past_the_servers_bounds_a_run_waits_its_turn_and_says_why(start_server, limit, key):
    server = start_server(f"[limits]\n{limit}")
    spec = LARGE | {"epochs": 2}
    first = server.train(2, min=2, max_steps_per_second=0.01, **spec)
    first.until_world_size(2)
    second = server.train(2, min=2, **spec)
    second.until(lambda view: view["state"] == "waiting" and key in view["reason"], "the reason")
    assert second.workers() == [] and key in refusal(server, {}, workers={"count": 8}, **spec)
    assert key in server.http.put(f"{first.path}/scale", json={"workers": 8}).json()["detail"]
    assert first.finish()["weights_sha256"] == second.finish()["weights_sha256"]


def test_balancing_makes_a_slow_joiner_a_spare_and_keeps_the_model(start_server, baseline):
    server = start_server('[timeouts]\nsteal = "1m"')
    run = server.train(2, "manual", parallel={"optimization": {"load_balancing": True}})
    server.start_worker(run)
    run.until_worker(1, "active")
    with Forwarder(server.address, bytes_per_second=200_000) as slow:
        server.start_worker(run, url=slow.url)
        assert final_outcome(run) == baseline
    last = run.items("snapshots")[-1]
    assert last["cause"] == "rebalance" and [share["end"] for share in last["shard_assignment"]] == [8, 8]
    detail = refusal(server, {"optimization": {"load_balancing": True}}, sync={"type": "async"})
    assert "load_balancing" in detail and "sync.type" in detail


def test_without_stealing_a_step_waits_for_a_frozen_member(server, short_baseline):
    run = server.train_short(2, "process", parallel={"optimization": {"work_stealing": False}}, pause_at_step=10)
    run.until_state("paused")
    os.kill(pid := run.workers()[0]["pid"], signal.SIGSTOP)
    run.call("POST", "resume")
    assert run.until(lambda view: "work_stealing is off" in (view["reason"] or ""), "a stall")["step"] == 10
    os.kill(pid, signal.SIGCONT)
    assert final_outcome(run) == short_baseline


@pytest.mark.parametrize("pinning", ["none", "cores", "numa"])
def test_pinned_workers_keep_to_their_cores_or_nodes(server, pinning):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    parallel = {"hardware": {"numa_nodes": [cpus]}, "optimization": {"pinning": pinning}}

    def affinity(worker):
        tasks = Path(f"/proc/{worker['pid']}/task").iterdir()
        (task,) = [task for task in tasks if (task / "comm").read_text().startswith("worker-")]
        return sorted(os.sched_getaffinity(int(task.name)))

    found = sorted(
        map(affinity, create(server, parallel, workers={"count": 2, "provider": "process"}).until_world_size(2))
    )
    expected = {"none": [sorted(os.sched_getaffinity(0))] * 2, "cores": [cpus[:1], cpus[-1:]], "numa": [cpus] * 2}
    assert found == expected[pinning]
    detail = refusal(server, {"hardware": {"numa_nodes": [[9999]]}, "optimization": {"pinning": "numa"}})
    assert "pinning" in detail and "numa_nodes" in detail


def seconds_between(events):
    times = [datetime.fromisoformat(event["time"]) for event in events]
    return [(later - earlier).total_seconds() for earlier, later in pairwise(times)]


def test_the_monitoring_and_checkpoint_intervals_are_the_specs(start_server):
    server = start_server('[checkpoints]\ninterval = "1h"')
    quick = {"optimization": {"monitoring_interval_seconds": 0.05}}
    quick["fault_tolerance"] = {"checkpoint_interval_seconds": 0.05}
    slow = {"optimization": {"monitoring_interval_seconds": 3600}}
    often, seldom = (server.train(1, parallel=parallel, max_steps_per_second=10) for parallel in (quick, slow))
    for run in (often, seldom):
        run.until_step(25)
    assert (
        len(often.items("events", types="checkpoint")) > 1
        and min(seconds_between(often.items("workers/1/stats"))) < 0.9
    )
    assert seldom.items("events", types="checkpoint,worker_stats") == []


def test_the_health_check_interval_sets_the_silence_that_evicts(server):
    run = create(server, {"fault_tolerance": {"health_check_interval_seconds": 0.2}}, workers={"provider": "process"})
    os.kill(run.until_world_size(1)[0]["pid"], signal.SIGSTOP)
    run.until_worker(1, "failed", "no heartbeat for 2s")


@pytest.mark.parametrize("retries", [0, 2])
def test_retries_bound_how_often_a_failing_worker_or_server_is_started(server, retries):
    parallel = {"fault_tolerance": {"retries": retries}}
    run = create(server, parallel, workers={"provider": "process"}, param_servers={"count": 1}, epochs=SHORT_EPOCHS)
    for attempt in range(1, retries + 2):
        os.kill(run.until_worker(attempt, "active")["pid"], signal.SIGKILL)
        os.kill(run.until_param_servers(1, attempt)[0]["pid"], signal.SIGKILL)

    def gave_up(what):
        return any(f"process {what} failed {retries + 1} times" in warning for warning in run.view()["warnings"])

    until(lambda: gave_up("workers") and gave_up("parameter servers"), "both warnings")
    assert len(run.workers()) == len(run.param_servers()) == retries + 1
    run.finish()


def test_a_run_that_waits_for_lost_workers_goes_on_with_a_replacement_or_on_resume(server, baseline):
    run = server.train(3, "manual", parallel={"fault_tolerance": {"on_worker_loss": "wait"}}, max_steps_per_second=10)
    workers = [server.start_worker(run) for _ in range(3)]
    step = 0
    for victim, remedy in zip(
        workers, (lambda: server.start_worker(run), lambda: run.call("POST", "resume")), strict=False
    ):
        run.until_step(step + 2)
        victim.kill()
        view = run.until_state("waiting")
        assert "2 of its 3 workers" in view["reason"] and "on_worker_loss" in view["reason"]
        step = view["step"]
        remedy()
    run.until_step(step + 2)
    assert final_outcome(run) == baseline
