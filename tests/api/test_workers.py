"""Adding, removing and inspecting workers, including those that are started by hand."""

import os
import resource
import shutil
import signal

import psutil
import pytest

from harness.data import blobs_csv
from harness.forwarder import Forwarder
from harness.server import binary, is_alive
from harness.standard import final_outcome
from harness.waiting import until


def test_min_and_max_bound_every_way_of_resizing(server):
    run = server.train(workers={"count": 2, "min": 2, "max": 3}, pause_at_step=1)
    run.until_world_size(2)
    refusals = [
        (server.http.delete(f"{run.path}/workers/1"), "workers.min"),
        (server.http.delete(f"{run.path}/workers/1?force=true"), "workers.min"),
        (server.http.put(f"{run.path}/scale", json={"workers": 1}), "workers.min"),
        (server.http.put(f"{run.path}/scale", json={"workers": 4}), "workers.max"),
    ]
    assert server.http.post(f"{run.path}/workers").status_code == 201
    refusals.append((server.http.post(f"{run.path}/workers"), "workers.max"))
    for response, cause in refusals:
        assert response.status_code == 409 and cause in response.json()["detail"]
    extra = server.start_worker(run)
    assert "workers.max" in extra.communicate()[0] and extra.returncode == 1
    run.until_world_size(3)
    assert len(run.items("snapshots")) == 3


def test_scale_grows_the_specs_pool_drains_the_newest_and_is_safe_to_repeat(server):
    run = server.train(1, "process", pause_at_step=1)
    for total in (4, 4, 2, 2):
        assert server.http.put(f"{run.path}/scale", json={"workers": total}).status_code == 202
        run.until_world_size(total)
    rows = [(worker["provider"], worker["state"], worker["partition"]) for worker in run.workers()]
    halves = [("process", "active", {"start": start, "end": start + 4}) for start in (0, 4)]
    assert rows == halves + [("process", "removed", None)] * 2
    until(lambda: len(server.children()) == 2, "the removed processes to exit")


def test_statistics_are_stored_each_second_and_at_the_end(server):
    run = server.train(2, "process", max_steps_per_second=50, epochs=200)
    until(lambda: len(run.items("workers/1/stats")) >= 3, "three samples")
    stopped = run.call("POST", "stop")
    worker = run.workers()[0]
    samples = run.items("workers/1/stats")
    assert {key: samples[-1][key] for key in worker["stats"]} == worker["stats"]
    assert all(value > 0 for value in worker["stats"].values()) and 0 < worker["parameter_version"] <= stopped["step"]
    counts = [sample["samples_processed"] for sample in samples]
    assert counts == sorted(counts) and counts[0] < counts[-1]
    assert len(samples) <= stopped["training_seconds"] + 3


def test_a_worker_started_by_hand_fetches_once_and_exits_with_0_when_removed(server, short_baseline):
    run = server.train_short(1, "manual", pause_at_step=10)
    assert f"shoal worker --join URL --run {run.id}" in run.until(lambda view: "shoal" in view["reason"], "")["reason"]
    with Forwarder(server.address) as forwarder:
        first = server.start_worker(run, url=forwarder.url)
        assert run.until_world_size(1)[0]["pid"] == first.pid
        second = server.start_worker(run, url=forwarder.url)
        run.until_world_size(2)
        assert sum(b"/file " in request for request in forwarder.requests) == 2
        until(lambda: any("found in the cache" in line for line in run.call("GET", "workers/2/logs")["items"]), "a log")
        run.advance(20, lambda: run.call("DELETE", "workers/1"))
        assert "removed on request" in first.communicate()[0] and first.returncode == 0
        assert final_outcome(run) == short_baseline
        assert second.wait() == 0
    assert len(run.workers()) == 2


def test_the_cache_drops_the_least_recently_used_past_its_limit(server):
    sizes = []
    hashes = []
    for seed in (5, 6, 5, 7):
        dataset = server.call("GET", f"/datasets/{server.upload(blobs_csv(300, seed))}")
        run = server.train(1, "manual", dataset=dataset["id"], validation=None, epochs=1)
        assert server.start_worker(run, "--cache-limit", f"{2 * dataset['bytes']}B").wait() == 0
        sizes.append(len(list((server.folder / "cache").iterdir())))
        hashes.append(dataset["sha256"])
    assert sizes == [1, 2, 2, 2]
    assert {path.stem for path in (server.folder / "cache").iterdir()} == {hashes[0], hashes[3]}


def test_a_worker_that_cannot_join_says_why(server):
    run = server.train(1, "manual")
    with Forwarder(server.address) as closed:
        pass
    worker = server.start_worker(run, url=closed.url)
    assert f"cannot reach {closed.url}" in worker.communicate()[0] and worker.returncode == 1
    server.token = "another"
    worker = server.start_worker(run)
    assert "the token is not this server's" in worker.communicate()[0] and worker.returncode == 1


def test_a_joiner_with_another_protocol_is_refused_with_both_versions(server):
    run = server.train(1, "manual")
    detail = server.http.get(f"{run.path}/link", params={"protocol": 999, "whatever": "it sends"}).json()["detail"]
    assert "speaks protocol 999" in detail and "server protocol 10" in detail
    assert run.workers() == []


def test_a_joiner_with_other_arithmetic_clears_reproducible(server):
    def other_arithmetic(message, _):
        if "Ready" in message:
            message["Ready"]["fingerprint"] ^= 1

    run = server.train_short(1, pause_at_step=1)
    with Forwarder(server.address, other_arithmetic) as forwarder:
        server.start_worker(run, url=forwarder.url)
        run.until_world_size(2)
        view = run.finish()
    assert not view["reproducible"] and "arithmetic of worker 2 differs" in view["warnings"][0]


def test_a_workers_log_keeps_only_its_last_200_lines_and_clips_each_to_1000_bytes(server):
    def add_log_lines(message, _):
        if "Ready" in message:
            return [{"Log": f"{number:03}" + "é" * 5000} for number in range(250)]

    def whole_log():
        lines = run.call("GET", "workers/2/logs")["items"]
        return lines if any(line.startswith("249") for line in lines) else None

    run = server.train(1, pause_at_step=1)
    run.until_state("paused")
    with Forwarder(server.address, add_log_lines) as forwarder:
        server.start_worker(run, url=forwarder.url)
        run.until_world_size(2)
        # An é has two bytes, so a 499th would end at byte 1001.
        assert until(whole_log, "the last line") == [f"{number:03}" + "é" * 498 for number in range(50, 250)]


def test_a_pool_that_keeps_failing_backs_off_gives_up_and_says_why(start_server, tmp_path):
    program = tmp_path / "shoal"
    # The server starts its workers from its own path, which a symbolic link would not change.
    try:
        program.hardlink_to(binary())
    except OSError:
        shutil.copy(binary(), program)
    server = start_server(program=program)
    program.rename(tmp_path / "aside")
    program.write_text("#!/bin/sh\nseq 1000 >&2\necho cannot start >&2\nexit 3\n")
    program.chmod(0o755)

    run = server.train_short(2, "process")
    reason = run.until(lambda view: "6 times in a row" in view["reason"], "the pool to give up")["reason"]
    assert "exit status: 3" in reason and "cannot start" in reason
    until(lambda: not run.workers("pending"), "the last attempt to fail")
    assert len(run.workers("failed")) == 12
    lines = run.call("GET", "workers/1/logs")["items"]
    assert (len(lines), lines[-2:]) == (200, ["1000", "cannot start"])

    (tmp_path / "aside").replace(program)
    run.finish()


@pytest.mark.parametrize("provider", ["thread", "process"])
def test_an_ended_run_holds_no_thread_mapping_or_socket(server, provider):
    process = psutil.Process(server.process.pid)
    run = server.train_short(3, provider, pause_at_step=30)
    manual_worker = server.start_worker(run)
    frozen = next(worker["pid"] for worker in reversed(run.until_world_size(4)) if worker["pid"])
    run.until_state("paused")
    os.kill(frozen, signal.SIGSTOP)
    children = server.children()
    run.finish()

    def held_resources():
        threads = [(psutil.Process(thread.id).name()) for thread in process.threads()]
        return (
            [name for name in threads if name.startswith(("run-", "worker-"))]
            + [mapping.path for mapping in process.memory_maps() if mapping.path.endswith(".shoal")]
            + [link for link in process.net_connections() if link.raddr][1:]
            + [child for child in children if is_alive(child)]
        )

    until(lambda: not held_resources(), "the run to let go of everything")
    manual_worker.send_signal(signal.SIGCONT)
    assert manual_worker.wait() == 0


def test_a_worker_whose_download_keeps_breaking_gives_up_after_its_reconnect_time(server):
    run = server.train(1, "manual")
    os.truncate(server.state / "datasets" / f"{server.data['dataset']}.shoal", 100)
    worker = server.start_worker(run, "--reconnect", "1s")
    assert "gave up reconnecting" in worker.communicate()[0] and worker.returncode == 1
    assert 1 <= len(run.workers()) <= 7


def test_a_damaged_cache_is_fetched_again(server, short_baseline):
    assert server.start_worker(server.train(1, "manual", epochs=1)).wait() == 0
    for path in (server.folder / "cache").iterdir():
        with path.open("r+b") as cached:
            cached.seek(1000)
            cached.write(bytes(4))
    run = server.train_short(1, "manual")
    server.start_worker(run)
    assert final_outcome(run) == short_baseline


def test_64_worker_processes_all_compute_under_a_soft_limit_of_1024_files(start_server):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        server = start_server()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    spec = {"shards": 64, "batch_size": 128, "epochs": 10}
    run = server.train(64, "process", pause_at_step=0, **spec)
    run.until_world_size(64)
    assert run.finish()["weights_sha256"] == server.train(1, **spec).finish()["weights_sha256"]
    assert [(worker["state"], worker["stats"]["samples_processed"] > 0) for worker in run.workers()] == [
        ("removed", True)
    ] * 64


def test_a_workers_statistics_count_its_work(server):
    run = server.train(1, "process", max_steps=10, validation=None)
    view = run.finish()
    stats = run.workers()[0]["stats"]
    assert (stats["samples_processed"], stats["communication_rounds"]) == (390, 10)
    assert 0 < stats["compute_time_ms"] < 1000 * view["training_seconds"]


def test_each_ended_worker_says_how_it_left(server):
    run = server.train_short(4, "process", pause_at_step=5)
    workers = run.until_world_size(4)
    run.until_state("paused")
    assert {worker["departure"] for worker in workers} == {None}
    run.call("DELETE", "workers/1")
    run.call("DELETE", "workers/2", force=True)
    os.kill(workers[2]["pid"], signal.SIGKILL)
    run.until_worker(3, "failed")
    run.finish()
    assert [worker["departure"] for worker in run.workers()[:4]] == ["drained", "killed", "failed", "run_ended"]


def test_a_run_that_is_stopped_or_completes_goes_straight_to_its_end(server):
    stopped = server.train(1, max_steps_per_second=20)
    stopped.until_step(2)
    stopped.call("POST", "stop")
    completed = server.train(1, epochs=1)
    completed.finish()
    for run, end in ((stopped, "stopped"), (completed, "completed")):
        events = run.items("events", types="state,checkpoint")
        assert [event.get("state", event["type"]) for event in events[-3:]] == ["running", "checkpoint", end]
