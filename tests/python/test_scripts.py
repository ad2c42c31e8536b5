"""Scripts that call `shoal.fit`, as processes that come and go."""

import contextlib
import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

import shoal
from harness.config import providers_config
from harness.scripts import SMALL, create_external_run, start_locally, start_script, wait_for_output
from harness.server import is_alive
from harness.standard import StandardServer
from harness.waiting import until

pytestmark = pytest.mark.pytorch


def start_small(run, **changes):
    return start_script(run, SMALL, json.dumps(changes))


def fit_result(script):
    return json.loads(wait_for_output(script).splitlines()[-1])


@pytest.fixture(scope="module")
def baseline_hash(tmp_path_factory):
    """The small script's hash on one worker, with no faults."""
    with StandardServer(tmp_path_factory.mktemp("alone")) as server:
        return fit_result(start_small(create_external_run(server)))["weights_sha256"]


def test_a_row_that_always_raises_fails_the_run_with_its_traceback_and_starts_no_more_workers(start_server):
    server = start_server(
        providers_config(script={"type": "process", "command": [sys.executable, str(SMALL), '{"raises": 77}']})
    )
    run = create_external_run(server, workers={"provider": "script", "count": 1}, pause_at_step=0)
    script = start_small(run, raises=77)
    run.until_world_size(2)
    run.call("POST", "resume")
    reason = run.until_state("failed")["reason"]
    assert "in __getitem__" in reason and "KeyError: 'row 77 is <b>torn</b>'" in reason
    assert re.search(r"RunFailed: .*torn", wait_for_output(script, 1), re.DOTALL)
    # The provider's worker is replaced if it is the first to raise.
    assert len(run.workers()) <= 3


def test_a_worker_that_alone_raises_is_dropped_and_its_traceback_is_kept(server, baseline_hash):
    run = create_external_run(server, pause_at_step=0)
    start_small(run)
    run.until_world_size(1)
    # The last shard of the first batch is the second worker's.
    failing = start_small(run, raises=shoal.row_order(203, 0, 0)[20])
    run.until_world_size(2)
    assert run.finish()["weights_sha256"] == baseline_hash
    assert "torn" in run.until_worker(2, "failed")["reason"] and "torn" in wait_for_output(failing, 1)
    assert "in __getitem__" in json.dumps(run.call("GET", "workers/2/logs"))


def test_a_joiner_that_differs_is_refused_with_the_difference(server, baseline_hash):
    run = create_external_run(server, pause_at_step=3)
    start_small(run)
    run.until_step(3)
    differences = {
        "the tensor frozen.weight is torch.float32 [17, 6] here, and torch.float32 [16, 6] in the run": {"width": 17},
        "the length of the training set is 204 here, and 203 in the run": {"rows": 204},
        "the checksum of some rows of the training set": {"data_seed": 1},
        "'lr': 0.01": {"lr": 0.01},
    }
    for difference, script in [
        (difference, start_small(run, **changes)) for difference, changes in differences.items()
    ]:
        assert difference in wait_for_output(script, 1)
        until(lambda named=difference: any(named in each["reason"] for each in run.workers("failed")), "its row")
    assert run.finish()["weights_sha256"] == baseline_hash


def test_another_thread_count_clears_reproducible_and_says_why(server):
    run = create_external_run(server, pause_at_step=3)
    start_small(run)
    run.until_step(3)
    start_small(run, threads=2)
    run.until_world_size(2)
    view = run.finish()
    assert not view["reproducible"] and "threads=2" in str(view["warnings"])


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 0), (signal.SIGHUP, 0)]
)
def test_a_signal_drains_a_script(server, baseline_hash, signal_number, status):
    run = create_external_run(server, pause_at_step=1)
    scripts = [start_small(run), start_small(run)]
    run.until_world_size(2)
    run.advance(20, lambda: scripts[0].send_signal(signal_number))
    wait_for_output(scripts[0], status)
    assert sorted(worker["state"] for worker in run.workers()) == ["active", "removed"]
    assert run.finish()["weights_sha256"] == fit_result(scripts[1])["weights_sha256"] == baseline_hash


def test_a_provider_starts_the_script_and_the_run_outlives_its_server(start_server, baseline_hash):
    server = start_server(providers_config(script={"type": "process", "command": [sys.executable, str(SMALL), "{}"]}))
    run = create_external_run(server, workers={"provider": "script", "count": 1}, pause_at_step=10)
    run.until_step(10)
    run.call("POST", "workers")
    run.until_world_size(2)
    manual_worker = start_small(run)
    run.until_world_size(3)
    run.call("POST", "checkpoints")
    run.advance(7)
    server.stop(signal.SIGKILL)
    server.start()
    run.until_world_size(3)
    assert run.finish()["weights_sha256"] == fit_result(manual_worker)["weights_sha256"] == baseline_hash
    until(lambda: not any(map(is_alive, server.children())), "the launched scripts to exit")


def test_shoals_own_workers_and_routes_say_that_the_model_is_a_scripts(server):
    run = create_external_run(server, pause_at_step=1)
    run.until(lambda view: "script" in view["reason"], "its reason")
    assert server.http.get(f"{run.path}/origin").status_code == 409
    assert server.http.put(f"{run.path}/origin", content=b"no tensors").status_code == 422
    start_small(run)
    run.until_step(1)
    assert "script" in wait_for_output(server.start_worker(run), 1)
    refusals = [
        server.http.put(f"{run.path}/origin", content=server.http.get(f"{run.path}/origin").content),
        server.http.post(f"{run.path}/workers", json={"provider": "thread"}),
        server.http.post(f"{run.path}/predict", json={"rows": [{"x": 1}]}),
        server.http.get(f"{run.path}/model.zip"),
    ]
    for each in refusals:
        assert each.status_code in (409, 422) and "script" in each.json()["detail"], each.text


def test_without_a_server_fit_serves_starts_copies_and_resumes_after_a_kill(tmp_path, baseline_hash):
    (tmp_path / "data").mkdir()

    @contextlib.contextmanager
    def serving_script():
        changes = {"run": "mine", "workers": 2, "spec": {"pause_at_step": 10}, "chdir": "data"}
        with start_locally(tmp_path, sys.executable, SMALL, json.dumps(changes), stderr=subprocess.PIPE) as host:
            try:
                url, token = re.search(r"(http://\S+)/#/runs/mine\?token=(\w+)", host.stderr.readline()).groups()
                with shoal.Client(url, token) as client:
                    until(
                        lambda: any(run["step"] == 10 and run["world_size"] == 2 for run in client.items("runs")),
                        "both",
                    )
                    others = psutil.Process(host.pid).children(recursive=True)
                    yield host, client
            finally:
                host.kill()
        until(lambda: not any(map(is_alive, others)), "the server and the copy to exit")

    with serving_script() as (host, client):
        client.request("POST", "runs/mine/checkpoints")
    with serving_script() as (host, client):
        client.resume("mine")
        assert fit_result(host).items() >= {"weights_sha256": baseline_hash, "is_main": True}.items()
    assert list(tmp_path.rglob("*")) == [tmp_path / "data"]
