"""What the tests' real Slurm is too old or too small to show, against fakes of its commands."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from harness import fake_slurm
from harness.config import providers_config
from harness.server import Server
from harness.standard import final_outcome
from harness.waiting import until

TABLE = {"type": "slurm", "poll": "100ms"}
NEVER_JOINS = TABLE | {"command": ["sleep", "600"]}


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """Puts the fake commands on the PATH, and yields the folder of their jobs."""
    folder = tmp_path / "slurm"
    (commands := tmp_path / "bin").mkdir()
    for name in ("sbatch", "squeue", "scancel"):
        line = f'exec "{sys.executable}" -IS "{fake_slurm.__file__}" "{folder}" {name} "$@"'
        (commands / name).write_text(f"#!/bin/sh\n{line}\n")
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield folder
    for pid in folder.glob("*/*/pid"):
        fake_slurm.cancel(pid.parent)


def is_cancelled(job):
    return (job / "end").exists() and "CANCELLED" in (job / "end").read_text()


def run_with_one_job(server):
    run = server.train_short(1, pause_at_step=1)
    run.until_step(1)
    run.call("POST", "workers", {"provider": "pool"})
    return run


@pytest.mark.parametrize(
    ("changes", "hint"),
    [({"program": "/no/shoal"}, "check `program` or `command`"), ({"command": ["false"]}, "exited with 1")],
)
def test_an_exit_code_with_a_colon_is_understood(jobs, start_server, changes, hint):
    run = run_with_one_job(start_server(providers_config(pool=TABLE | changes)))
    assert hint in run.until_worker(2, "failed")["reason"]


@pytest.mark.parametrize("options", [["--clusters=other"], ["-M", "other"], ["-Mother"], []], ids=str)
def test_jobs_on_another_cluster_are_followed_and_cancelled(jobs, start_server, short_baseline, monkeypatch, options):
    monkeypatch.setenv("SBATCH_CLUSTERS", "overridden" if options else "other")
    server = start_server(providers_config(pool=TABLE | {"options": options}, idle=NEVER_JOINS | {"options": options}))
    run = run_with_one_job(server)
    until(lambda: run.workers()[1]["state"] != "pending", "the job to join or to be lost")
    assert run.workers()[1]["state"] == "active"
    run.call("POST", "workers", {"provider": "idle"})
    run.until_worker(3, "pending", "has started its job")
    run.call("DELETE", "workers/3", force=True)
    until(lambda: is_cancelled(jobs / "other/2"), "the cancellation")
    assert final_outcome(run) == short_baseline


def test_a_copy_of_the_state_folder_leaves_the_jobs_of_its_original(jobs, start_server, tmp_path):
    server = start_server(providers_config(pool=NEVER_JOINS))
    server.stop()
    shutil.copytree(server.state, tmp_path / "copy/state")
    server.start()
    run = run_with_one_job(server)
    run.until_worker(2, "pending", "has started its job")

    with Server(tmp_path / "copy", server.config) as copy:
        # Once the copy has seen its own job start, it has polled, and has cancelled whatever it was going to.
        waiting = copy.create(server.data | {"workers": {"count": 1, "provider": "pool"}})
        waiting.until_worker(1, "pending", "has started its job")
        waiting.call("POST", "stop")
        until(lambda: is_cancelled(jobs / "home/2"), "the copy to cancel its own job")
    assert not is_cancelled(jobs / "home/1")


def test_a_restarted_server_cancels_its_jobs_and_spares_one_with_a_similar_name(jobs, start_server):
    server = start_server(providers_config(pool=NEVER_JOINS))
    run = run_with_one_job(server)
    run.until_worker(2, "pending", "has started its job")
    server.stop(signal.SIGKILL)
    tag = (jobs / "home/1/name").read_text().partition(".")[0]
    subprocess.run(["sbatch", "--job-name", f"{tag}-notes", "--wrap", "sleep 600"], check=True)
    server.start()
    until(lambda: is_cancelled(jobs / "home/1"), "the last server's job to be cancelled")
    # Only a later poll can see this job start, so by then the first one has cancelled all that it will.
    run.until_worker(run.call("POST", "workers", {"provider": "pool"})["id"], "pending", "has started its job")
    assert not is_cancelled(jobs / "home/2")


def test_a_dashboards_link_as_the_url_puts_no_token_in_a_job(jobs, start_server):
    table = NEVER_JOINS | {"url": "http://127.0.0.1:7420/#token=the-secret"}
    run_with_one_job(start_server(providers_config(pool=table))).until_worker(2, "pending", "has started its job")
    assert "the-secret" not in (jobs / "home/1/script").read_text()
