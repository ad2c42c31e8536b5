"""What the server and a worker write to standard error, and how SHOAL_LOG changes that."""

import base64
import itertools
import re
import signal
from urllib.parse import quote

import pytest

from harness.commands import ANY_PORT, ENV, started
from harness.config import QUICK_EVICTION
from harness.waiting import TIMEOUT


@pytest.fixture(autouse=True)
def default_log_filter(monkeypatch):
    monkeypatch.delenv("SHOAL_LOG", raising=False)


def whole_log(server):
    """Stops the server first, so that no line is still to come."""
    assert server.stop() == 0
    return server.log()


def logged_values(log, message, run, field):
    """Returns the value of `field` in each line that has `message` and the run's id. Every such line must have it."""
    values = []
    for line in log.splitlines():
        if message in line and run.id in line:
            found = re.search(rf"\b{field}=(\w+)", line)
            assert found, line
            values.append(found[1])
    return values


def spellings(token):
    """Returns the forms in which a token's secret part may appear in a header, a URL or a WebSocket's subprotocol."""
    secret = token.rpartition(".")[2]
    assert len(secret) >= 12, "a short secret could appear in a log by chance"
    return {secret, quote(secret, safe=""), base64url(token)}


def base64url(token):
    return base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")


def test_each_change_of_a_runs_state_is_logged_once_with_the_runs_id(server):
    completed = server.train(1, id="to-complete", epochs=1, pause_at_step=5)
    stopped = server.train(1, id="to-stop", pause_at_step=5)
    failed = server.train(1, id="to-fail", optimizer={"type": "sgd", "lr": 1e30})
    completed.until_state("paused")
    completed.finish()
    stopped.until_state("paused")
    stopped.call("POST", "stop")
    stopped.until_state("stopped")
    failed.until_state("failed")
    runs = [completed, stopped, failed]
    recorded = [[event["state"] for event in run.items("events", types="state")] for run in runs]
    log = whole_log(server)

    for run, states in zip(runs, recorded, strict=True):
        # The history also has an event when only the reason changes, which is not a change of state.
        changes = [state for state, _ in itertools.groupby(states)]
        # Nor is the state in which the run was created, so its line is optional.
        assert logged_values(log, "state changed", run, "state") in (changes, changes[1:]), log
    assert logged_values(log, "state changed", completed, "state")[-4:] == ["running", "paused", "running", "completed"]
    assert all(any(run.id in line for run in runs) for line in log.splitlines() if "state changed" in line), log


def test_each_join_departure_and_eviction_is_logged_once_with_the_run_and_the_worker(start_server):
    server = start_server(QUICK_EVICTION)
    run = server.train(1, id="resized", pause_at_step=5)
    run.until_state("paused")
    run.call("POST", "workers")
    run.until_worker(2, "active")
    run.call("DELETE", "workers/2")
    run.until_worker(2, "removed")
    frozen_worker = server.start_worker(run)
    run.until_worker(3, "active")
    frozen_worker.send_signal(signal.SIGSTOP)
    run.until_worker(3, "failed", "evicted")
    log = whole_log(server)

    assert logged_values(log, "worker joined", run, "worker") == ["1", "2", "3"], log
    # Worker 1 stays until the shutdown, which may or may not count as its departure.
    assert logged_values(log, "worker left", run, "worker") in (["2"], ["2", "1"]), log
    assert logged_values(log, "worker evicted", run, "worker") == ["3"], log
    assert all("WARN" in line for line in log.splitlines() if "worker evicted" in line), log


def test_the_workers_and_parameter_servers_that_a_crash_loses_are_logged_at_the_restart(server):
    run = server.train(2, id="crashed", pause_at_step=5, param_servers={"count": 1, "provider": "process"})
    run.until_state("paused")
    # The response comes only once the workers' and the server's events are stored.
    run.call("POST", "checkpoints")
    server.stop(signal.SIGKILL)
    server.start()
    log = whole_log(server)

    assert logged_values(log, "worker failed", run, "worker") == ["1", "2"], log
    assert logged_values(log, "parameter server failed", run, "server") == ["1"], log


def test_what_a_new_run_waits_for_is_logged(server):
    run = server.train(1, id="stuck", param_servers={"count": 1, "provider": "manual"})
    run.until_worker(1, "active")
    log = whole_log(server)

    assert any(run.id in line and "0 of its 1 parameter servers" in line for line in log.splitlines()), log


@pytest.mark.parametrize("level", ["debug", "trace"])
def test_a_verbose_log_has_the_paths_of_requests_and_no_token(start_server, monkeypatch, tmp_path, level):
    monkeypatch.setenv("SHOAL_LOG", level)
    server = start_server()
    run = server.train(1, "process", epochs=1, pause_at_step=1)
    run.until_world_size(1)
    ticket = run.call("POST", "ticket")["ticket"]
    share = run.call("POST", "shares")
    read_token = server.call("GET", "/session")["read_token"]

    assert server.http.get(share["url"]).is_success
    for token in (server.token, read_token, share["token"]):
        headers = {"Authorization": f"Bearer {token}"}
        assert server.http.get(f"{run.path}/steps", headers=headers).is_success
        as_browser = {"additional_headers": {}, "subprotocols": ["shoal", f"shoal.token.{base64url(token)}"]}
        for options in ({"additional_headers": headers}, as_browser):
            with server.subscribe(f"{run.path}/stream?after=0", max_queue=None, **options) as stream:
                assert stream.recv(TIMEOUT)
        # A link that has lost its "#" on the way brings its token in the query.
        server.http.get(run.path, params={"token": token})

    # The output goes to a file, since a verbose worker would fill a pipe that nobody reads.
    worker_log = tmp_path / "workers.log"
    command = ["worker", "--join", server.url, "--run", run.id, "--cache-dir", str(tmp_path / "cache")]
    with (
        worker_log.open("a") as file,
        started(*command, env=server.env, stdout=file, stderr=file) as with_token,
        started(*command, env=server.env | {"SHOAL_TOKEN": ticket}, stdout=file, stderr=file) as with_ticket,
    ):
        run.until_world_size(3)
        run.finish()
        assert (with_token.wait(TIMEOUT), with_ticket.wait(TIMEOUT)) == (0, 0)
    launched_worker_log = "\n".join(run.items("workers/1/logs"))
    logs = {"server": whole_log(server), "workers": worker_log.read_text(), "launched worker": launched_worker_log}

    secrets = set().union(*map(spellings, (server.token, read_token, ticket, share["token"])))
    for name, log in logs.items():
        # Only the launched worker knows its own ticket, so that one is recognized by its prefix.
        leaks = [line for line in log.splitlines() if re.search(r"launch\.[0-9a-f]{16}", line)]
        leaks += [line for line in log.splitlines() if any(secret in line for secret in secrets)]
        assert leaks == [], name
    assert logs["workers"]
    for route in ("shares", "steps", "stream"):
        assert f"{run.path}/{route}" in logs["server"]


def test_at_the_level_warn_no_change_of_state_is_logged(start_server, monkeypatch):
    monkeypatch.setenv("SHOAL_LOG", "warn")
    server = start_server()
    server.train(1, epochs=1).finish()
    assert "state changed" not in whole_log(server)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    "command",
    [["serve", *ANY_PORT, "--state-dir", "state"], ["worker", "--join-file", "absent.json", "--reconnect", "300ms"]],
    ids=lambda command: command[0],
)
def test_a_malformed_filter_is_an_error_that_names_the_variable(command):
    with started(*command, env=ENV | {"SHOAL_LOG": "shoal=loud"}) as process:
        error = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode > 0 and "SHOAL_LOG" in error
