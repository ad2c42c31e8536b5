"""A run's `pause_at_step`, and the metrics' counters through rewinds and after a run's end."""

import re
import signal

import pytest


def test_a_run_shows_where_it_will_pause_and_a_resume_lifts_that(server):
    run = server.train(pause_at_step=500, max_steps_per_second=0.001)
    assert run.view()["pause_at_step"] == 500
    run.call("POST", "pause")
    assert run.call("POST", "resume")["pause_at_step"] == 500
    assert run.call("POST", "resume", {"until_step": None})["pause_at_step"] is None
    assert run.call("POST", "resume")["pause_at_step"] is None

    assert run.call("POST", "resume", {"until_step": 100})["pause_at_step"] == 100
    run.call("POST", "pause")
    server.stop(signal.SIGKILL)
    assert server.start().call("GET", run.path)["pause_at_step"] == 100
    assert run.call("POST", "resume")["pause_at_step"] is None
    run.call("PUT", "pace", {"max_steps_per_second": None})
    assert run.until_state("completed")["step"] > 500


def counters(server):
    text = server.http.get(f"{server.url}/metrics").text
    return {name: float(value) for name, value in re.findall(r"^shoal_(\w+_total\S*) (\S+)$", text, re.MULTILINE)}


@pytest.mark.parametrize("lost", ["parameter server", "server"])
def test_counters_do_not_fall_when_a_run_is_rewound(start_server, lost):
    server = start_server('[checkpoints]\ninterval = "1h"')
    run = server.train(reproducible=False, validation=None, param_servers={"count": 1}, max_steps_per_second=25)
    run.until_step(20)
    run.call("PUT", "pace", {"max_steps_per_second": 0.001})
    before = counters(server)
    if lost == "server":
        server.stop(signal.SIGKILL)
        server.start()
    else:
        run.call("DELETE", "param-servers/1", force=True)
    run.until(lambda view: view["step"] < 20, "the rewind")
    after = counters(server)
    assert before[f'run_steps_total{{run="{run.id}"}}'] >= 20
    assert [name for name, value in before.items() if after[name] < value] == []


def test_ended_runs_are_counted_by_state_even_after_a_deletion_and_a_restart(server):
    completed = server.train(epochs=1)
    stopped = server.train(pause_at_step=1)
    server.train(optimizer={"type": "sgd", "lr": 1e30}).until_state("failed")
    completed.finish()
    stopped.call("POST", "stop")
    server.call("DELETE", stopped.path)
    expected = {f'runs_ended_total{{state="{state}"}}': 1 for state in ("completed", "stopped", "failed")}
    assert counters(server) == expected == counters(server.restart())
