"""Providers in the configuration, as far as they can be tried without a cluster."""

import os
import signal
import subprocess

import psutil
import pytest

from harness.config import providers_config
from harness.listeners import free_address
from harness.server import binary, is_alive
from harness.standard import final_outcome
from harness.waiting import until


def test_an_operators_command_joins_by_its_environment_and_leaves_no_child(start_server, short_baseline):
    command = ["sh", "-c", 'sleep 600 & "$0" worker', str(binary())]
    server = start_server(providers_config(own={"type": "process", "command": command}))
    assert [each["name"] for each in server.items("/providers")] == ["own", "process", "thread"]
    run = server.train_short(1, "own", pause_at_step=5)
    worker = psutil.Process(run.until_world_size(1)[0]["pid"])
    assert worker.environ()["SHOAL_TOKEN"].startswith("launch.")
    siblings = worker.parent().children()
    os.kill(worker.pid, signal.SIGKILL)
    run.until_worker(2, "active")
    until(lambda: not any(map(is_alive, siblings)), "the command's children to end")
    assert server.http.post(f"{run.path}/workers", json={"command": ["id"]}).status_code == 422
    assert final_outcome(run) == short_baseline


def test_the_password_in_rays_address_is_not_shown(start_server):
    address = free_address()
    run = start_server(providers_config(pool={"type": "ray", "address": f"http://lab:secret@{address}"})).train(
        1, "pool"
    )
    assert run.until_worker(1, "failed")["reason"].startswith(f"cannot reach Ray at http://{address}: ")


def test_worker_processes_ignore_a_shoal_ca_that_is_meant_for_another_server(start_server, monkeypatch):
    monkeypatch.setenv("SHOAL_CA", "another-servers.pem")
    run = start_server().train(1, "process", pause_at_step=1)
    assert until(lambda: run.workers("active") + run.workers("failed"), "the launch")[0]["state"] == "active"


@pytest.mark.parametrize(
    ("name", "table", "problem"),
    [
        ("pool", {"type": "ray"}, "providers.pool.address: is required"),
        ("pool", {"type": "ray", "address": "127.0.0.1:8265"}, "must start with http"),
        ("pool", {"type": "slurm", "master": "local"}, "providers.pool.master: is not a key of this `type`"),
        ("pool", {"type": "slurm", "cpu": 1}, "unknown field `cpu`"),
        ("pool", {"type": "slurm", "cpus": 0}, "providers.pool.cpus: must be from 1"),
        ("pool", {"type": "slurm", "options": ["--clusters=a,b"]}, "providers.pool.options: a provider follows"),
        ("pool", {"type": "slurm", "options": ["-M", "all"]}, "configure a provider for each"),
        ("pool", {"type": "slurm", "options": ["--arr=1-4"]}, "each worker is one job"),
        ("pool", {"type": "slurm", "options": ["-HW"]}, "must return as soon as the job is queued"),
        ("pool", {"type": "slurm", "options": ["--test-only"]}, "it submits no job"),
        ("pool", {"type": "slurm", "options": ["--uid", "lab"]}, "only its own user's jobs"),
        ("pool", {"type": "slurm", "options": ["--account=lab", "job.sh"]}, "neither an option"),
        ("pool", {"type": "process", "command": []}, "must list a program"),
        ("pool", {"type": "yarn"}, "unknown variant `yarn`"),
        ("thread", {"type": "slurm"}, "that name is taken"),
    ],
)
def test_a_bad_table_is_refused_by_its_key(tmp_path, name, table, problem):
    (tmp_path / "shoal.toml").write_text(providers_config(**{name: table}))
    command = [binary(), "serve", "--config", "shoal.toml", "--state-dir", "state", "--listen", "127.0.0.1:0"]
    # With no PATH, a table that is wrongly accepted reaches no real Slurm.
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and problem in done.stderr


@pytest.mark.parametrize("text", [None, "", '{"format": 1, "url": "http://127.0.0.1:9", "run": "r", "ticket": "t"}'])
def test_a_join_file_that_never_names_a_live_server_is_given_up(tmp_path, text):
    if text is not None:
        (tmp_path / "join.json").write_text(text)
    command = [binary(), "worker", "--join-file", "join.json", "--reconnect", "300ms"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "waited 300ms for join.json" in done.stderr
